#include "transport/topology/place.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "transport/topology/nvml.hpp"
#include "transport/topology/port_choice.hpp"

namespace tutti::transport {
namespace {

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
  std::string text = pci_bus_id(gpu);
  if (text.empty()) return {};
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

std::vector<PeerGpu> find_peer_gpus(const device::Gpu& gpu, int count) {
  const device::Driver& cuda = device::driver();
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

/// Whether a module lets cards map GPU memory without dma-buf. These are the files that UCX looks for.
bool has_peer_memory_module() {
  constexpr std::array kFiles{"/sys/module/nvidia_peermem/version", "/sys/module/nv_peer_mem/version",
                              "/sys/kernel/mm/memory_peers/nv_mem/version", "/sys/module/efa_nv_peermem/version"};
  return std::ranges::any_of(kFiles, [](const char* file) { return ::access(file, F_OK) == 0; });
}

/// What speaks against keeping network payloads in GPU memory, for a port at `port_distance`. UCX must still take it.
std::optional<Fallback> gpu_direct_obstacle(const device::Gpu& gpu, GpuDirect setting, int port_distance) {
  // A running kernel cannot flush, so once it is told of a card's write it must see all of that write. It is told
  // through the CPU. With a coherent link to that, as on Grace, the news can overtake a write that takes a PCIe switch.
  if (gpu.attribute(device::kRdmaWritesOrdering) < device::kRdmaOrderedForOwner ||
      (port_distance == 0 && gpu.attribute(device::kHostNativeAtomics) != 0)) {
    return Fallback::kUnorderedWrites;
  }
  if (setting == GpuDirect::kOn) return std::nullopt;
  if (port_distance > 1) return Fallback::kFarCard;
  // Without a way to map GPU memory for a card, UCX would stage it with CUDA copies.
  const bool mappable = gpu.attribute(device::kRdmaSupported) != 0 &&
                        (gpu.attribute(device::kDmaBufSupported) != 0 || has_peer_memory_module());
  return mappable ? std::nullopt : std::optional{Fallback::kNoPeerMemory};
}

void discover_network(Place& place, const device::Gpu* gpu, const Hardware& hardware, const RdmaPorts& ports,
                      const Settings& settings) {
  // A process that sees one GPU calls it 0, whichever it is.
  const int spread = place.visible_gpus > 1 && gpu != nullptr ? gpu->ordinal() : std::max(settings.local_rank, 0);
  const auto choice = choose_port(hardware, ports.active, place, settings.nic, static_cast<std::size_t>(spread));
  if (!settings.nic.empty() && !(choice && choice->port->is_called(settings.nic)))
    place.fallbacks.add(Fallback::kUnknownNic);
  if (!choice) {
    if (ports.has_cards) place.fallbacks.add(Fallback::kNoRdmaPort);
    place.gpu_direct = gpu != nullptr && settings.gpu_direct == GpuDirect::kOn;
    return;
  }
  place.nic = choice->port->name();
  place.speeds.network = choice->port->gigabits / 8;
  if (gpu == nullptr || settings.gpu_direct == GpuDirect::kOff) return;
  const std::optional<Fallback> obstacle = gpu_direct_obstacle(*gpu, settings.gpu_direct, choice->distance);
  if (obstacle) place.fallbacks.add(*obstacle);
  place.gpu_direct = !obstacle;
}

void discover_gpu(Place& place, const device::Gpu& gpu, const Settings& settings) {
  place.on_gpu = true;
  place.gpu = gpu.uuid();
  place.context = device::address_of(gpu.context());
  place.under_mps = gpu.under_mps();
  place.multicast = gpu.has_multicast();
  place.multiprocessors = gpu.multiprocessors();
  place.gpu_blocks = settings.gpu_blocks;
  place.peer_access = settings.peer_access;
  place.peer_slots = settings.peer_slots;
  device::check(device::driver().device_get_count(&place.visible_gpus), "count the GPUs");
  // NVML takes time to start, and a GPU that has no other in sight can have no peers.
  if (place.visible_gpus == 1) return;
  if (settings.peer_access) place.peers = find_peer_gpus(gpu, place.visible_gpus);
  const GpuLinks links = query_nvml(pci_bus_id(gpu), settings);
  if (!links.error.empty()) place.fallbacks.add(Fallback::kNoNvml);
  place.nvswitch = links.nvswitch;
  place.speeds.nvlink = links.nvlink_speed;
  place.speeds.pcie = links.pcie_speed;
}

/// The fields of a place that travel, in their order on the wire. The list of peers follows them.
template <typename MaybeConstPlace, typename Visit>
void for_each_field(MaybeConstPlace& p, Visit visit) {
  [&](auto&... fields) {
    (visit(fields), ...);
  }(p.machine, p.process, p.on_gpu, p.gpu, p.context, p.under_mps, p.multiprocessors, p.gpu_clients, p.gpu_blocks,
    p.numa_node, p.cores, p.cpus, p.nic, p.speeds, p.gpu_direct, p.package, p.pci_switch, p.pci_address, p.peer_access,
    p.peer_slots, p.nvswitch, p.multicast, p.visible_gpus, p.fallbacks);
}

}  // namespace

std::string pci_bus_id(const device::Gpu& gpu) {
  std::array<char, 32> text{};
  const device::Result result = device::driver().device_get_pci_bus_id(text.data(), text.size() - 1, gpu.ordinal());
  return result == device::kSuccess ? text.data() : "";
}

Place Place::discover(const device::Gpu* gpu, const Settings& settings, const RdmaPorts& ports) {
  const auto hardware = settings.topology_file.empty()
                            ? Hardware::local(gpu != nullptr || ports.active.size() > 1)
                            : Hardware::from_xml(settings.topology_file, "TUTTI_TOPOLOGY_FILE");
  Place place{gpu != nullptr ? location_of_gpu(*gpu, *hardware) : location_of_thread(*hardware)};
  const cpu_set_t allowed = allowed_cpus();
  for (std::size_t cpu = 0; cpu < place.cpus.size(); ++cpu) place.cpus[cpu] = CPU_ISSET(cpu, &allowed);
  place.cores = std::max(CPU_COUNT(&allowed), 1);
  if (gpu != nullptr) discover_gpu(place, *gpu, settings);
  discover_network(place, gpu, *hardware, ports, settings);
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
