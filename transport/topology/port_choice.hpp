#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "transport/topology/hardware.hpp"

namespace tutti::transport {

struct PortChoice {
  const RdmaPort* port;
  int distance;  ///< From the rank, as distance() gives it.
};

/// The RDMA port for a rank at `location`: of those that `wanted` names, or else of the machine's main network.
///
/// All GPUs of `hardware` are dealt their nearest ports in PCI order, so processes agree on distinct ones without
/// talking, whichever GPUs each sees. Any other rank takes the nearest port whose turn is `spread`.
[[nodiscard]] std::optional<PortChoice> choose_port(const Hardware& hardware, std::span<const RdmaPort> ports,
                                                    const Location& location, std::string_view wanted,
                                                    std::size_t spread);

}  // namespace tutti::transport
