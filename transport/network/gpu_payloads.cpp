#include "transport/network/gpu_payloads.hpp"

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

bool wants_gpu_payloads(const Site& site) {
  if (site.gpu == nullptr || site.settings->gpu_direct == GpuDirect::kOff) return false;
  const Place& place = site.topology->place(site.mesh->rank());
  const bool rdma = !place.nic.empty();
  if (site.settings->gpu_direct == GpuDirect::kAuto)
    return rdma && place.nic_is_near && card_can_map(*site.gpu) && orders_rdma_writes(*site.gpu);
  if (rdma && !orders_rdma_writes(*site.gpu)) {
    fail(TUTTI_ERROR_UNSUPPORTED,
         "TUTTI_GPU_DIRECT is on, but rank {}'s GPU might show a running kernel only part of an RDMA write; set it to "
         "auto or off",
         site.mesh->rank());
  }
  return true;
}

}  // namespace tutti::transport
