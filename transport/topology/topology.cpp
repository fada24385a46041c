#include "transport/topology/topology.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace tutti::transport {
namespace {

LinkSpeeds slowest_speeds(const std::vector<Place>& places) {
  LinkSpeeds slowest;
  for (const auto kind : {&LinkSpeeds::nvlink, &LinkSpeeds::pcie, &LinkSpeeds::network}) {
    double& least = slowest.*kind;
    for (const Place& place : places) {
      if (const double speed = place.speeds.*kind; speed > 0 && (least == 0 || speed < least)) least = speed;
    }
    if (least == 0) least = kDefaultSpeeds.*kind;
  }
  return slowest;
}

/// `gpus` are those of the ranks on the machine.
void note_missing_peers(Place& place, const std::map<device::Uuid, std::size_t>& gpus) {
  if (place.visible_gpus == 0 || !place.peer_access) return;
  const auto peers = std::ranges::count_if(place.peers, [&](const PeerGpu& peer) { return gpus.contains(peer.gpu); });
  if (peers + 1 >= std::ssize(gpus)) return;
  place.fallbacks.add(place.visible_gpus < std::ssize(gpus) ? Fallback::kHiddenGpus : Fallback::kNoPeerAccess);
}

}  // namespace

void TopologyTables::complete(tutti_topology_t& view) {
  view.struct_size = sizeof view;
  view.rank_count = static_cast<std::int32_t>(order.size());
  view.island_count = static_cast<std::int32_t>(island_start.size()) - 1;
  view.machine_count = machine_of[order.back()] + 1;
  position.resize(order.size());
  island_of.resize(order.size());
  for (std::int32_t index = 0, island = 0; index < view.rank_count; ++index) {
    if (index == island_start[island + 1]) ++island;
    position[order[index]] = index;
    island_of[order[index]] = island;
  }
  view.order = order.data();
  view.position = position.data();
  view.island_start = island_start.data();
  view.island_of = island_of.data();
  view.machine_of = machine_of.data();
}

tutti_sharing_value Topology::choose_sharing(const Ranks& ranks, const Settings& settings) const {
  if (ranks.size() == 1) return TUTTI_SHARING_NONE;
  if (settings.shared_gpu == SharedGpu::kSeparate) return TUTTI_SHARING_SEPARATE;
  if (settings.shared_gpu == SharedGpu::kPhases) return TUTTI_SHARING_PHASES;
  const Place& first = places_[ranks.front()];
  bool one_context = true;
  bool under_mps = true;
  for (const std::int32_t rank : ranks) {
    one_context = one_context && places_[rank].process == first.process && places_[rank].context == first.context;
    under_mps = under_mps && places_[rank].under_mps;
  }
  if (one_context) return TUTTI_SHARING_ONE_LAUNCH;
  return under_mps ? TUTTI_SHARING_SEPARATE : TUTTI_SHARING_PHASES;
}

tutti_multicast_mode Topology::choose_multicast(Multicast setting) const {
  if (setting != Multicast::kOn) return setting == Multicast::kOff ? TUTTI_MULTICAST_OFF : TUTTI_MULTICAST_EMULATED;
  // A GPU joins a multicast object once, with one part, so ranks cannot share one.
  const bool available = gpus_.size() == places_.size() && view_.outer_class == TUTTI_LINK_NVLINK &&
                         std::ranges::all_of(places_, &Place::multicast);
  return available ? TUTTI_MULTICAST_ON : TUTTI_MULTICAST_UNAVAILABLE;
}

void Topology::add_machine(const Ranks& ranks, const Settings& settings) {
  const std::size_t first_gpu = gpus_.size();
  std::map<device::Uuid, std::size_t> by_uuid;
  std::vector<std::vector<const Place*>> users;
  Ranks hosts;
  std::int32_t cores = 1;
  CpuMask cpus;
  for (const std::int32_t rank : ranks) {
    const Place& place = places_[rank];
    cores = std::max(cores, place.cores);
    cpus |= place.cpus;
    if (!place.on_gpu) {
      hosts.push_back(rank);
      continue;
    }
    const auto [entry, fresh] = by_uuid.try_emplace(place.gpu, users.size());
    if (fresh) {
      users.emplace_back();
      gpus_.push_back({.index = entry->second});
    }
    users[entry->second].push_back(&place);
    gpu_of_[rank] = static_cast<std::int32_t>(first_gpu + entry->second);
    gpus_[gpu_of_[rank]].ranks.push_back(rank);
    ++view_.gpu_rank_count;
  }
  for (std::size_t gpu = first_gpu; gpu < gpus_.size(); ++gpu) {
    GpuUse& use = gpus_[gpu];
    use.sharing = choose_sharing(use.ranks, settings);
    const auto refuses = [this](std::int32_t rank) { return !places_[rank].peer_access; };
    if (use.sharing == TUTTI_SHARING_PHASES) {
      use.among_ranks = TUTTI_LINK_TIME_SLICED;
    } else if (use.ranks.size() > 1 && std::ranges::any_of(use.ranks, refuses)) {
      use.among_ranks = TUTTI_LINK_THROUGH_HOST;
      one_address_space_ = false;
    }
  }
  for (const std::int32_t rank : ranks) note_missing_peers(places_[rank], by_uuid);
  machines_.push_back({GpuLayout{std::move(users)}, ranks.size() > std::max<std::size_t>(cores, cpus.count())});
  has_pcie_peers_ = has_pcie_peers_ || machines_.back().layout.has_pcie_peers();
  add_islands(machines_.back().layout, first_gpu, std::move(hosts));
}

void Topology::add_islands(const GpuLayout& layout, std::size_t first_gpu, Ranks hosts) {
  const std::size_t gpu_count = gpus_.size() - first_gpu;
  const std::size_t islands_before = tables_.island_start.size();
  const auto shared_gpus = std::count_if(gpus_.begin() + static_cast<std::ptrdiff_t>(first_gpu), gpus_.end(),
                                         [](const GpuUse& gpu) { return gpu.ranks.size() > 1; });
  // GPUs that have neither peers nor several ranks would be islands of one, so the machine is their island.
  const bool all_apart = gpu_count > 1 && layout.groups().size() == gpu_count && shared_gpus == 0;
  for (std::size_t group = 0; group < layout.groups().size(); ++group) {
    tutti_link_class inner = layout.slowest(layout.groups()[group]);
    for (const std::size_t index : layout.groups()[group]) {
      GpuUse& gpu = gpus_[first_gpu + index];
      gpu.group = group;
      tables_.order.insert(tables_.order.end(), gpu.ranks.begin(), gpu.ranks.end());
      inner = std::max(inner, gpu.among_ranks);
    }
    if (!all_apart) close_island(inner);
  }
  if (all_apart) close_island(TUTTI_LINK_THROUGH_HOST);
  if (!hosts.empty()) {
    const auto locality = [this](std::int32_t rank) {
      return std::tuple{places_[rank].package, places_[rank].numa_node, rank};
    };
    std::ranges::sort(hosts, {}, locality);
    tables_.order.insert(tables_.order.end(), hosts.begin(), hosts.end());
    close_island(TUTTI_LINK_SHARED_MEMORY);
  }
  if (tables_.island_start.size() > islands_before + 1) {
    view_.outer_class = std::max<std::int32_t>(view_.outer_class, TUTTI_LINK_THROUGH_HOST);
  }
}

void Topology::close_island(tutti_link_class inner) {
  tables_.close_island();
  view_.inner_class = std::max<std::int32_t>(view_.inner_class, inner);
  view_.outer_class = std::max<std::int32_t>(view_.outer_class, inner);
}

tutti_link_class Topology::link_class(std::int32_t from, std::int32_t to) const {
  if (!same_machine(from, to)) {
    return places_[from].nic.empty() || places_[to].nic.empty() ? TUTTI_LINK_TCP : TUTTI_LINK_RDMA;
  }
  if (gpu_of_[from] < 0 || gpu_of_[to] < 0) {
    return gpu_of_[from] == gpu_of_[to] ? TUTTI_LINK_SHARED_MEMORY : TUTTI_LINK_THROUGH_HOST;
  }
  const GpuUse& a = gpus_[gpu_of_[from]];
  const GpuUse& b = gpus_[gpu_of_[to]];
  if (&a == &b) return from == to ? TUTTI_LINK_SAME_GPU : a.among_ranks;
  const GpuLayout& layout = machines_[view_.machine_of[from]].layout;
  const bool assured = a.group == b.group || (layout.affords_all_peers(a.index) && layout.affords_all_peers(b.index));
  return assured ? layout.link(a.index, b.index) : TUTTI_LINK_THROUGH_HOST;
}

Topology::Topology(std::vector<Place> places, const Settings& settings)
    : places_{std::move(places)}, speeds_{slowest_speeds(places_)} {
  const auto size = static_cast<std::int32_t>(places_.size());
  gpu_of_.assign(size, -1);
  std::map<std::int32_t, std::int32_t> machine_numbers;
  std::vector<Ranks> ranks_by_machine;
  bool all_have_nics = true;
  for (std::int32_t rank = 0; rank < size; ++rank) {
    Place& place = places_[rank];
    const auto [entry, fresh] =
        machine_numbers.try_emplace(place.machine, static_cast<std::int32_t>(ranks_by_machine.size()));
    if (fresh) ranks_by_machine.emplace_back();
    place.machine = tables_.machine_of.emplace_back(entry->second);
    ranks_by_machine[place.machine].push_back(rank);
    all_have_nics = all_have_nics && !place.nic.empty();
    const auto space = [](const Place& p) { return std::tie(p.machine, p.process, p.on_gpu, p.gpu, p.context); };
    one_address_space_ = one_address_space_ && space(place) == space(places_.front());
  }
  for (const Ranks& ranks : ranks_by_machine) add_machine(ranks, settings);

  tables_.complete(view_);
  if (view_.machine_count > 1) view_.outer_class = all_have_nics ? TUTTI_LINK_RDMA : TUTTI_LINK_TCP;
  view_.multicast = choose_multicast(settings.multicast);
  view_.context = this;
  view_.link_class = [](const tutti_topology_t* self, std::int32_t from, std::int32_t to) -> std::int32_t {
    return static_cast<const Topology*>(self->context)->link_class(from, to);
  };
}

tutti_link_class Topology::peer_link(std::int32_t from, std::int32_t to) const {
  return machines_[view_.machine_of[from]].layout.link(gpus_[gpu_of_[from]].index, gpus_[gpu_of_[to]].index);
}

std::uint32_t Topology::spare_slots(std::int32_t rank) const {
  const GpuUse& gpu = gpus_[gpu_of_[rank]];
  const GpuLayout& layout = machines_[view_.machine_of[rank]].layout;
  return layout.slots(gpu.index) - static_cast<std::uint32_t>(layout.groups()[gpu.group].size() - 1);
}

std::span<const std::int32_t> Topology::ranks_on_gpu(std::int32_t rank) const {
  if (gpu_of_[rank] < 0) return {};
  return gpus_[gpu_of_[rank]].ranks;
}

tutti_sharing_value Topology::sharing(std::int32_t rank) const {
  return gpu_of_[rank] < 0 ? TUTTI_SHARING_NONE : gpus_[gpu_of_[rank]].sharing;
}

}  // namespace tutti::transport
