#include "transport/topology/place.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <tuple>

#include "transport/topology/gpu_direct.hpp"
#include "transport/topology/hardware.hpp"
#include "transport/topology/rdma_ports.hpp"

namespace tutti::transport {
namespace {

/// No GPU has been wired straight to more peers than this.
constexpr std::ptrdiff_t kMostDirectNvlinkPeers = 6;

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
Socket socket_of_thread(const Hardware& hardware) {
  const cpu_set_t allowed = allowed_cpus();
  for (const Hardware::Node& node : hardware.nodes) {
    const cpu_set_t within = cpus_within(node, allowed);
    if (CPU_EQUAL(&within, &allowed)) return {.package = node.package, .numa_node = node.number};
  }
  return {};
}

Socket socket_of_gpu(const device::Gpu& gpu, const Hardware& hardware) {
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
    if (known.socket.pci_address == address) return known.socket;
  }
  return {.pci_address = address};
}

std::vector<PeerGpu> find_peer_gpus(const device::Gpu& gpu) {
  constexpr int kNativeAtomics = 3;  // Only NVLink carries them.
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
    cuda.device_get_p2p_attribute(&atomics, kNativeAtomics, gpu.ordinal(), other);
    peer.link = atomics != 0 ? TUTTI_LINK_NVLINK : TUTTI_LINK_PCIE;
    peers.push_back(peer);
  }
  return peers;
}

/// The port that `wanted` names, else the nearest and then the fastest. Ranks spread over equal ones by `turn`.
RdmaReach choose_nic(Place& place, const Socket& socket, const Hardware& hardware, const std::string& wanted,
                     int turn) {
  const auto name_of = [](const RdmaPort& port) { return fmt::format("{}:{}", port.device, port.number); };
  const auto demerit = [&](const RdmaPort& port) {
    const auto nic = std::find_if(hardware.nics.begin(), hardware.nics.end(),
                                  [&](const Hardware::Nic& known) { return known.name == port.device; });
    return std::tuple{wanted != port.device && wanted != name_of(port),
                      distance(socket, nic == hardware.nics.end() ? Socket{} : nic->socket), -port.gigabits};
  };
  std::vector<const RdmaPort*> best;
  for (const RdmaPort& port : active_rdma_ports()) {
    if (!best.empty() && demerit(port) < demerit(*best.front())) best.clear();
    if (best.empty() || demerit(port) == demerit(*best.front())) best.push_back(&port);
  }
  if (best.empty()) return RdmaReach::kNone;
  const RdmaPort& port = *best[static_cast<std::size_t>(turn) % best.size()];
  place.nic = name_of(port);
  place.nic_gigabits = port.gigabits;
  return std::get<1>(demerit(port)) <= 1 ? RdmaReach::kNear : RdmaReach::kFar;
}

}  // namespace

Place Place::discover(const device::Gpu* gpu, const Settings& settings) {
  const auto hardware = settings.topology_file.empty()
                            ? Hardware::local(gpu != nullptr || active_rdma_ports().size() > 1)
                            : Hardware::from_xml(settings.topology_file, "TUTTI_TOPOLOGY_FILE");
  const Socket socket = gpu != nullptr ? socket_of_gpu(*gpu, *hardware) : socket_of_thread(*hardware);
  Place place;
  const cpu_set_t allowed = allowed_cpus();
  for (std::size_t cpu = 0; cpu < place.cpus.size(); ++cpu) place.cpus[cpu] = CPU_ISSET(cpu, &allowed);
  place.cores = std::max(CPU_COUNT(&allowed), 1);
  place.package = socket.package;
  place.numa_node = socket.numa_node;
  place.pci_switch = socket.pci_switch;
  place.pci_address = socket.pci_address;
  const RdmaReach port = choose_nic(place, socket, *hardware, settings.nic,
                                    gpu != nullptr ? gpu->ordinal() : std::max(settings.local_rank, 0));
  if (gpu == nullptr) return place;
  place.on_gpu = true;
  place.gpu_direct = suits_gpu_direct(*gpu, settings.gpu_direct, port);
  place.gpu = gpu->uuid();
  place.context = device::address_of(gpu->context());
  place.under_mps = gpu->under_mps();
  place.multiprocessors = gpu->multiprocessors();
  place.gpu_blocks = settings.gpu_blocks;
  place.peer_access = settings.peer_access;
  place.peer_slots = settings.peer_slots;
  if (settings.peer_access) place.peers = find_peer_gpus(*gpu);
  place.nvswitch = std::count_if(place.peers.begin(), place.peers.end(), [](const PeerGpu& peer) {
                     return peer.link == TUTTI_LINK_NVLINK;
                   }) > kMostDirectNvlinkPeers;
  return place;
}

void Place::write(Writer& writer) const {
  writer.put(machine).put(process).put(on_gpu).put(gpu).put(context).put(under_mps).put(multiprocessors);
  writer.put(gpu_clients).put(gpu_blocks);
  writer.put(numa_node)
      .put(cores)
      .put(cpus)
      .put_text(nic)
      .put(nic_gigabits)
      .put(gpu_direct)
      .put(package)
      .put(pci_switch)
      .put(pci_address);
  writer.put(peer_access).put(peer_slots).put(nvswitch).put(static_cast<std::uint32_t>(peers.size()));
  for (const PeerGpu& peer : peers) writer.put(peer);
}

Place Place::read(Reader& reader) {
  Place place;
  const auto get = [&]<typename... Fields>(Fields&... fields) {
    ((fields =
          static_cast<Fields>(reader.get<std::conditional_t<std::is_same_v<Fields, bool>, std::uint8_t, Fields>>())),
     ...);
  };
  get(place.machine, place.process, place.on_gpu, place.gpu, place.context, place.under_mps, place.multiprocessors);
  get(place.gpu_clients, place.gpu_blocks, place.numa_node, place.cores, place.cpus);
  place.nic = reader.get_text();
  get(place.nic_gigabits, place.gpu_direct, place.package, place.pci_switch, place.pci_address);
  get(place.peer_access, place.peer_slots, place.nvswitch);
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
