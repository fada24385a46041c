#include "exec/stream_order.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "exec/backoff.hpp"

namespace tutti::exec {
namespace {

std::span<const kit::Port> ports_of(const Task& task) {
  const Program& program = *task.program;
  const auto* end = reinterpret_cast<const kit::Port*>(program.words.data() + program.words.size());
  return {end - program.port_count, program.port_count};
}

struct Orders {
  std::mutex mutex;
  std::vector<const StreamOrder*> all;
};

Orders& orders() {
  static auto* const instance = new Orders;  // A communicator may outlive static destructors.
  return *instance;
}

}  // namespace

StreamOrder::StreamOrder(std::shared_ptr<device::Gpu> gpu, device::Stream spare, bool orders_graphs)
    : gpu_{std::move(gpu)}, spare_{spare}, orders_graphs_{orders_graphs} {
  const std::lock_guard lock{orders().mutex};
  orders().all.push_back(this);
}

StreamOrder::~StreamOrder() {
  const std::lock_guard lock{orders().mutex};
  std::erase(orders().all, this);
}

/// Nothing tells when a capture ends, so the latest ones are remembered. Ids only rise.
StreamOrder::Capture& StreamOrder::capture_of(const StreamState& stream) {
  constexpr std::size_t kMostOpenCaptures = 64;
  if (captures_.size() == kMostOpenCaptures && !captures_.contains(stream.capture)) captures_.erase(captures_.begin());
  return captures_[stream.capture];
}

void StreamOrder::before(const Task& task, const StreamState& stream) {
  const std::lock_guard lock{mutex_};
  const bool captured = stream.capture != 0;
  if (task.is_transfer()) {
    const auto& last = captured ? capture_of(stream).last_transfers : last_transfers_;
    for (const kit::Port& port : ports_of(task)) {
      if (const auto found = last.find(port.states); found != last.end()) found->second->precede(stream);
    }
    return;
  }
  const MarkerRef& last = captured ? capture_of(stream).last_collective : last_collective_;
  if (last != nullptr) last->precede(stream);
  if (!orders_graphs_) return;
  if (captured && between_graphs_ == nullptr) {
    const device::RelaxedCapture relaxed;
    between_graphs_ = std::make_shared<Marker>(gpu_);
    if (last_collective_ != nullptr) last_collective_->precede({spare_});
    between_graphs_->record({spare_});
  }
  if (between_graphs_ != nullptr && (!captured || last == nullptr)) {
    constexpr unsigned kExternal = 1;
    device::check(device::driver().stream_wait_event(stream.stream, between_graphs_->event(), captured ? kExternal : 0),
                  "order the call after earlier graphs");
  }
}

void StreamOrder::after(const Task& task, const StreamState& stream, const MarkerRef& marker) {
  const std::lock_guard lock{mutex_};
  const bool captured = stream.capture != 0;
  if (task.is_transfer()) {
    for (const kit::Port& port : ports_of(task))
      (captured ? capture_of(stream).last_transfers : last_transfers_)[port.states] = marker;
    return;
  }
  (captured ? capture_of(stream).last_collective : last_collective_) = marker;
  if (between_graphs_ == nullptr) return;
  captured ? close_graph(stream) : between_graphs_->record(stream);
}

/// One node closes the graph, and moves behind each new call. A node for each would fork the graph, and the driver
/// replays only a straight line quickly. Edges can be removed during a capture, though nodes cannot.
void StreamOrder::close_graph(const StreamState& stream) {
  constexpr const char* kPurpose =
      "order later calls after the graph (TUTTI_GRAPH_ORDER=off leaves that to the caller)";
  const device::Driver& driver = device::driver();
  int status = 0;
  const device::GraphNode* first_leaf = nullptr;
  std::size_t leaf_count = 0;
  device::check(driver.stream_get_capture_info(stream.stream, &status, nullptr, nullptr, &first_leaf, &leaf_count),
                "examine the capture");
  std::vector<device::GraphNode> leaves{first_leaf, first_leaf + leaf_count};
  Capture& capture = capture_of(stream);
  device::GraphNode& closing = capture.closing_node;
  if (closing == nullptr) {
    device::check(
        driver.graph_add_event_record(&closing, stream.graph, leaves.data(), leaf_count, between_graphs_->event()),
        kPurpose);
  } else {
    // A graph that allocates memory refuses to lose an edge; there the old ones stay.
    for (const device::GraphNode& old : capture.closed)
      static_cast<void>(driver.graph_remove_edges(stream.graph, &old, &closing, nullptr, 1));
    for (const device::GraphNode& leaf : leaves)
      device::check(driver.graph_add_edges(stream.graph, &leaf, &closing, nullptr, 1), kPurpose);
  }
  capture.closed = std::move(leaves);
}

void StreamOrder::note_copy(const Transfer& transfer, const StreamState& stream, const MarkerRef& marker) {
  const std::lock_guard lock{mutex_};
  // Ports are known by the address of their counters, which no such small number is.
  if (stream.capture == 0)
    last_transfers_[(static_cast<std::uint64_t>(transfer.peer) * 2) + (transfer.sends ? 1 : 0)] = marker;
}

bool StreamOrder::is_clear(const Task& task) const {
  const std::lock_guard lock{mutex_};
  const auto ports = ports_of(task);
  return std::all_of(ports.begin(), ports.end(), [&](const kit::Port& port) {
    const auto found = last_transfers_.find(port.states);
    return found == last_transfers_.end() || found->second->reached();
  });
}

std::vector<MarkerRef> StreamOrder::last_markers() const {
  const std::lock_guard lock{mutex_};
  std::vector<MarkerRef> markers;
  if (last_collective_ != nullptr) markers.push_back(last_collective_);
  for (const auto& entry : last_transfers_) markers.push_back(entry.second);
  if (between_graphs_ != nullptr) markers.push_back(between_graphs_);
  return markers;
}

void StreamOrder::await_all() const {
  for (const MarkerRef& marker : last_markers()) marker->await();
}

bool StreamOrder::all_launches_end(const Deadline& deadline) {
  const std::lock_guard lock{orders().mutex};
  for (const StreamOrder* order : orders().all) {
    try {
      const device::ContextScope scope{order->gpu_->context()};
      for (const MarkerRef& marker : order->last_markers()) {
        for (Backoff backoff{true}; !marker->reached(); backoff.pause()) {
          if (deadline.passed()) return false;
        }
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a broken context runs nothing any more.
    }
  }
  return true;
}

}  // namespace tutti::exec
