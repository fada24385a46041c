#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "device/gpu.hpp"

namespace tutti::exec {

using device::StreamState;

/// A CUDA event that remembers the stream and capture in which it was recorded.
class Event {
 public:
  explicit Event(std::shared_ptr<device::Gpu> gpu);
  Event(Event&&) = delete;
  ~Event();

  /// With `shared`, it records that event's handle in place of its own, and so moves on with each later record of it.
  void record(const StreamState& stream, std::shared_ptr<const Event> shared = nullptr);
  /// Whether later work on `stream` is known to come after this point already.
  [[nodiscard]] bool precedes(const StreamState& stream) const;
  /// Makes later work on `stream` wait for this point. Nothing orders a capture against work outside it.
  void precede(const StreamState& stream) const;
  /// A point in a graph counts as reached.
  [[nodiscard]] bool reached() const;
  void await() const;
  [[nodiscard]] device::Event handle() const { return shared_ != nullptr ? shared_->event_ : event_; }
  /// Of a point in a graph: the nodes just before it.
  [[nodiscard]] std::span<const device::GraphNode> nodes() const { return nodes_; }

 private:
  std::shared_ptr<device::Gpu> gpu_;
  device::Event event_ = nullptr;
  std::shared_ptr<const Event> shared_;
  StreamState recorded_on_;
  std::vector<device::GraphNode> nodes_;
};

using EventRef = std::shared_ptr<const Event>;
/// Pinned memory, which goes back to its pool with its last holder.
using PinnedBuffer = std::shared_ptr<std::byte>;

/// Events and pinned memory that calls use again and again, since freeing them could wait for a spinning kernel. It
/// must outlive its buffers. Thread-safe; the GPU's context must be current.
class GpuPools {
 public:
  explicit GpuPools(std::shared_ptr<device::Gpu> gpu) : gpu_{std::move(gpu)} {}
  ~GpuPools();

  /// An event at the present end of the stream. See Event::record() for `shared`.
  [[nodiscard]] EventRef record(const StreamState& stream, const EventRef& shared = nullptr);
  [[nodiscard]] PinnedBuffer pinned(std::size_t bytes);
  /// Holds `thing` until the stream has passed `event`.
  void hold_until(EventRef event, std::shared_ptr<const void> thing);
  [[nodiscard]] std::uint64_t pinned_bytes() const { return pinned_bytes_.load(std::memory_order_relaxed); }

 private:
  void release_passed();

  std::shared_ptr<device::Gpu> gpu_;
  std::mutex event_mutex_;
  std::vector<std::shared_ptr<Event>> events_;
  std::size_t next_event_ = 0;
  std::mutex pinned_mutex_;
  std::vector<void*> slabs_;
  std::map<std::size_t, std::vector<std::byte*>> free_buffers_;
  std::atomic<std::uint64_t> pinned_bytes_ = 0;
  std::mutex held_mutex_;
  std::vector<std::pair<EventRef, std::shared_ptr<const void>>> held_;
};

}  // namespace tutti::exec
