/// @file
/// The ways in which ranks share a GPU. A new one is a SharingPolicy in this folder, and a case in make_policy().
#pragma once

#include <memory>

#include "exec/gpu/gpu_executor.hpp"

namespace tutti::exec {

/// For ranks of one process and context. A kernel that waited for one that is not yet launched would deadlock with that
/// thread's cudaFree or first launch. So calls wait on the host, and the rank that comes last launches for all.
[[nodiscard]] std::unique_ptr<SharingPolicy> make_joint_launch(GpuExecutor& executor);

/// For processes without MPS, which take turns on the GPU. A kernel that spun would hold it for its whole time slice.
/// So a call runs in phases: a kernel that must wait returns, and the stream sleeps on a doorbell that peers ring.
[[nodiscard]] std::unique_ptr<SharingPolicy> make_time_slices(GpuExecutor& executor);

[[nodiscard]] inline std::unique_ptr<SharingPolicy> make_policy(GpuExecutor& executor) {
  switch (executor.context().topology->sharing(executor.rank())) {
    case TUTTI_SHARING_ONE_LAUNCH:
      return make_joint_launch(executor);
    case TUTTI_SHARING_PHASES:
      return make_time_slices(executor);
    default:
      return std::make_unique<SharingPolicy>();
  }
}

}  // namespace tutti::exec
