#pragma once

#include <cstdint>

#include "base/settings.hpp"
#include "device/gpu.hpp"

namespace tutti::transport {

/// Where a rank's RDMA port is. A near one is on its NUMA node, so traffic to the GPU crosses no link between CPUs.
enum class RdmaReach : std::uint8_t { kNone, kFar, kNear };

/// Whether the setting and the hardware call for keeping network payloads in GPU memory. UCX must still take it.
[[nodiscard]] bool suits_gpu_direct(const device::Gpu& gpu, GpuDirect setting, RdmaReach port);

}  // namespace tutti::transport
