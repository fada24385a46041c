#pragma once

#include <cstdint>
#include <vector>

#include "exec/gpu_pools.hpp"
#include "exec/task.hpp"

namespace tutti::exec {

/// Stand-ins for a task's staged pieces on a GPU rank, filled and emptied in stream order: pinned memory for the host's
/// pieces, and this GPU's memory for the others.
class GpuStaging {
 public:
  /// Points the task at the stand-ins, and enqueues the copies into them.
  GpuStaging(Task& task, GpuPools& pools, device::Stream stream);
  /// Enqueues the copies back. The parcel, if any, must live until they are done.
  [[nodiscard]] Parcel finish(device::Stream stream);

 private:
  struct Copy {
    std::uint64_t to;
    std::uint64_t from;
    std::uint64_t bytes;
  };
  static void copy_on_host(void* list);

  Parcel parcel_;
  Copy* host_returns_ = nullptr;
  std::uint64_t device_memory_ = 0;
  std::vector<Copy> device_returns_;
};

}  // namespace tutti::exec
