#include "transport/topology/rdma_ports.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>

namespace tutti::transport {
namespace {

/// The kernel's file reads "400 Gb/sec (4X NDR)". The speed in ibv_port_attr ends at NDR, and shows XDR as that.
double port_gigabits(const ibv_device& device, int number) {
  std::ifstream file{fmt::format("{}/ports/{}/rate", std::data(device.ibdev_path), number)};
  file.imbue(std::locale::classic());
  double gigabits = 0;
  file >> gigabits;
  return gigabits;
}

/// UCX drives neither iWARP nor the devices "smi0", "smi1" and so on, which only manage a card's planes.
bool carries_ucx(const ibv_device& device) {
  return device.transport_type != IBV_TRANSPORT_IWARP && !std::string_view{std::data(device.name)}.starts_with("smi");
}

bool has_rdma_cards() {
  std::error_code error;
  return !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
}

/// On HGX boards from Blackwell on, the Fabric Manager reaches the NVSwitches through InfiniBand ports of 100 Gb/s.
/// They are active, and UCX takes them, but they lead to no other machine. NVIDIA's guide to the Fabric Manager gives
/// their mark: a field in the product data of some functions of their PCI slot. Only root can read that, and slowly.
bool manages_nvswitches(const ibv_device& device, const RdmaPort& port) {
  namespace fs = std::filesystem;
  constexpr double kManagementGigabits = 100;
  if (port.ethernet || port.gigabits > kManagementGigabits) return false;
  std::error_code error;
  const fs::path function = fs::canonical(fs::path{std::data(device.ibdev_path)} / "device", error);
  for (const fs::directory_entry& other : fs::directory_iterator{function.parent_path(), error}) {
    if (other.path().stem() != function.stem()) continue;  // The slot of "0000:05:00.2" is "0000:05:00".
    std::ostringstream data;
    data << std::ifstream{other.path() / "vpd"}.rdbuf();
    if (data.str().find("SMDL=SW_MNG") != std::string::npos) return true;
  }
  return false;
}

std::vector<RdmaPort> list_rdma_ports() {
  if (access("/sys/class/infiniband_verbs", F_OK) != 0) return {};
  void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);  // It stays loaded, as its providers must.
  if (library == nullptr) return {};
  bool complete = true;
  const auto find = [&]<typename Pointer>(Pointer& function, const char* name) {
    function = reinterpret_cast<Pointer>(dlsym(library, name));
    complete = complete && function != nullptr;
  };
  Verbs verbs;
  find(verbs.get_device_list, "ibv_get_device_list");
  find(verbs.free_device_list, "ibv_free_device_list");
  find(verbs.open_device, "ibv_open_device");
  find(verbs.close_device, "ibv_close_device");
  find(verbs.query_device, "ibv_query_device");
  find(verbs.query_port, "ibv_query_port");
  return complete ? usable_ports(verbs) : std::vector<RdmaPort>{};
}

}  // namespace

std::vector<RdmaPort> usable_ports(const Verbs& verbs) {
  std::vector<RdmaPort> ports;
  int count = 0;
  ibv_device** devices = verbs.get_device_list(&count);
  if (devices == nullptr) return ports;
  for (int index = 0; index < count; ++index) {
    ibv_device& device = *devices[index];
    ibv_context* context = carries_ucx(device) ? verbs.open_device(&device) : nullptr;
    if (context == nullptr) continue;
    ibv_device_attr card{};
    const int port_count = verbs.query_device(context, &card) == 0 ? card.phys_port_cnt : 0;
    for (int number = 1; number <= port_count; ++number) {
      ibv_port_attr facts{};  // NOLINT(bugprone-invalid-enum-default-initialization): the query fills it.
      if (verbs.query_port(context, static_cast<std::uint8_t>(number), &facts) != 0 || facts.state != IBV_PORT_ACTIVE)
        continue;
      const RdmaPort port{std::data(device.name), number, port_gigabits(device, number),
                          facts.link_layer == IBV_LINK_LAYER_ETHERNET};
      if (!manages_nvswitches(device, port)) ports.push_back(port);
    }
    verbs.close_device(context);
  }
  verbs.free_device_list(devices);
  return ports;
}

const RdmaPorts& rdma_ports() {
  static const auto* const ports = new RdmaPorts{list_rdma_ports(), has_rdma_cards()};
  return *ports;
}

}  // namespace tutti::transport
