#include "exec/gpu_pools.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.hpp"

namespace tutti::exec {

using device::check;
using device::driver;

namespace {

/// The nodes that a capturing stream's next one will depend on.
std::vector<device::GraphNode> frontier_of(const StreamState& stream) {
  int status = 0;
  const device::GraphNode* first = nullptr;
  std::size_t count = 0;
  check(driver().stream_get_capture_info(stream.stream, &status, nullptr, nullptr, &first, &count),
        "examine the capture");
  return {first, first + count};
}

/// Whether all of `wanted` are among `nodes` or their ancestors. The search is by breadth, since they are mostly near.
bool descend_from(std::vector<device::GraphNode> nodes, std::span<const device::GraphNode> wanted) {
  std::set<device::GraphNode> seen{nodes.begin(), nodes.end()};
  const auto is_seen = [&](device::GraphNode node) { return seen.contains(node); };
  for (std::size_t next = 0; !std::ranges::all_of(wanted, is_seen); ++next) {
    if (next == nodes.size()) return false;
    std::size_t count = 0;
    check(driver().node_get_dependencies(nodes[next], nullptr, nullptr, &count), "examine the capture");
    if (count == 0) continue;
    std::vector<device::GraphNode> parents(count);
    std::vector<device::EdgeData> edges(count);
    check(driver().node_get_dependencies(nodes[next], parents.data(), edges.data(), &count), "examine the capture");
    std::ranges::copy_if(parents, std::back_inserter(nodes),
                         [&](device::GraphNode parent) { return seen.insert(parent).second; });
  }
  return true;
}

}  // namespace

StreamState StreamState::of(device::Stream stream) {
  constexpr int kActive = 1;
  int status = 0;
  StreamState state{stream};
  check(driver().stream_get_capture_info(stream, &status, &state.capture, &state.graph, nullptr, nullptr),
        "use the call's stream");
  if (status > kActive) fail(TUTTI_ERROR_INVALID_ARGUMENT, "the stream's capture has failed; end it and start another");
  if (status == kActive) return state;
  std::uint64_t id = 0;
  check(driver().stream_get_id(stream, &id), "use the call's stream");
  return {.stream = stream, .id = id + 1};
}

Marker::Marker(std::shared_ptr<device::Gpu> gpu) : gpu_{std::move(gpu)} {
  constexpr unsigned kNoTiming = 2;
  check(driver().event_create(&event_, kNoTiming), "create an event");
}

Marker::~Marker() { driver().event_destroy(event_); }

void Marker::record(const StreamState& stream) {
  check(driver().event_record(event_, stream.stream),
        "record an event on the call's stream, which must belong to the rank's GPU");
  recorded_on_ = stream;
  nodes_ = stream.capture != 0 ? frontier_of(stream) : std::vector<device::GraphNode>{};
}

// An equal handle proves nothing: a new stream may get a destroyed one's, even within a capture.
bool Marker::precedes(const StreamState& stream) const {
  if (stream.capture != recorded_on_.capture) return false;
  if (stream.capture == 0) return stream.id != 0 && stream.id == recorded_on_.id;
  return stream.stream == recorded_on_.stream && descend_from(frontier_of(stream), nodes_);
}

// A needless wait would give a graph a further edge, and the driver replays only a straight line quickly.
void Marker::precede(const StreamState& stream) const {
  if (stream.capture != recorded_on_.capture || precedes(stream)) return;
  check(driver().stream_wait_event(stream.stream, event_, 0), "order the call's stream");
}

bool Marker::reached() const {
  if (recorded_on_.capture != 0) return true;
  const device::RelaxedCapture relaxed;
  const device::Result result = driver().event_query(event_);
  if (result != device::kNotReady) check(result, "run the call on the GPU");
  return result == device::kSuccess;
}

void Marker::await() const {
  if (recorded_on_.capture != 0) return;
  const device::RelaxedCapture relaxed;
  check(driver().event_synchronize(event_), "run the call on the GPU");
}

GpuPools::~GpuPools() {
  held_.clear();
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  markers_.clear();
  for (void* slab : slabs_) {
    if (slab != nullptr) driver().mem_free_host(slab);
  }
}

MarkerRef GpuPools::mark(const StreamState& stream) {
  const std::lock_guard lock{marker_mutex_};
  // Markers fall free in about the order they were taken.
  for (std::size_t tried = 0; tried < markers_.size(); ++tried) {
    next_marker_ = (next_marker_ + 1) % markers_.size();
    if (markers_[next_marker_].use_count() != 1) continue;
    std::shared_ptr<Marker> marker = markers_[next_marker_];  // Copying it orders this after its last holder's reads.
    marker->record(stream);
    return marker;
  }
  markers_.push_back(std::make_shared<Marker>(gpu_));
  markers_.back()->record(stream);
  return markers_.back();
}

Parcel GpuPools::parcel(std::size_t bytes) {
  constexpr std::size_t kSmallest = 8 * 1024;
  constexpr std::size_t kSlab = 256 * 1024;
  constexpr unsigned kPortableAndMapped = 3;
  release_passed();
  const std::size_t size = std::bit_ceil(std::max(bytes, kSmallest));
  std::unique_lock lock{parcel_mutex_};
  std::vector<std::byte*>& free = free_parcels_[size];
  if (free.empty()) {
    const std::size_t slab_bytes = std::max(size, kSlab);
    const device::RelaxedCapture relaxed;
    // There is room for every parcel to come back, which happens in a destructor.
    free.reserve(free.capacity() + (slab_bytes / size));
    void*& slab = slabs_.emplace_back();
    check(driver().mem_host_alloc(&slab, slab_bytes, kPortableAndMapped), "allocate pinned memory to stage a call");
    pinned_bytes_ += slab_bytes;
    for (std::size_t offset = 0; offset < slab_bytes; offset += size)
      free.push_back(static_cast<std::byte*>(slab) + offset);
  }
  std::byte* memory = free.back();
  free.pop_back();
  lock.unlock();  // If the handle cannot be made, the memory comes back at once.
  return {memory, [this, &free](std::byte* returned) {
            const std::lock_guard returning{parcel_mutex_};
            free.push_back(returned);
          }};
}

void GpuPools::hold_until(MarkerRef marker, std::shared_ptr<const void> thing) {
  const std::lock_guard lock{held_mutex_};
  held_.emplace_back(std::move(marker), std::move(thing));
}

void GpuPools::release_passed() {
  const std::lock_guard lock{held_mutex_};
  // Streams mostly finish in order, so give up after a few that have not.
  int waiting = 0;
  std::erase_if(held_, [&](const auto& entry) {
    const bool passed = waiting < 4 && entry.first->reached();
    waiting += passed ? 0 : 1;
    return passed;
  });
}

}  // namespace tutti::exec
