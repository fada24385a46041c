#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/deadline.hpp"
#include "exec/gpu_pools.hpp"
#include "exec/task.hpp"

namespace tutti::exec {

/// Keeps a rank's launches from sharing a link, whatever streams they are on: collectives run one after another, and so
/// do transfers with one peer in one direction. Thread-safe; the GPU's context must be current.
class StreamOrder {
 public:
  /// `spare` is a stream of the library's that nothing else uses.
  StreamOrder(std::shared_ptr<device::Gpu> gpu, device::Stream spare, bool orders_graphs);
  ~StreamOrder();
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;

  void before(const Task& task, const StreamState& stream);
  /// `marker` is the point after the task.
  void after(const Task& task, const StreamState& stream, const MarkerRef& marker);
  /// Makes await_all() cover a transfer that ran as a plain copy.
  void note_copy(const Transfer& transfer, const StreamState& stream, const MarkerRef& marker);
  /// Whether the transfers that `task` would have to wait for have ended.
  [[nodiscard]] bool is_clear(const Task& task) const;
  /// Waits for everything launched so far.
  void await_all() const;
  /// Whether everything that the process's ranks have launched so far ends in time. It needs no current context.
  [[nodiscard]] static bool all_launches_end(const Deadline& deadline);

 private:
  struct Capture;
  [[nodiscard]] Capture& capture_of(const StreamState& stream);
  void close_graph(const StreamState& stream);
  [[nodiscard]] std::vector<MarkerRef> last_markers() const;

  std::shared_ptr<device::Gpu> gpu_;
  device::Stream spare_;
  bool orders_graphs_;
  mutable std::mutex mutex_;
  MarkerRef last_collective_;
  std::unordered_map<std::uint64_t, MarkerRef> last_transfers_;

  // A graph is replayed out of the library's sight, so it waits for this event and records it by itself.
  std::shared_ptr<Marker> between_graphs_;
  struct Capture {
    MarkerRef last_collective;
    std::unordered_map<std::uint64_t, MarkerRef> last_transfers;
    device::GraphNode closing_node = nullptr;
    std::vector<device::GraphNode> closed;  ///< The nodes that it follows.
  };
  std::map<std::uint64_t, Capture> captures_;  ///< By id. Several may be open at once.
};

}  // namespace tutti::exec
