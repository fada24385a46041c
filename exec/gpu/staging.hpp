#pragma once

#include <cstdint>
#include <vector>

#include "exec/gpu/pools.hpp"
#include "exec/program/task.hpp"

namespace tutti::exec {

/// Staging buffers for a task's staged ranges on a GPU rank, filled and emptied in stream order: pinned memory for the
/// host's ranges, and this GPU's memory for the others.
class GpuStaging {
 public:
  /// Points the task at the staging buffers, and enqueues the copies into them.
  GpuStaging(Task& task, GpuPools& pools, device::Stream stream);
  /// Enqueues the copies back. The pinned buffer, if any, must live until they are done.
  [[nodiscard]] PinnedBuffer finish(device::Stream stream);

 private:
  struct Copy {
    std::uint64_t to;
    std::uint64_t from;
    std::uint64_t bytes;
  };
  static void copy_on_host(void* list);

  PinnedBuffer pinned_;
  Copy* host_returns_ = nullptr;
  std::uint64_t device_memory_ = 0;
  std::vector<Copy> device_returns_;
};

}  // namespace tutti::exec
