#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "transport/memory/links.hpp"

namespace tutti::transport {

/// Carries a rank's links to other machines. Its thread reads the writer's queues and fills the reader's, so the two
/// ranks see only local memory. It takes the mesh's Topic::kNetwork.
class Proxy {
 public:
  /// Throws if UCX is missing. It opens no connection.
  explicit Proxy(const Site& site);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  /// After close(), it touches nothing of the site.
  ~Proxy();

  /// Starts to serve one end, whose zeroed queues live until close() returns. The peer does the same for the other
  /// end, before or after. Thread-safe, and never waits.
  void carry(const LinkEnd& end, std::byte* host_queues);
  /// Does the thread's work once, on the caller's, and returns whether anything moved. While calls keep
  /// coming the thread sleeps, so a caller that has written to a queue makes one more. Thread-safe.
  bool progress();
  /// Delivers what was written, for a bounded time, and stops the thread. Call it before Mesh::stop_handlers().
  void close();

  [[nodiscard]] std::uint64_t bytes_sent() const;
  [[nodiscard]] std::uint64_t bytes_received() const;

 private:
  class Engine;
  std::shared_ptr<Engine> engine_;
};

}  // namespace tutti::transport
