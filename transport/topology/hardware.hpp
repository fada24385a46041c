#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::transport {

/// Where a PCI device or a thread is in its machine. -1 means unknown.
struct Location {
  std::int64_t pci_address = -1;  ///< Domain, bus, device and function, packed so that they sort.
  std::int64_t pci_switch = -1;   ///< Address of the device's outermost PCIe bridge.
  std::int32_t package = -1;
  std::int32_t numa_node = -1;
};

/// What hwloc knows of a machine.
struct Hardware {
  struct Gpu {
    Location location;
    std::vector<std::size_t> nvlink_peers;  ///< Indices in `gpus`.
    bool nvswitch = false;
    std::vector<std::uint64_t> bridges;  ///< The PCI bridges above it, from the host's downwards.
  };
  struct Nic {
    Location location;
    std::string name;  ///< Such as "mlx5_0".
    std::vector<std::uint64_t> bridges;
  };
  struct Node {
    std::int32_t number = 0;
    std::int32_t package = -1;
    std::vector<int> cpus;
  };

  std::vector<Gpu> gpus;  ///< In PCI order.
  std::vector<Nic> nics;
  std::vector<Node> nodes;  ///< Only the CPUs' own memory: not that of GPUs, nor other tiers.

  /// This machine, read once per process. It is empty if hwloc cannot read it. Reading the PCI tree takes far longer
  /// than the rest, so GPUs and NICs come only `with_devices`.
  [[nodiscard]] static std::shared_ptr<const Hardware> local(bool with_devices);
  /// Throws if the file cannot be read as hwloc XML. `origin` names what gave the path.
  [[nodiscard]] static std::shared_ptr<const Hardware> from_xml(const std::string& path, const char* origin);
};

[[nodiscard]] constexpr std::int64_t pack_pci_address(std::int64_t domain, std::int64_t bus, std::int64_t device,
                                                      std::int64_t function) {
  return (((((domain * 256) + bus) * 32) + device) * 8) + function;
}

/// 0 behind one PCIe switch, 1 on one NUMA node, 2 in one package, else 3.
[[nodiscard]] constexpr int distance(const Location& a, const Location& b) {
  if (a.pci_switch >= 0 && a.pci_switch == b.pci_switch) return 0;
  if (a.numa_node == b.numa_node) return 1;
  return a.package == b.package ? 2 : 3;
}

struct RdmaPort {
  std::string device;  ///< Such as "mlx5_0".
  int number = 1;
  double gigabits = 0;    ///< 0 if unknown.
  bool ethernet = false;  ///< RoCE, as opposed to InfiniBand.

  [[nodiscard]] std::string name() const { return device + ":" + std::to_string(number); }
  [[nodiscard]] bool is_called(std::string_view text) const { return text == device || text == name(); }
};

struct RdmaPorts {
  std::vector<RdmaPort> active;
  bool has_cards = false;  ///< The kernel knows of a card, usable or not.
};

/// This machine's ports, asked of libibverbs once per process. None is active if that library is missing.
[[nodiscard]] const RdmaPorts& rdma_ports();

}  // namespace tutti::transport
