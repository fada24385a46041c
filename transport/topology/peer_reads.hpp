/// @file
/// Reading another process's memory through the kernel, which containers and security modules may refuse.
#pragma once

#include <sys/uio.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace tutti::transport {

/// Returns 0, or the `errno` of a failure.
[[nodiscard]] inline int read_process(std::int32_t process_id, void* to, std::uint64_t from, std::uint64_t bytes) {
  for (std::uint64_t done = 0; done < bytes;) {
    const iovec local{static_cast<std::byte*>(to) + done, bytes - done};
    const iovec remote{reinterpret_cast<void*>(from + done), bytes - done};  // NOLINT(performance-no-int-to-ptr)
    const ssize_t read = process_vm_readv(process_id, &local, 1, &remote, 1, 0);
    if (read <= 0) return read < 0 ? errno : EFAULT;
    done += static_cast<std::uint64_t>(read);
  }
  return 0;
}

/// Whether the kernel reads a process's memory nearly as fast as memcpy copies it. It measures this once.
[[nodiscard]] bool kernel_reads_quickly();

}  // namespace tutti::transport
