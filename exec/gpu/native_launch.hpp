/// @file
/// What the library does around a native variant's own launch.
#pragma once

#include <span>

#include "exec/gpu/native_memory.hpp"

namespace tutti::exec {

/// How many of `tasks`, from the first on, one `enqueue` may take. At least 1.
[[nodiscard]] std::size_t batch_length(std::span<const Task> tasks);

/// Of a task's input and output.
using Loans = std::array<Registrations::Loan, 2>;

/// Has the tasks' module put them on `stream`. Buffers that peers must reach, and that are neither registered nor in a
/// window, go through symmetric memory, with a copy before or after; unless the variant stages them itself. The GPU's
/// context must be current.
void enqueue_native(std::span<Task> tasks, NativeMemory& memory, std::int32_t rank, const StreamState& stream,
                    std::uint32_t blocks, Loans& loans);

}  // namespace tutti::exec
