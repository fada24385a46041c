#pragma once

#include <atomic>
#include <compare>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "transport/link_end.hpp"
#include "transport/memory/peer_access.hpp"
#include "transport/memory/region.hpp"

namespace tutti::transport {

class Proxy;

/// A rank's links. Each is made on first use, when either end asks, by the two ranks' control threads alone.
class Links {
 public:
  /// Collective if any rank wants GPU-direct.
  explicit Links(const RankContext& context);
  /// Frees the memory. It touches nothing of the context but the GPU.
  ~Links();

  /// Connects all `ends` side by side. Throws on a failure, a timeout, or a peer that left first. Thread-safe.
  void connect(std::span<LinkEnd> ends) { connect_named(ends, 0); }
  /// A 32-bit word of zeroed host memory that belongs to `rank`, at an address that this rank's GPU and CPU can both
  /// use. `rank` is this rank or one that shares its GPU; `index` is below 8. It connects like a link.
  [[nodiscard]] std::uint32_t* doorbell(std::int32_t rank, std::uint32_t index);
  /// Null until GPU-direct or a link needs the network. Thread-safe.
  [[nodiscard]] Proxy* proxy() const { return started_proxy_.load(std::memory_order_acquire); }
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
  struct SetupMessage;
  struct Key {
    std::int32_t peer;
    bool writes;
    std::uint64_t name;
    std::strong_ordering operator<=>(const Key&) const = default;
  };
  enum class Stage : std::uint8_t { kPending, kPeerGone, kAbandoned, kConnected };
  struct Link {
    std::uint64_t name;  // Wider than the end's, so that doorbells have one of their own.
    LinkEnd end;
    Stage stage = Stage::kPending;  // Under the mutex. The rest is the control thread's until it is kConnected.
    bool started = false;
    std::shared_ptr<void> grant;  // Null unless the queues are in GPU memory.
    Extent extent;
  };

  void prepare_gpu_direct();
  void start_proxy();
  [[nodiscard]] Link& link_for(const Key& key, const kit::QueueShape& shape);
  void connect_named(std::span<LinkEnd> ends, std::uint64_t name_offset);
  void await(const std::vector<Link*>& links);
  void notice_departures();
  void receive(Message message);
  void send(const Link& link, SetupMessage message, FileDescriptor file = {}) const;
  void start(Link& link);
  void offer(Link& link, bool writer_may_use_gpu);
  void place_on_gpu(Link& link);
  void place_on_host(Link& link);
  void send_pieces(const Link& link);
  void adopt_piece(std::int32_t peer, const SetupMessage& piece, FileDescriptor file);
  void accept(Link& link, const SetupMessage& offer);
  void finish(Link& link);
  [[nodiscard]] bool remote(std::int32_t peer) const { return !context_.topology->same_machine(rank_, peer); }

  RankContext context_;
  std::int32_t rank_;

  std::mutex handler_mutex_;  // Keeps close() apart from the control thread's handlers, which alone use these.
  bool closed_ = false;
  PeerAccess access_{context_};
  Arena gpu_arena_;
  Arena host_arena_{nullptr};
  Extent doorbells_;
  std::set<std::shared_ptr<Region>> attached_;
  std::set<std::tuple<std::int32_t, std::uint64_t, std::size_t>> pieces_sent_;  // Peer, region and offset.

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Key, Link> links_;
  std::set<Link*> pending_;
  Usage usage_;
  std::atomic<Proxy*> started_proxy_{nullptr};
  std::unique_ptr<Proxy> proxy_;  // Last, so that it goes before the queues that it serves.
};

}  // namespace tutti::transport
