#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdint>

#include "transport/topology/hardware.hpp"

namespace tutti::transport {
namespace {

/// Width and speed each come as one set bit, in InfiniBand's order: speeds run from SDR to NDR.
double port_gigabits(const ibv_port_attr& port) {
  constexpr std::array<double, 5> kLanes{1, 4, 8, 12, 2};
  constexpr std::array<double, 8> kLaneGigabits{2.5, 5, 10, 10, 14, 25, 50, 100};
  const auto width = static_cast<std::size_t>(std::countr_zero(port.active_width));
  const auto speed = static_cast<std::size_t>(std::countr_zero(port.active_speed));
  return width < kLanes.size() && speed < kLaneGigabits.size() ? kLanes[width] * kLaneGigabits[speed] : 0;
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
    ibv_context* context = open_device(devices[index]);
    if (context == nullptr) continue;
    ibv_device_attr device{};
    const int port_count = query_device(context, &device) == 0 ? device.phys_port_cnt : 0;
    for (int number = 1; number <= port_count; ++number) {
      ibv_port_attr port{};  // NOLINT(bugprone-invalid-enum-default-initialization): the query fills it.
      if (query_port(context, static_cast<std::uint8_t>(number), &port) == 0 && port.state == IBV_PORT_ACTIVE) {
        ports.push_back({devices[index]->name, number, port_gigabits(port)});
      }
    }
    close_device(context);
  }
  free_list(devices);
  return ports;
}

}  // namespace

const std::vector<RdmaPort>& active_rdma_ports() {
  static const auto* const ports = new std::vector{list_rdma_ports()};
  return *ports;
}

}  // namespace tutti::transport
