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

/// A stream, and the capture that it was in when asked.
struct StreamState {
  device::Stream stream = nullptr;
  std::uint64_t capture = 0;  ///< 0 if it is not capturing.
  device::Graph graph = nullptr;
  /// Unlike the handle, no other stream ever gets it. 0 if unknown: asking a capturing stream would spoil its capture.
  std::uint64_t id = 0;

  /// The stream's context must be current.
  [[nodiscard]] static StreamState of(device::Stream stream);
};

/// A point in a stream.
class Marker {
 public:
  explicit Marker(std::shared_ptr<device::Gpu> gpu);
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;
  ~Marker();

  void record(const StreamState& stream);
  /// Whether later work on `stream` is known to come after this point already.
  [[nodiscard]] bool precedes(const StreamState& stream) const;
  /// Makes later work on `stream` wait for this point. Nothing orders a capture against work outside it.
  void precede(const StreamState& stream) const;
  /// A point in a graph counts as reached.
  [[nodiscard]] bool reached() const;
  void await() const;
  [[nodiscard]] device::Event event() const { return event_; }
  /// Of a point in a graph: the nodes just before it.
  [[nodiscard]] std::span<const device::GraphNode> nodes() const { return nodes_; }

 private:
  std::shared_ptr<device::Gpu> gpu_;
  device::Event event_ = nullptr;
  StreamState recorded_on_;
  std::vector<device::GraphNode> nodes_;
};

using MarkerRef = std::shared_ptr<const Marker>;
/// Pinned memory, which goes back to its pool with its last holder.
using Parcel = std::shared_ptr<std::byte>;

/// Events and pinned memory that calls use again and again, since freeing them could wait for a spinning kernel. It
/// must outlive its parcels. Thread-safe; the GPU's context must be current.
class GpuPools {
 public:
  explicit GpuPools(std::shared_ptr<device::Gpu> gpu) : gpu_{std::move(gpu)} {}
  GpuPools(const GpuPools&) = delete;
  GpuPools& operator=(const GpuPools&) = delete;
  ~GpuPools();

  [[nodiscard]] MarkerRef mark(const StreamState& stream);
  [[nodiscard]] Parcel parcel(std::size_t bytes);
  /// Holds `thing` until the stream has passed `marker`.
  void hold_until(MarkerRef marker, std::shared_ptr<const void> thing);
  [[nodiscard]] std::uint64_t pinned_bytes() const { return pinned_bytes_.load(std::memory_order_relaxed); }

 private:
  void release_passed();

  std::shared_ptr<device::Gpu> gpu_;
  std::mutex marker_mutex_;
  std::vector<std::shared_ptr<Marker>> markers_;
  std::size_t next_marker_ = 0;
  std::mutex parcel_mutex_;
  std::vector<void*> slabs_;
  std::map<std::size_t, std::vector<std::byte*>> free_parcels_;
  std::atomic<std::uint64_t> pinned_bytes_ = 0;
  std::mutex held_mutex_;
  std::vector<std::pair<MarkerRef, std::shared_ptr<const void>>> held_;
};

}  // namespace tutti::exec
