#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <vector>

#include "transport/topology/hardware.hpp"

namespace tutti::transport {

/// The functions of libibverbs that find ports.
struct Verbs {
  ibv_device** (*get_device_list)(int* count) = nullptr;
  void (*free_device_list)(ibv_device** devices) = nullptr;
  ibv_context* (*open_device)(ibv_device* device) = nullptr;
  int (*close_device)(ibv_context* context) = nullptr;
  int (*query_device)(ibv_context* context, ibv_device_attr* facts) = nullptr;
  int (*query_port)(ibv_context* context, std::uint8_t number, ibv_port_attr* facts) = nullptr;
};

/// The active ports through which UCX could reach another machine.
[[nodiscard]] std::vector<RdmaPort> usable_ports(const Verbs& verbs);

}  // namespace tutti::transport
