#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/gpu.hpp"
#include "device/kit/queue.hpp"
#include "transport/control/mesh.hpp"
#include "transport/topology/topology.hpp"

namespace tutti::transport {

class Proxy;

/// Grants peer connections between GPUs. The core owns the budget. Thread-safe.
class PeerGrants {
 public:
  /// Null if either GPU has no slot left. The slot goes back with its last holder.
  [[nodiscard]] virtual std::shared_ptr<void> acquire(const device::Uuid& from, const device::Uuid& to) = 0;
  /// The driver refused this pair; that is final.
  virtual void refused(const device::Uuid& from, const device::Uuid& to) = 0;
  virtual ~PeerGrants() = default;
};

/// What the transport works with. All of it outlives its users, but for the mesh: see Links::close().
struct Site {
  Mesh* mesh;
  Failure* failure;
  const Settings* settings;
  std::shared_ptr<const Topology> topology;
  std::shared_ptr<device::Gpu> gpu;  ///< Null for a host rank.
  PeerGrants* grants;                ///< Null for unlimited.
};

/// One end of a link, which (writer, reader, name) identifies. The peer may be this rank.
struct LinkEnd {
  std::int32_t peer = 0;
  bool writes = false;
  std::uint32_t name = 0;
  kit::QueueShape shape{};
  /// Set by connect(): the zeroed queues, at an address that this rank's home can use.
  std::byte* memory = nullptr;
  /// Set by connect() where long payloads are not in `memory`, but at the same offsets in this.
  std::byte* gpu_payloads = nullptr;
  tutti_link_class carrier = TUTTI_LINK_SHARED_MEMORY;
};

/// A rank's links. Each is made on first use, when either end asks, by the two ranks' service threads alone.
class Links {
 public:
  /// Collective if any rank wants GPU-direct.
  explicit Links(const Site& site);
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
  /// use of the links and before Mesh::stop_handlers(). The memory stays mapped.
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
