#pragma once

#include <cstddef>
#include <cstdint>

#include "transport/link_end.hpp"
#include "transport/network/backend.hpp"
#include "transport/rank_context.hpp"

namespace tutti::transport {

/// The GPU memory in which a rank's network links keep their long payloads. It is one block that never grows, because
/// registering more would change the context's flags under a call.
class GpuPayloads {
 public:
  GpuPayloads() = default;
  /// Empty if no link could use it, or the GPU or the backend refuses. It must outlive the backend.
  GpuPayloads(const RankContext& context, NetworkBackend& backend);

  /// Empty if too little is left.
  [[nodiscard]] NetworkBuffer take(std::size_t bytes);
  [[nodiscard]] std::size_t bytes() const { return all_.bytes.size(); }

 private:
  std::int32_t rank_ = 0;
  device::GpuMemory memory_;
  NetworkBuffer all_;
  std::size_t taken_ = 0;
};

}  // namespace tutti::transport
