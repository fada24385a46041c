#include "exec/gpu/pools.hpp"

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

Event::Event(std::shared_ptr<device::Gpu> gpu) : gpu_{std::move(gpu)} {
  check(driver().event_create(&event_, device::kEventNoTiming), "create an event");
}

Event::~Event() { driver().event_destroy(event_); }

void Event::record(const StreamState& stream, std::shared_ptr<const Event> shared) {
  shared_ = std::move(shared);
  check(driver().event_record(handle(), stream.stream),
        "record an event on the call's stream, which must belong to the rank's GPU");
  recorded_on_ = stream;
  nodes_ = stream.capture != 0 ? frontier_of(stream) : std::vector<device::GraphNode>{};
}

// An equal handle proves nothing: a new stream may get a destroyed one's, even within a capture.
bool Event::precedes(const StreamState& stream) const {
  if (stream.capture != recorded_on_.capture) return false;
  if (stream.capture == 0) return stream.id != 0 && stream.id == recorded_on_.id;
  return stream.stream == recorded_on_.stream && descend_from(frontier_of(stream), nodes_);
}

// A needless wait would give a graph a further edge, and the driver replays only a straight line quickly.
void Event::precede(const StreamState& stream) const {
  if (stream.capture != recorded_on_.capture || precedes(stream)) return;
  check(driver().stream_wait_event(stream.stream, handle(), 0), "order the call's stream");
}

bool Event::reached() const {
  if (recorded_on_.capture != 0) return true;
  const device::RelaxedCapture relaxed;
  const device::Result result = driver().event_query(handle());
  if (result != device::kNotReady) check(result, "run the call on the GPU");
  return result == device::kSuccess;
}

void Event::await() const {
  if (recorded_on_.capture != 0) return;
  const device::RelaxedCapture relaxed;
  check(driver().event_synchronize(handle()), "run the call on the GPU");
}

GpuPools::~GpuPools() {
  held_.clear();
  const device::ContextScope scope{gpu_->context()};
  const device::RelaxedCapture relaxed;
  events_.clear();
  for (void* slab : slabs_) {
    if (slab != nullptr) driver().mem_free_host(slab);
  }
}

EventRef GpuPools::record(const StreamState& stream, const EventRef& shared) {
  const std::lock_guard lock{event_mutex_};
  // Events fall free in about the order they were taken.
  for (std::size_t tried = 0; tried < events_.size(); ++tried) {
    next_event_ = (next_event_ + 1) % events_.size();
    if (events_[next_event_].use_count() != 1) continue;
    std::shared_ptr<Event> event = events_[next_event_];  // Copying it orders this after its last holder's reads.
    event->record(stream, shared);
    return event;
  }
  events_.push_back(std::make_shared<Event>(gpu_));
  events_.back()->record(stream, shared);
  return events_.back();
}

PinnedBuffer GpuPools::pinned(std::size_t bytes) {
  constexpr std::size_t kSmallest = 8 * 1024;
  constexpr std::size_t kSlab = 256 * 1024;
  release_passed();
  const std::size_t size = std::bit_ceil(std::max(bytes, kSmallest));
  std::unique_lock lock{pinned_mutex_};
  std::vector<std::byte*>& free = free_buffers_[size];
  if (free.empty()) {
    const std::size_t slab_bytes = std::max(size, kSlab);
    const device::RelaxedCapture relaxed;
    // There is room for every buffer to come back, which happens in a destructor.
    free.reserve(free.capacity() + (slab_bytes / size));
    void*& slab = slabs_.emplace_back();
    check(driver().mem_host_alloc(&slab, slab_bytes, device::kAllocPortableAndMapped),
          "allocate pinned memory to stage a call");
    pinned_bytes_ += slab_bytes;
    for (std::size_t offset = 0; offset < slab_bytes; offset += size)
      free.push_back(static_cast<std::byte*>(slab) + offset);
  }
  std::byte* memory = free.back();
  free.pop_back();
  lock.unlock();  // If the handle cannot be made, the memory comes back at once.
  return {memory, [this, &free](std::byte* returned) {
            const std::lock_guard returning{pinned_mutex_};
            free.push_back(returned);
          }};
}

void GpuPools::hold_until(EventRef event, std::shared_ptr<const void> thing) {
  const std::lock_guard lock{held_mutex_};
  held_.emplace_back(std::move(event), std::move(thing));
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
