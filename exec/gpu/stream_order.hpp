#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "base/deadline.hpp"
#include "exec/gpu/pools.hpp"
#include "exec/program/task.hpp"

namespace tutti::exec {

/// Keeps a rank's launches from sharing a link, whatever streams and graphs they are in: those of one CallQueue run one
/// after another. Thread-safe; the GPU's context must be current.
class StreamOrder {
 public:
  StreamOrder(std::shared_ptr<device::Gpu> gpu, bool orders_graphs);
  ~StreamOrder();

  void before(std::span<const CallQueue> queues, const StreamState& stream);
  /// `event` is the point after the launch.
  void after(std::span<const CallQueue> queues, const StreamState& stream, const EventRef& event);

  /// Does the same for an eager launch whose end nobody will wait for, and returns that point or a later one. Once
  /// there are graphs, this saves recording an event.
  [[nodiscard]] EventRef after_unawaited(CallQueue queue, const StreamState& stream, GpuPools& pools);

  /// Whether everything that was launched in the queues has ended.
  [[nodiscard]] bool is_clear(std::span<const CallQueue> queues) const;
  [[nodiscard]] bool orders_graphs() const { return orders_graphs_; }
  /// Whether a graph holds a launch of the queue, and so may add to it at any time.
  [[nodiscard]] bool is_replayed(CallQueue queue) const;
  /// Waits for what was launched in the queue so far.
  void await(CallQueue queue) const;
  /// Waits for everything launched so far. It allocates nothing.
  void await_all() const;
  /// Whether everything that the process's ranks have launched so far ends in time. It needs no current context.
  [[nodiscard]] static bool all_launches_end(const Deadline& deadline);

 private:
  struct Tail {
    EventRef last;
    /// A graph is replayed out of the library's sight, so it waits for this event and records it by itself. Once there
    /// is one, eager launches do the same.
    EventRef between_graphs;

    [[nodiscard]] EventRef end() const { return between_graphs != nullptr ? between_graphs : last; }
  };
  struct CapturedTail {
    EventRef last;
    device::GraphNode closing_node = nullptr;
  };
  using Capture = std::map<CallQueue, CapturedTail>;

  [[nodiscard]] Capture& capture_of(const StreamState& stream);
  [[nodiscard]] EventRef start_ordering_graphs(const EventRef& last) const;
  static void close_graph(const StreamState& stream, const Event& event, CapturedTail& tail, const Event& end);
  /// Calls `visit` with the end of each queue, outside the lock, until it returns false.
  template <typename Visit>
  bool for_each_end(Visit visit) const;

  std::shared_ptr<device::Gpu> gpu_;
  bool orders_graphs_;
  mutable std::mutex mutex_;
  std::map<CallQueue, Tail> tails_;
  std::map<std::uint64_t, Capture> captures_;  ///< By id. Several may be open at once.
};

}  // namespace tutti::exec
