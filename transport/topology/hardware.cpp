#include "transport/topology/hardware.hpp"

#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "base/error.hpp"

namespace tutti::transport {
namespace {

using HwlocTree = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

HwlocTree start_hwloc(bool with_devices) {
  hwloc_topology_t tree = nullptr;
  if (hwloc_topology_init(&tree) != 0) throw std::bad_alloc{};
  // A batch system gives each rank a cgroup of its own. Ranks must still number the packages alike, and see the same
  // distances, or two would take one card.
  hwloc_topology_set_flags(tree, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (with_devices) hwloc_topology_set_io_types_filter(tree, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_cache_types_filter(tree, HWLOC_TYPE_FILTER_KEEP_NONE);
  return {tree, hwloc_topology_destroy};
}

std::int64_t pci_address_of(hwloc_obj_t object) {
  const auto& pci = object->type == HWLOC_OBJ_BRIDGE ? object->attr->bridge.upstream.pci : object->attr->pcidev;
  return pack_pci_address(pci.domain, pci.bus, pci.dev, pci.func);
}

std::int32_t package_over(hwloc_obj_t object) {
  while (object != nullptr && object->type != HWLOC_OBJ_PACKAGE) object = object->parent;
  return object == nullptr ? -1 : static_cast<std::int32_t>(object->logical_index);
}

/// GPU memory, as on Grace, and tiers such as CXL show as further nodes, with no CPUs or with those of a lower-numbered
/// node. Not every release of hwloc marks them.
std::vector<hwloc_obj_t> cpu_memory_nodes(hwloc_topology_t tree) {
  std::vector<hwloc_obj_t> all;
  for (hwloc_obj_t node = nullptr; (node = hwloc_get_next_obj_by_type(tree, HWLOC_OBJ_NUMANODE, node)) != nullptr;) {
    const bool of_gpu = node->subtype != nullptr && std::string_view{node->subtype} == "GPUMemory";
    if (!of_gpu && hwloc_bitmap_iszero(node->complete_cpuset) == 0) all.push_back(node);
  }
  std::vector<hwloc_obj_t> own;
  for (hwloc_obj_t node : all) {
    const auto precedes = [&](hwloc_obj_t other) {
      return other->os_index < node->os_index &&
             hwloc_bitmap_intersects(other->complete_cpuset, node->complete_cpuset) != 0;
    };
    if (std::ranges::none_of(all, precedes)) own.push_back(node);
  }
  return own;
}

std::vector<std::uint64_t> bridges_over(hwloc_obj_t device) {
  std::vector<std::uint64_t> bridges;
  for (hwloc_obj_t above = device; above != nullptr; above = above->parent) {
    if (above->type == HWLOC_OBJ_BRIDGE) bridges.push_back(above->gp_index);
  }
  std::ranges::reverse(bridges);
  return bridges;
}

Location location_of(hwloc_topology_t tree, hwloc_obj_t device) {
  Location location;
  for (hwloc_obj_t above = device; above != nullptr; above = above->parent) {
    if (above->type == HWLOC_OBJ_PCI_DEVICE && location.pci_address < 0) location.pci_address = pci_address_of(above);
    if (above->type == HWLOC_OBJ_BRIDGE && above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
      location.pci_switch = pci_address_of(above);
    }
  }
  hwloc_obj_t host = hwloc_get_non_io_ancestor_obj(tree, device);
  location.package = package_over(host);
  std::vector<hwloc_obj_t> nodes = cpu_memory_nodes(tree);
  std::erase_if(nodes, [&](hwloc_obj_t node) { return hwloc_bitmap_isset(host->nodeset, node->os_index) == 0; });
  if (nodes.size() == 1) location.numa_node = static_cast<std::int32_t>(nodes.front()->os_index);
  return location;
}

/// Only a tree that was read with NVML has this matrix. It lists GPUs, and the switches or CPUs that they link to.
void read_nvlinks(hwloc_topology_t tree, std::vector<Hardware::Gpu>& gpus) {
  unsigned found = 1;
  hwloc_distances_s* matrix = nullptr;
  if (hwloc_distances_get_by_name(tree, "NVLinkBandwidth", &found, &matrix, 0) != 0 || found == 0) return;
  const auto gpu_at = [&](unsigned index) {
    const std::int64_t address = location_of(tree, matrix->objs[index]).pci_address;
    return std::ranges::find_if(gpus, [&](const auto& gpu) { return gpu.location.pci_address == address; });
  };
  for (unsigned from = 0; from < matrix->nbobjs; ++from) {
    const auto gpu = gpu_at(from);
    for (unsigned to = 0; to < matrix->nbobjs && gpu != gpus.end(); ++to) {
      if (from == to || matrix->values[(std::size_t{from} * matrix->nbobjs) + to] == 0) continue;
      const char* subtype = matrix->objs[to]->subtype;
      if (subtype != nullptr && std::string_view{subtype} == "NVSwitch") gpu->nvswitch = true;
      if (const auto peer = gpu_at(to); peer != gpus.end()) gpu->nvlink_peers.push_back(peer - gpus.begin());
    }
  }
  hwloc_distances_release(tree, matrix);
}

std::shared_ptr<const Hardware> read_hardware(hwloc_topology_t tree) {
  constexpr unsigned kNvidia = 0x10de;
  constexpr int kDisplayClass = 0x03;
  auto hardware = std::make_shared<Hardware>();
  for (hwloc_obj_t pci = nullptr; (pci = hwloc_get_next_pcidev(tree, pci)) != nullptr;) {
    if (pci->attr->pcidev.vendor_id == kNvidia && pci->attr->pcidev.class_id >> 8U == kDisplayClass) {
      hardware->gpus.push_back({.location = location_of(tree, pci), .bridges = bridges_over(pci)});
    }
  }
  std::ranges::sort(hardware->gpus, {}, [](const Hardware::Gpu& gpu) { return gpu.location.pci_address; });
  read_nvlinks(tree, hardware->gpus);
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(tree, device)) != nullptr;) {
    if (device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS && device->name != nullptr) {
      hardware->nics.push_back({location_of(tree, device), device->name, bridges_over(device)});
    }
  }
  for (hwloc_obj_t node : cpu_memory_nodes(tree)) {
    Hardware::Node& entry = hardware->nodes.emplace_back();
    entry.number = static_cast<std::int32_t>(node->os_index);
    entry.package = package_over(node);
    for (int cpu = hwloc_bitmap_first(node->cpuset); cpu >= 0; cpu = hwloc_bitmap_next(node->cpuset, cpu)) {
      entry.cpus.push_back(cpu);
    }
  }
  return hardware;
}

std::shared_ptr<const Hardware> read_this_machine(bool with_devices) {
  const HwlocTree tree = start_hwloc(with_devices);
  // These would start GPU runtimes, open X displays, or move the calling thread over all CPUs. "pci" leaks,
  // and only adds names to what hwloc reads from sysfs.
  for (const char* component : {"cuda", "nvml", "opencl", "gl", "rsmi", "levelzero", "x86", "pci"}) {
    hwloc_topology_set_components(tree.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  return hwloc_topology_load(tree.get()) == 0 ? read_hardware(tree.get()) : std::make_shared<const Hardware>();
}

}  // namespace

std::shared_ptr<const Hardware> Hardware::local(bool with_devices) {
  // Never destroyed: the library's threads may still run while the process exits.
  if (with_devices) {
    static const auto* const whole = new std::shared_ptr{read_this_machine(true)};
    return *whole;
  }
  static const auto* const processors = new std::shared_ptr{read_this_machine(false)};
  return *processors;
}

std::shared_ptr<const Hardware> Hardware::from_xml(const std::string& path, const char* origin) {
  if (access(path.c_str(), R_OK) != 0) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "cannot read {} '{}' ({}); give the path of a file from 'lstopo --of xml'",
         origin, path, describe_errno(errno));
  }
  // hwloc unloads its plugins with its last tree, and libxml2 then leaks the state of each thread that has used it.
  [[maybe_unused]] static hwloc_topology* const volatile keeps_plugins = start_hwloc(false).release();
  const HwlocTree tree = start_hwloc(true);
  if (hwloc_topology_set_xml(tree.get(), path.c_str()) != 0 || hwloc_topology_load(tree.get()) != 0) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "{} '{}' is not an hwloc XML file; make one with 'lstopo --of xml', and keep it in UTF-8 with LF line ends "
         "and no byte order mark",
         origin, path);
  }
  return read_hardware(tree.get());
}

}  // namespace tutti::transport
