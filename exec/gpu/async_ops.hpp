/// @file
/// What a GPU rank's progress engine runs.
#pragma once

#include <memory>
#include <vector>

#include "exec/gpu/gpu_executor.hpp"

namespace tutti::exec {

/// Transfers that have no stream. A kernel that waited for one peer would hold up those posted later, so the engine
/// launches kernels that return instead, until the task is done. It starts after `ready`.
[[nodiscard]] std::unique_ptr<AsyncOp> poll_transfers(GpuExecutor& executor, Task task, EventRef ready);
/// Ends when the pending calls have been launched, and the GPU has passed them and `end`, which may be null.
[[nodiscard]] std::unique_ptr<AsyncOp> await_launches(GpuExecutor& executor,
                                                      std::vector<std::shared_ptr<PendingLaunch>> pending,
                                                      EventRef end);

}  // namespace tutti::exec
