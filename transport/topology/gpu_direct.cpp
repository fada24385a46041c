#include "transport/topology/gpu_direct.hpp"

#include <unistd.h>

namespace tutti::transport {
namespace {

/// Whether a kernel that is told of a card's write sees all of it, with no flush between.
bool orders_rdma_writes(const device::Gpu& gpu) {
  constexpr int kWritesOrdering = 118;
  constexpr int kOrderedForOwner = 100;
  return gpu.attribute(kWritesOrdering) >= kOrderedForOwner;
}

/// Without a way to map GPU memory for a card, UCX would stage it with CUDA copies.
bool card_can_map(const device::Gpu& gpu) {
  constexpr int kRdmaSupported = 116;
  constexpr int kDmaBufSupported = 124;
  return gpu.attribute(kRdmaSupported) != 0 &&
         (gpu.attribute(kDmaBufSupported) != 0 || ::access("/sys/module/nvidia_peermem", F_OK) == 0);
}

}  // namespace

bool suits_gpu_direct(const device::Gpu& gpu, GpuDirect setting, RdmaReach port) {
  if (setting == GpuDirect::kOff || (port != RdmaReach::kNone && !orders_rdma_writes(gpu))) return false;
  return setting == GpuDirect::kOn || (port == RdmaReach::kNear && card_can_map(gpu));
}

}  // namespace tutti::transport
