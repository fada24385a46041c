#include <dlfcn.h>
#include <fmt/core.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>

#include "transport/topology/hardware.hpp"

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

std::vector<RdmaPort> list_rdma_ports() {
  std::vector<RdmaPort> ports;
  if (access("/sys/class/infiniband_verbs", F_OK) != 0) return ports;
  void* verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);  // It stays loaded, as its providers must.
  if (verbs == nullptr) return ports;
  bool complete = true;
  const auto find = [&](const char* name) {
    void* function = dlsym(verbs, name);
    complete = complete && function != nullptr;
    return function;
  };
  const auto get_list = reinterpret_cast<ibv_device** (*)(int*)>(find("ibv_get_device_list"));
  const auto free_list = reinterpret_cast<void (*)(ibv_device**)>(find("ibv_free_device_list"));
  const auto open_device = reinterpret_cast<ibv_context* (*)(ibv_device*)>(find("ibv_open_device"));
  const auto close_device = reinterpret_cast<int (*)(ibv_context*)>(find("ibv_close_device"));
  const auto query_device = reinterpret_cast<int (*)(ibv_context*, ibv_device_attr*)>(find("ibv_query_device"));
  const auto query_port = reinterpret_cast<int (*)(ibv_context*, std::uint8_t, ibv_port_attr*)>(find("ibv_query_port"));
  int count = 0;
  ibv_device** devices = complete ? get_list(&count) : nullptr;
  if (devices == nullptr) return ports;
  for (int index = 0; index < count; ++index) {
    if (!carries_ucx(*devices[index])) continue;
    ibv_context* context = open_device(devices[index]);
    if (context == nullptr) continue;
    ibv_device_attr device{};
    const int port_count = query_device(context, &device) == 0 ? device.phys_port_cnt : 0;
    for (int number = 1; number <= port_count; ++number) {
      ibv_port_attr port{};  // NOLINT(bugprone-invalid-enum-default-initialization): the query fills it.
      if (query_port(context, static_cast<std::uint8_t>(number), &port) == 0 && port.state == IBV_PORT_ACTIVE) {
        ports.push_back({devices[index]->name, number, port_gigabits(*devices[index], number),
                         port.link_layer == IBV_LINK_LAYER_ETHERNET});
      }
    }
    close_device(context);
  }
  free_list(devices);
  return ports;
}

}  // namespace

const RdmaPorts& rdma_ports() {
  static const auto* const ports = new RdmaPorts{list_rdma_ports(), has_rdma_cards()};
  return *ports;
}

}  // namespace tutti::transport
