#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "transport/topology/hardware.hpp"
#include "transport/topology/port_choice.hpp"
#include "transport/topology/topology.hpp"

namespace tutti::transport {
namespace {

constexpr std::int32_t kMostDescribedRanks = 65536;
constexpr std::int32_t kDescribedMultiprocessors = 132;  // A described GPU is an H100 SXM.
constexpr double kLeastSpeed = 1e-3;
constexpr double kMostSpeed = 1e6;

void check_description(const tutti_machine_description_t& machine) {
  if (machine.rank_count < 1 || machine.rank_count > kMostDescribedRanks) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "rank_count is {}; give 1 to {} ranks", machine.rank_count, kMostDescribedRanks);
  }
  for (const auto& [name, value] :
       {std::pair{"ranks_per_machine", machine.ranks_per_machine},
        std::pair{"gpus_per_machine", machine.gpus_per_machine}, std::pair{"gpus_per_group", machine.gpus_per_group}}) {
    if (value < 0) fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} is {}; give a count, or 0 for the default", name, value);
  }
  if (machine.gpu_link != 0 && (machine.gpu_link < TUTTI_LINK_NVLINK || machine.gpu_link > TUTTI_LINK_THROUGH_HOST)) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "gpu_link is {}; use TUTTI_LINK_NVLINK, _PCIE or _THROUGH_HOST",
         machine.gpu_link);
  }
  if (machine.network_link != 0 && machine.network_link != TUTTI_LINK_RDMA && machine.network_link != TUTTI_LINK_TCP) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "network_link is {}; use TUTTI_LINK_RDMA or _TCP", machine.network_link);
  }
  for (const auto& [name, speed] :
       {std::pair{"nvlink_speed", machine.nvlink_speed}, std::pair{"pcie_speed", machine.pcie_speed},
        std::pair{"network_speed", machine.network_speed}}) {
    if (speed == 0 || (speed >= kLeastSpeed && speed <= kMostSpeed)) continue;
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} is {}; give {} to {} gigabytes a second, or 0 for the default", name, speed,
         kLeastSpeed, kMostSpeed);
  }
  if (machine.placement == nullptr) return;
  std::vector<bool> taken(machine.rank_count);
  for (std::int32_t rank = 0; rank < machine.rank_count; ++rank) {
    const std::int32_t position = machine.placement[rank];
    if (position < 0 || position >= machine.rank_count || taken[position]) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "placement[{}] is {}; list each rank from 0 to {} once", rank, position,
           machine.rank_count - 1);
    }
    taken[position] = true;
  }
}

device::Uuid described_uuid(std::size_t gpu) {
  device::Uuid uuid{};
  for (std::size_t byte = 0; byte < 4; ++byte) uuid[15 - byte] = static_cast<std::uint8_t>(gpu >> (8 * byte));
  return uuid;
}

void place_by_counts(Place& place, std::int32_t gpu, const tutti_machine_description_t& machine) {
  place.group = machine.gpus_per_group == 0 ? 0 : gpu / machine.gpus_per_group;
  place.group_link = machine.gpu_link == 0 ? TUTTI_LINK_NVLINK : machine.gpu_link;
  place.nvswitch = place.group_link == TUTTI_LINK_NVLINK;
}

/// NVLink is as the file says. Peer access over PCIe is taken to work within a package, and not between two.
void place_by_hardware(Place& place, std::size_t gpu, const Hardware& hardware) {
  const Hardware::Gpu& own = hardware.gpus[gpu];
  place.nvswitch = own.nvswitch;
  for (std::size_t index = 0; index < hardware.gpus.size(); ++index) {
    const Hardware::Gpu& other = hardware.gpus[index];
    const bool nvlink = (own.nvswitch && other.nvswitch) || std::ranges::count(own.nvlink_peers, index) != 0;
    if (index != gpu && (nvlink || own.location.package == other.location.package)) {
      place.peers.push_back({described_uuid(index), nvlink ? TUTTI_LINK_NVLINK : TUTTI_LINK_PCIE});
    }
  }
}

/// The place of the rank at `position` among the `machine_ranks` of its machine.
Place described_place(std::int32_t position, std::int32_t machine_ranks, std::int32_t gpus, const Hardware* hardware,
                      const tutti_machine_description_t& machine) {
  const auto share = [&](std::int64_t count) { return static_cast<std::int32_t>(position * count / machine_ranks); };
  Place place;
  place.cores = machine_ranks;
  place.speeds = {machine.nvlink_speed, machine.pcie_speed, machine.network_speed};
  Location& location = place;
  if (gpus > 0) {
    const std::int32_t gpu = share(std::min(gpus, machine_ranks));
    place.on_gpu = place.under_mps = true;
    place.gpu = described_uuid(gpu);
    place.multiprocessors = kDescribedMultiprocessors;
    const bool in_file = hardware != nullptr && !hardware->gpus.empty();
    if (in_file) location = hardware->gpus[gpu].location;
    if (in_file && machine.gpu_link == 0 && machine.gpus_per_group == 0) {
      place_by_hardware(place, gpu, *hardware);
    } else {
      place_by_counts(place, gpu, machine);
    }
  } else if (hardware != nullptr && !hardware->nodes.empty()) {
    const Hardware::Node& node = hardware->nodes[share(std::ssize(hardware->nodes))];
    location = {.package = node.package, .numa_node = node.number};
  }
  if (machine.network_link == TUTTI_LINK_TCP) return place;
  place.nic = "described:1";
  if (hardware == nullptr) return place;
  std::vector<RdmaPort> ports;
  ports.reserve(hardware->nics.size());
  for (const Hardware::Nic& nic : hardware->nics) ports.push_back({nic.name});
  const auto choice = choose_port(*hardware, ports, location, "",
                                  static_cast<std::size_t>(position) % std::max<std::size_t>(ports.size(), 1));
  if (choice) place.nic = choice->port->name();
  return place;
}

}  // namespace

std::shared_ptr<const Topology> Topology::describe(const tutti_machine_description_t& machine,
                                                   const Settings& settings) {
  check_description(machine);
  const auto hardware = machine.hwloc_xml == nullptr ? nullptr : Hardware::from_xml(machine.hwloc_xml, "hwloc_xml");
  const auto listed = static_cast<std::int32_t>(hardware == nullptr ? 0 : hardware->gpus.size());
  if (listed != 0 && machine.gpus_per_machine > listed) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "gpus_per_machine is {}, but '{}' has {} GPUs; lower it or leave it 0",
         machine.gpus_per_machine, machine.hwloc_xml, listed);
  }
  const std::int32_t gpus = machine.gpus_per_machine == 0 ? listed : machine.gpus_per_machine;
  if (gpus == 0 && (machine.gpu_link != 0 || machine.gpus_per_group != 0)) {
    log(TUTTI_LOG_WARN, -1,
        "the described machine has no GPUs, so gpu_link and gpus_per_group are ignored; set gpus_per_machine");
  }
  const std::int32_t machine_ranks =
      machine.ranks_per_machine == 0 ? machine.rank_count : std::min(machine.ranks_per_machine, machine.rank_count);
  std::vector<Place> places;
  places.reserve(machine.rank_count);
  for (std::int32_t rank = 0; rank < machine.rank_count; ++rank) {
    const std::int32_t position = machine.placement == nullptr ? rank : machine.placement[rank];
    Place& place =
        places.emplace_back(described_place(position % machine_ranks, machine_ranks, gpus, hardware.get(), machine));
    place.machine = position / machine_ranks;
    place.process = rank;
    place.multicast = place.nvswitch;
    place.peer_access = settings.peer_access || !place.on_gpu;
    place.peer_slots = settings.peer_slots;
  }
  return std::make_shared<const Topology>(std::move(places), settings);
}

}  // namespace tutti::transport
