#include "transport/topology/place.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>

namespace tutti::transport {
namespace {

/// Assumes that no GPU is wired straight to more NVLink peers than this, so that more of them mean an NVSwitch.
constexpr std::ptrdiff_t kMostDirectNvlinkPeers = 6;

/// Where a rank's RDMA port is. A near one is on its NUMA node, so traffic to the GPU crosses no link between CPUs.
enum class RdmaReach : std::uint8_t { kNone, kFar, kNear };

cpu_set_t allowed_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) CPU_ZERO(&cpus);
  return cpus;
}

cpu_set_t cpus_within(const Hardware::Node& node, const cpu_set_t& allowed) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const int cpu : node.cpus) {
    if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

/// A host rank has a place only if it is bound within one NUMA node.
Location location_of_thread(const Hardware& hardware) {
  const cpu_set_t allowed = allowed_cpus();
  for (const Hardware::Node& node : hardware.nodes) {
    const cpu_set_t within = cpus_within(node, allowed);
    if (CPU_EQUAL(&within, &allowed)) return {.package = node.package, .numa_node = node.number};
  }
  return {};
}

Location location_of_gpu(const device::Gpu& gpu, const Hardware& hardware) {
  std::array<char, 32> text{};  // domain:bus:device.function
  if (device::driver().device_get_pci_bus_id(text.data(), text.size() - 2, gpu.ordinal()) != device::kSuccess)
    return {};
  std::array<std::int64_t, 4> fields{};
  char* next = text.data();
  for (std::int64_t& field : fields) {
    field = std::strtol(next, &next, 16);
    if (*next != '\0') ++next;
  }
  const std::int64_t address = pack_pci_address(fields[0], fields[1], fields[2], fields[3]);
  for (const Hardware::Gpu& known : hardware.gpus) {
    if (known.location.pci_address == address) return known.location;
  }
  return {.pci_address = address};
}

std::vector<PeerGpu> find_peer_gpus(const device::Gpu& gpu) {
  const device::Driver& cuda = device::driver();
  int count = 0;
  device::check(cuda.device_get_count(&count), "count the GPUs");
  std::vector<PeerGpu> peers;
  for (int other = 0; other < count; ++other) {
    int reachable = 0;
    int atomics = 0;
    PeerGpu peer;
    if (other == gpu.ordinal() || cuda.device_can_access_peer(&reachable, gpu.ordinal(), other) != device::kSuccess ||
        reachable == 0 || cuda.device_get_uuid(&peer.gpu, other) != device::kSuccess) {
      continue;
    }
    // The driver does not name the link, but of NVLink and PCIe only the first carries atomics between GPUs.
    cuda.device_get_p2p_attribute(&atomics, device::kPeerNativeAtomics, gpu.ordinal(), other);
    peer.link = atomics != 0 ? TUTTI_LINK_NVLINK : TUTTI_LINK_PCIE;
    peers.push_back(peer);
  }
  return peers;
}

/// The port that `wanted` names, else the nearest and then the fastest. Ranks spread over equal ones by `spread`.
RdmaReach choose_nic(Place& place, const Hardware& hardware, const std::string& wanted, int spread) {
  const auto cost = [&](const RdmaPort& port) {
    const auto nic = std::ranges::find(hardware.nics, port.device, &Hardware::Nic::name);
    return std::tuple{wanted != port.device && wanted != port.name(),
                      distance(place, nic == hardware.nics.end() ? Location{} : nic->location), -port.gigabits};
  };
  std::vector<const RdmaPort*> best;
  for (const RdmaPort& port : active_rdma_ports()) {
    if (!best.empty() && cost(port) < cost(*best.front())) best.clear();
    if (best.empty() || cost(port) == cost(*best.front())) best.push_back(&port);
  }
  if (best.empty()) return RdmaReach::kNone;
  const RdmaPort& port = *best[static_cast<std::size_t>(spread) % best.size()];
  place.nic = port.name();
  place.nic_gigabits = port.gigabits;
  return std::get<1>(cost(port)) <= 1 ? RdmaReach::kNear : RdmaReach::kFar;
}

/// Whether the setting and the hardware call for keeping network payloads in GPU memory. UCX must still take it.
bool suits_gpu_direct(const device::Gpu& gpu, GpuDirect setting, RdmaReach port) {
  if (setting == GpuDirect::kOff) return false;
  // A running kernel cannot flush, so once it is told of a card's write it must see all of that write.
  if (port != RdmaReach::kNone && gpu.attribute(device::kRdmaWritesOrdering) < device::kRdmaOrderedForOwner)
    return false;
  if (setting == GpuDirect::kOn) return true;
  // Without a way to map GPU memory for a card, UCX would stage it with CUDA copies.
  return port == RdmaReach::kNear && gpu.attribute(device::kRdmaSupported) != 0 &&
         (gpu.attribute(device::kDmaBufSupported) != 0 || ::access("/sys/module/nvidia_peermem", F_OK) == 0);
}

/// The fields of a place that travel, in their order on the wire. The list of peers follows them.
template <typename MaybeConstPlace, typename Visit>
void for_each_field(MaybeConstPlace& p, Visit visit) {
  visit(p.multicast);
  [&](auto&... fields) { (visit(fields), ...); }(p.machine, p.process, p.on_gpu, p.gpu, p.context, p.under_mps,
                                                 p.multiprocessors, p.gpu_clients, p.gpu_blocks, p.numa_node, p.cores,
                                                 p.cpus, p.nic, p.nic_gigabits, p.gpu_direct, p.package, p.pci_switch,
                                                 p.pci_address, p.peer_access, p.peer_slots, p.nvswitch);
}

}  // namespace

Place Place::discover(const device::Gpu* gpu, const Settings& settings) {
  const auto hardware = settings.topology_file.empty()
                            ? Hardware::local(gpu != nullptr || active_rdma_ports().size() > 1)
                            : Hardware::from_xml(settings.topology_file, "TUTTI_TOPOLOGY_FILE");
  Place place{gpu != nullptr ? location_of_gpu(*gpu, *hardware) : location_of_thread(*hardware)};
  const cpu_set_t allowed = allowed_cpus();
  for (std::size_t cpu = 0; cpu < place.cpus.size(); ++cpu) place.cpus[cpu] = CPU_ISSET(cpu, &allowed);
  place.cores = std::max(CPU_COUNT(&allowed), 1);
  const RdmaReach port =
      choose_nic(place, *hardware, settings.nic, gpu != nullptr ? gpu->ordinal() : std::max(settings.local_rank, 0));
  if (gpu == nullptr) return place;
  place.on_gpu = true;
  place.gpu_direct = suits_gpu_direct(*gpu, settings.gpu_direct, port);
  place.gpu = gpu->uuid();
  place.context = device::address_of(gpu->context());
  place.under_mps = gpu->under_mps();
  place.multicast = gpu->has_multicast();
  place.multiprocessors = gpu->multiprocessors();
  place.gpu_blocks = settings.gpu_blocks;
  place.peer_access = settings.peer_access;
  place.peer_slots = settings.peer_slots;
  if (settings.peer_access) place.peers = find_peer_gpus(*gpu);
  place.nvswitch = std::ranges::count(place.peers, TUTTI_LINK_NVLINK, &PeerGpu::link) > kMostDirectNvlinkPeers;
  return place;
}

void Place::write(Writer& writer) const {
  for_each_field(*this, [&]<typename Field>(const Field& field) {
    if constexpr (std::is_same_v<Field, std::string>) {
      writer.put_text(field);
    } else {
      writer.put(field);
    }
  });
  writer.put(static_cast<std::uint32_t>(peers.size()));
  for (const PeerGpu& peer : peers) writer.put(peer);
}

Place Place::read(Reader& reader) {
  Place place;
  for_each_field(place, [&]<typename Field>(Field& field) {
    if constexpr (std::is_same_v<Field, std::string>) {
      field = reader.get_text();
    } else {
      field = static_cast<Field>(reader.get<std::conditional_t<std::is_same_v<Field, bool>, std::uint8_t, Field>>());
    }
  });
  for (auto left = reader.get<std::uint32_t>(); left > 0; --left) place.peers.push_back(reader.get<PeerGpu>());
  return place;
}

void bind_thread_near(const Place& place) {
  if (!place.on_gpu || place.numa_node < 0) return;
  const cpu_set_t allowed = allowed_cpus();
  const auto hardware = Hardware::local(true);
  for (const Hardware::Node& node : hardware->nodes) {
    if (node.number != place.numa_node) continue;
    const cpu_set_t near = cpus_within(node, allowed);
    if (CPU_COUNT(&near) > 0) sched_setaffinity(0, sizeof near, &near);
  }
}

}  // namespace tutti::transport
