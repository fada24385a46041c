#pragma once

#include <mutex>

namespace tutti::nccl {

/// Guards the state that all threads share. A fork waits for it, so that the child never inherits it locked. Nothing
/// that may block or call libtutti runs under it.
[[nodiscard]] std::mutex& process_mutex() noexcept;

/// Changes in the child of a fork, which inherits its parent's objects but not the threads that serve them.
[[nodiscard]] unsigned fork_generation() noexcept;

}  // namespace tutti::nccl
