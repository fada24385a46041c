#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "transport/link_end.hpp"
#include "transport/rank_context.hpp"

namespace tutti::transport {

class Proxy;

/// A rank's links. Each is made on first use, when either end asks, by the two ranks' service threads alone.
class Links {
 public:
  /// Collective if any rank wants GPU-direct.
  explicit Links(const RankContext& context);
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;
  /// Frees the memory. It touches nothing of the site but the GPU.
  ~Links();

  /// Connects all `ends` side by side. Throws on a failure, a timeout, or a peer that left first. Thread-safe.
  void connect(std::span<LinkEnd> ends);
  /// A 32-bit word of zeroed host memory that belongs to `rank`, at an address that this rank's GPU and CPU can both
  /// use. `rank` is this rank or one that shares its GPU; `index` is below 8. It connects like a link.
  [[nodiscard]] std::uint32_t* doorbell(std::int32_t rank, std::uint32_t index);
  /// Null until GPU-direct or a link needs the network. Thread-safe.
  [[nodiscard]] Proxy* proxy() const;
  /// Delivers what was written to other machines, for a bounded time, and stops all threads. Call it after the last
  /// use of the links and before ControlPlane::stop_handlers(). The memory stays mapped.
  void close();

  struct Usage {
    std::uint64_t device_bytes = 0;
    std::uint64_t host_bytes = 0;
    std::uint64_t network_bytes_sent = 0;
    std::uint64_t network_bytes_received = 0;
  };
  [[nodiscard]] Usage usage() const;
  [[nodiscard]] std::vector<LinkEnd> connected() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti::transport
