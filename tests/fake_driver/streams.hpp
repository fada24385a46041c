#pragma once

#include <list>
#include <map>
#include <set>
#include <thread>

#include "tests/fake_driver/queue.hpp"

/// What streams, events and graphs know of each other. Timeline::mutex guards all of it.
namespace tutti::fake {

struct Capture;
struct EventState;

struct Node {
  Task task;
  std::shared_ptr<EventState> records;
  std::shared_ptr<EventState> awaits;
  std::vector<const Node*> after;
  const void* branch = nullptr;  ///< Nodes of different branches run side by side.
};

struct GraphState {
  std::list<Node> nodes;  ///< Each comes after those that it depends on.
  std::vector<std::shared_ptr<void>> user_objects;
};

struct StreamState {
  int ordinal = 0;
  bool blocking = true;
  std::uint64_t id = 0;
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  std::shared_ptr<Capture> capture;
  std::vector<const Node*> frontier;
};

struct EventState {
  Mark mark;
  std::weak_ptr<Capture> capture;  ///< If it was last recorded in one.
  std::vector<const Node*> frontier;
};

struct Capture {
  std::uint64_t id;
  int mode;
  std::thread::id thread;
  StreamState* origin;
  GraphState* graph;
  bool spoilt = false;
};

struct Timeline {
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<StreamState>> streams;
  std::map<int, StreamState*> legacy_streams;
  std::map<std::pair<std::thread::id, int>, StreamState*> thread_streams;
  std::map<const void*, std::shared_ptr<EventState>> events;
  std::set<std::shared_ptr<Capture>> captures;
  /// As in the driver, a new stream gets the handle of the last one that was destroyed.
  std::vector<std::shared_ptr<StreamState>> destroyed_streams;
  std::uint64_t stream_count = 0;
  std::uint64_t capture_count = 0;

  /// Null for a bad handle, and for a default stream on a thread with no context.
  [[nodiscard]] StreamState* find(Stream stream);
  [[nodiscard]] std::shared_ptr<EventState> find(Event event);
  [[nodiscard]] StreamState* create(int ordinal, bool blocking);
  /// The stream's queue, after the waits that the legacy stream implies.
  [[nodiscard]] Queue& in_order(StreamState& stream);
};

/// Adds a node after a capturing stream's frontier.
[[nodiscard]] Result capture_node(StreamState& stream, Node node);

}  // namespace tutti::fake
