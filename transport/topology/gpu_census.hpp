#pragma once

#include <cstdint>

#include "base/file_descriptor.hpp"
#include "device/gpu.hpp"

namespace tutti::transport {

/// Counts the contexts that run Tutti's kernels side by side on one GPU, whichever jobs they belong to. Each holds one
/// name in a series of abstract Unix sockets, which leaves no file and goes with its process.
class GpuCensus {
 public:
  /// Enters this context. Without MPS, contexts take turns on the whole GPU, so it counts only itself.
  explicit GpuCensus(const device::Gpu& gpu);

  /// At least 1.
  [[nodiscard]] std::uint32_t count() const;

 private:
  std::uint64_t series_ = 0;
  FileDescriptor name_;
  FileDescriptor probe_;
};

}  // namespace tutti::transport
