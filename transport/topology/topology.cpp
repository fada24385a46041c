#include "transport/topology/topology.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "transport/topology/gpu_layout.hpp"

namespace tutti::transport {

struct Topology::Facts {
  using Ranks = std::vector<std::int32_t>;

  struct GpuUse {
    Ranks mates;
    std::size_t index = 0;  // In its machine's layout.
    std::size_t group = 0;  // Likewise.
    tutti_sharing_value sharing = TUTTI_SHARING_NONE;
    tutti_link_class among_mates = TUTTI_LINK_SAME_GPU;
  };
  struct Machine {
    GpuLayout layout;
    bool crowded;
  };

  void add_machine(const Ranks& ranks, const Settings& settings);
  void add_islands(const GpuLayout& layout, std::size_t first_gpu, Ranks hosts);
  void close_island(tutti_link_class inner);
  [[nodiscard]] tutti_sharing_value choose_sharing(const Ranks& mates, const Settings& settings) const;
  [[nodiscard]] tutti_link_class link_class(std::int32_t from, std::int32_t to) const;

  std::vector<Place> places;
  std::vector<Machine> machines;
  std::vector<GpuUse> gpus;
  Ranks gpu_of, order, position, island_start{0}, island_of, machine_of;
  tutti_topology_t view{};
  bool one_address_space = true;
};

tutti_sharing_value Topology::Facts::choose_sharing(const Ranks& mates, const Settings& settings) const {
  if (mates.size() == 1) return TUTTI_SHARING_NONE;
  if (settings.shared_gpu == SharedGpu::kSeparate) return TUTTI_SHARING_SEPARATE;
  if (settings.shared_gpu == SharedGpu::kPhases) return TUTTI_SHARING_PHASES;
  const Place& first = places[mates.front()];
  bool one_context = true;
  bool under_mps = true;
  for (const std::int32_t rank : mates) {
    one_context = one_context && places[rank].process == first.process && places[rank].context == first.context;
    under_mps = under_mps && places[rank].under_mps;
  }
  if (one_context) return TUTTI_SHARING_ONE_LAUNCH;
  return under_mps ? TUTTI_SHARING_SEPARATE : TUTTI_SHARING_PHASES;
}

void Topology::Facts::add_machine(const Ranks& ranks, const Settings& settings) {
  const std::size_t first_gpu = gpus.size();
  std::map<device::Uuid, std::size_t> by_uuid;
  std::vector<std::vector<const Place*>> users;
  Ranks hosts;
  std::int32_t cores = 1;
  CpuMask cpus;
  for (const std::int32_t rank : ranks) {
    const Place& place = places[rank];
    cores = std::max(cores, place.cores);
    cpus |= place.cpus;
    if (!place.on_gpu) {
      hosts.push_back(rank);
      continue;
    }
    const auto [entry, fresh] = by_uuid.try_emplace(place.gpu, users.size());
    if (fresh) {
      users.emplace_back();
      gpus.push_back({.index = entry->second});
    }
    users[entry->second].push_back(&place);
    gpu_of[rank] = static_cast<std::int32_t>(first_gpu + entry->second);
    gpus[gpu_of[rank]].mates.push_back(rank);
    ++view.gpu_rank_count;
  }
  for (std::size_t gpu = first_gpu; gpu < gpus.size(); ++gpu) {
    GpuUse& use = gpus[gpu];
    use.sharing = choose_sharing(use.mates, settings);
    const auto refuses = [this](std::int32_t rank) { return !places[rank].peer_access; };
    if (use.sharing == TUTTI_SHARING_PHASES) {
      use.among_mates = TUTTI_LINK_TIME_SLICED;
    } else if (use.mates.size() > 1 && std::any_of(use.mates.begin(), use.mates.end(), refuses)) {
      use.among_mates = TUTTI_LINK_THROUGH_HOST;
      one_address_space = false;
    }
  }
  machines.push_back({GpuLayout{std::move(users)}, ranks.size() > std::max<std::size_t>(cores, cpus.count())});
  add_islands(machines.back().layout, first_gpu, std::move(hosts));
}

void Topology::Facts::add_islands(const GpuLayout& layout, std::size_t first_gpu, Ranks hosts) {
  const std::size_t gpu_count = gpus.size() - first_gpu;
  const std::size_t islands_before = island_start.size();
  const auto shared_gpus = std::count_if(gpus.begin() + static_cast<std::ptrdiff_t>(first_gpu), gpus.end(),
                                         [](const GpuUse& gpu) { return gpu.mates.size() > 1; });
  // GPUs that have neither peers nor several ranks would be islands of one, so the machine is their island.
  const bool all_apart = gpu_count > 1 && layout.groups().size() == gpu_count && shared_gpus == 0;
  for (std::size_t group = 0; group < layout.groups().size(); ++group) {
    tutti_link_class inner = layout.slowest(layout.groups()[group]);
    for (const std::size_t index : layout.groups()[group]) {
      GpuUse& gpu = gpus[first_gpu + index];
      gpu.group = group;
      order.insert(order.end(), gpu.mates.begin(), gpu.mates.end());
      inner = std::max(inner, gpu.among_mates);
    }
    if (!all_apart) close_island(inner);
  }
  if (all_apart) close_island(TUTTI_LINK_THROUGH_HOST);
  if (!hosts.empty()) {
    const auto locality = [this](std::int32_t rank) {
      return std::tuple{places[rank].package, places[rank].numa_node, rank};
    };
    std::sort(hosts.begin(), hosts.end(), [&](std::int32_t a, std::int32_t b) { return locality(a) < locality(b); });
    order.insert(order.end(), hosts.begin(), hosts.end());
    close_island(TUTTI_LINK_SHARED_MEMORY);
  }
  if (island_start.size() > islands_before + 1) {
    view.outer_class = std::max<std::int32_t>(view.outer_class, TUTTI_LINK_THROUGH_HOST);
  }
}

void Topology::Facts::close_island(tutti_link_class inner) {
  for (std::int32_t index = island_start.back(); index < std::ssize(order); ++index) {
    position[order[index]] = index;
    island_of[order[index]] = view.island_count;
  }
  island_start.push_back(static_cast<std::int32_t>(order.size()));
  ++view.island_count;
  view.inner_class = std::max<std::int32_t>(view.inner_class, inner);
  view.outer_class = std::max<std::int32_t>(view.outer_class, inner);
}

tutti_link_class Topology::Facts::link_class(std::int32_t from, std::int32_t to) const {
  if (machine_of[from] != machine_of[to]) {
    return places[from].nic.empty() || places[to].nic.empty() ? TUTTI_LINK_TCP : TUTTI_LINK_RDMA;
  }
  if (gpu_of[from] < 0 || gpu_of[to] < 0) {
    return gpu_of[from] == gpu_of[to] ? TUTTI_LINK_SHARED_MEMORY : TUTTI_LINK_THROUGH_HOST;
  }
  const GpuUse& a = gpus[gpu_of[from]];
  const GpuUse& b = gpus[gpu_of[to]];
  if (&a == &b) return from == to ? TUTTI_LINK_SAME_GPU : a.among_mates;
  const GpuLayout& layout = machines[machine_of[from]].layout;
  const bool assured = a.group == b.group || (layout.affords_all_peers(a.index) && layout.affords_all_peers(b.index));
  return assured ? layout.link(a.index, b.index) : TUTTI_LINK_THROUGH_HOST;
}

Topology::Topology(std::vector<Place> places, const Settings& settings) : facts_{std::make_unique<Facts>()} {
  Facts& facts = *facts_;
  facts.places = std::move(places);
  const auto size = static_cast<std::int32_t>(facts.places.size());
  for (Facts::Ranks* table : {&facts.gpu_of, &facts.position, &facts.island_of, &facts.machine_of}) {
    table->assign(size, -1);
  }
  std::map<std::int32_t, std::int32_t> machine_numbers;
  std::vector<Facts::Ranks> residents;
  bool all_have_nics = true;
  for (std::int32_t rank = 0; rank < size; ++rank) {
    Place& place = facts.places[rank];
    const auto [entry, fresh] = machine_numbers.try_emplace(place.machine, static_cast<std::int32_t>(residents.size()));
    if (fresh) residents.emplace_back();
    place.machine = facts.machine_of[rank] = entry->second;
    residents[place.machine].push_back(rank);
    all_have_nics = all_have_nics && !place.nic.empty();
    const auto space = [](const Place& p) { return std::tie(p.machine, p.process, p.on_gpu, p.gpu, p.context); };
    facts.one_address_space = facts.one_address_space && space(place) == space(facts.places.front());
  }
  for (const Facts::Ranks& ranks : residents) facts.add_machine(ranks, settings);

  tutti_topology_t& view = facts.view;
  view.struct_size = sizeof view;
  view.rank_count = size;
  view.machine_count = static_cast<std::int32_t>(residents.size());
  if (view.machine_count > 1) view.outer_class = all_have_nics ? TUTTI_LINK_RDMA : TUTTI_LINK_TCP;
  view.order = facts.order.data();
  view.position = facts.position.data();
  view.island_start = facts.island_start.data();
  view.island_of = facts.island_of.data();
  view.machine_of = facts.machine_of.data();
  view.context = &facts;
  view.link_class = [](const tutti_topology_t* self, std::int32_t from, std::int32_t to) -> std::int32_t {
    return static_cast<const Facts*>(self->context)->link_class(from, to);
  };
}

Topology::~Topology() = default;

const tutti_topology_t& Topology::view() const { return facts_->view; }
const Place& Topology::place(std::int32_t rank) const { return facts_->places[rank]; }
tutti_link_class Topology::link_class(std::int32_t from, std::int32_t to) const { return facts_->link_class(from, to); }
bool Topology::one_address_space() const { return facts_->one_address_space; }
bool Topology::crowded(std::int32_t rank) const { return facts_->machines[facts_->machine_of[rank]].crowded; }

tutti_link_class Topology::peer_link(std::int32_t from, std::int32_t to) const {
  const Facts& facts = *facts_;
  return facts.machines[facts.machine_of[from]].layout.link(facts.gpus[facts.gpu_of[from]].index,
                                                            facts.gpus[facts.gpu_of[to]].index);
}

std::uint32_t Topology::spare_slots(std::int32_t rank) const {
  const Facts::GpuUse& gpu = facts_->gpus[facts_->gpu_of[rank]];
  const GpuLayout& layout = facts_->machines[facts_->machine_of[rank]].layout;
  return layout.slots(gpu.index) - static_cast<std::uint32_t>(layout.groups()[gpu.group].size() - 1);
}

std::span<const std::int32_t> Topology::ranks_on_gpu(std::int32_t rank) const {
  if (facts_->gpu_of[rank] < 0) return {};
  return facts_->gpus[facts_->gpu_of[rank]].mates;
}

tutti_sharing_value Topology::sharing(std::int32_t rank) const {
  return facts_->gpu_of[rank] < 0 ? TUTTI_SHARING_NONE : facts_->gpus[facts_->gpu_of[rank]].sharing;
}

}  // namespace tutti::transport
