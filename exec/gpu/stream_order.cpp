#include "exec/gpu/stream_order.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/process.hpp"
#include "exec/gpu/side_streams.hpp"
#include "exec/progress/backoff.hpp"

namespace tutti::exec {

StreamOrder::StreamOrder(std::shared_ptr<device::Gpu> gpu, bool orders_graphs)
    : gpu_{std::move(gpu)}, orders_graphs_{orders_graphs} {
  auto& [mutex, all] = process_wide<ProcessList<const StreamOrder>>();
  const std::lock_guard lock{mutex};
  all.insert(this);
}

StreamOrder::~StreamOrder() {
  auto& [mutex, all] = process_wide<ProcessList<const StreamOrder>>();
  const std::lock_guard lock{mutex};
  all.erase(this);
}

/// Nothing tells when a capture ends, so the latest ones are remembered. Ids only rise.
StreamOrder::Capture& StreamOrder::capture_of(const StreamState& stream) {
  constexpr std::size_t kMostOpenCaptures = 64;
  if (captures_.size() == kMostOpenCaptures && !captures_.contains(stream.capture)) captures_.erase(captures_.begin());
  return captures_[stream.capture];
}

EventRef StreamOrder::start_ordering_graphs(const EventRef& last) const {
  const device::RelaxedCapture relaxed;
  auto event = std::make_shared<Event>(gpu_);
  const OwnStream stream;
  if (last != nullptr) last->precede(stream.state());
  event->record(stream.state());
  return event;
}

void StreamOrder::before(std::span<const CallQueue> queues, const StreamState& stream) {
  const std::lock_guard lock{mutex_};
  const bool captured = stream.capture != 0;
  for (const CallQueue queue : queues) {
    Tail& tail = tails_[queue];
    const EventRef& last = captured ? capture_of(stream)[queue].last : tail.last;
    if (last != nullptr && (captured || tail.between_graphs == nullptr)) last->precede(stream);
    if (captured && orders_graphs_ && tail.between_graphs == nullptr)
      tail.between_graphs = start_ordering_graphs(tail.last);
    if (tail.between_graphs != nullptr && (!captured || last == nullptr)) {
      device::check(device::driver().stream_wait_event(stream.stream, tail.between_graphs->handle(),
                                                       captured ? device::kEventWaitExternal : 0),
                    "order the call after earlier graphs");
    }
  }
}

void StreamOrder::after(std::span<const CallQueue> queues, const StreamState& stream, const EventRef& event) {
  const std::lock_guard lock{mutex_};
  for (const CallQueue queue : queues) {
    Tail& tail = tails_[queue];
    if (stream.capture == 0) {
      tail.last = event;
      // Other threads may be waiting for this Event, so it is recorded again through its handle alone.
      if (tail.between_graphs != nullptr)
        device::check(device::driver().event_record(tail.between_graphs->handle(), stream.stream),
                      "order later graphs after the call");
    } else {
      CapturedTail& captured = capture_of(stream)[queue];
      if (tail.between_graphs != nullptr) close_graph(stream, *tail.between_graphs, captured, *event);
      captured.last = event;
    }
  }
}

EventRef StreamOrder::after_unawaited(CallQueue queue, const StreamState& stream, GpuPools& pools) {
  const std::lock_guard lock{mutex_};
  Tail& tail = tails_[queue];
  return tail.last = pools.record(stream, tail.between_graphs);
}

/// One node closes a queue in the graph, and moves behind each new call. A node for each would fork the graph, and the
/// driver replays only a straight line quickly. Edges can be removed during a capture, though nodes cannot.
void StreamOrder::close_graph(const StreamState& stream, const Event& event, CapturedTail& tail, const Event& end) {
  constexpr const char* kPurpose =
      "order later calls after the graph (TUTTI_GRAPH_ORDER=off leaves that to the caller)";
  const device::Driver& driver = device::driver();
  device::GraphNode& closing = tail.closing_node;
  if (closing == nullptr) {
    device::check(
        driver.graph_add_event_record(&closing, stream.graph, end.nodes().data(), end.nodes().size(), event.handle()),
        kPurpose);
    return;
  }
  // A graph that allocates memory refuses to lose an edge; there the old ones stay.
  for (const device::GraphNode& old : tail.last->nodes())
    static_cast<void>(driver.graph_remove_edges(stream.graph, &old, &closing, nullptr, 1));
  for (const device::GraphNode& node : end.nodes())
    device::check(driver.graph_add_edges(stream.graph, &node, &closing, nullptr, 1), kPurpose);
}

bool StreamOrder::is_clear(std::span<const CallQueue> queues) const {
  const std::lock_guard lock{mutex_};
  return std::ranges::all_of(queues, [&](CallQueue queue) {
    const auto found = tails_.find(queue);
    const EventRef end = found != tails_.end() ? found->second.end() : nullptr;
    return end == nullptr || end->reached();
  });
}

bool StreamOrder::is_replayed(CallQueue queue) const {
  const std::lock_guard lock{mutex_};
  const auto found = tails_.find(queue);
  return found != tails_.end() && found->second.between_graphs != nullptr;
}

template <typename Visit>
bool StreamOrder::for_each_end(Visit visit) const {
  std::unique_lock lock{mutex_};
  for (const auto& entry : tails_) {  // Entries never go, so the iterator outlasts the lock.
    const EventRef end = entry.second.end();
    lock.unlock();
    if (end != nullptr && !visit(*end)) return false;
    lock.lock();
  }
  return true;
}

void StreamOrder::await(CallQueue queue) const {
  std::unique_lock lock{mutex_};
  const auto found = tails_.find(queue);
  const EventRef end = found != tails_.end() ? found->second.end() : nullptr;
  lock.unlock();
  if (end != nullptr) end->await();
}

void StreamOrder::await_all() const {
  for_each_end([](const Event& end) {
    end.await();
    return true;
  });
}

bool StreamOrder::all_launches_end(const Deadline& deadline) {
  const auto ends_in_time = [&](const Event& end) {
    for (Backoff backoff{true}; !end.reached(); backoff.pause()) {
      if (deadline.passed()) return false;
    }
    return true;
  };
  auto& [mutex, all] = process_wide<ProcessList<const StreamOrder>>();
  const std::lock_guard lock{mutex};
  return std::ranges::all_of(all, [&](const StreamOrder* order) {
    try {
      const device::ContextScope scope{order->gpu_->context()};
      return order->for_each_end(ends_in_time);
    } catch (const Error&) {
      return true;  // A broken context runs nothing any more.
    }
  });
}

}  // namespace tutti::exec
