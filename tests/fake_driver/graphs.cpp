// Stream capture, with the driver's rules, and replay.
#include <algorithm>

#include "tests/fake_driver/streams.hpp"

namespace tutti::fake {
namespace {

constexpr int kGlobalMode = 0;
constexpr int kRelaxedMode = 2;
thread_local int thread_capture_mode = kGlobalMode;

struct UserObjectState {
  std::shared_ptr<void> life;
  unsigned references;
};

struct Executable {
  std::vector<std::pair<const Node*, Node>> nodes;  // With the address by which later ones name it.
  std::vector<std::shared_ptr<void>> user_objects;
  std::map<const void*, std::shared_ptr<Queue>> branches;
  Mark last_launch;
};

GraphState& graph_state(Graph graph) { return *reinterpret_cast<GraphState*>(graph); }

std::set<const Node*> ancestors_of(std::vector<const Node*> nodes) {
  std::set<const Node*> seen;
  while (!nodes.empty()) {
    const Node* node = nodes.back();
    nodes.pop_back();
    if (seen.insert(node).second) nodes.insert(nodes.end(), node->after.begin(), node->after.end());
  }
  return seen;
}

}  // namespace

Result check_unsafe_call() {
  const std::lock_guard lock{the<Timeline>().mutex};
  for (const auto& capture : the<Timeline>().captures) {
    const bool own = capture->thread == std::this_thread::get_id();
    if (own ? capture->mode != kRelaxedMode && thread_capture_mode != kRelaxedMode
            : capture->mode == kGlobalMode && thread_capture_mode == kGlobalMode) {
      capture->spoilt = true;
      return kCaptureUnsupported;
    }
  }
  return current_ordinal() < 0 ? kInvalidContext : kSuccess;
}

void spoil_captures() {
  const std::lock_guard lock{the<Timeline>().mutex};
  for (const auto& capture : the<Timeline>().captures) {
    if (capture->origin->ordinal == current_ordinal()) capture->spoilt = true;
  }
}

Result capture_node(StreamState& stream, Node node) {
  if (stream.capture->spoilt) return kCaptureInvalidated;
  node.after = stream.frontier;
  node.branch = device::pointer_to(stream.id + 1);
  stream.frontier = {&stream.capture->graph->nodes.emplace_back(std::move(node))};
  return kSuccess;
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thread_capture_mode);
  return kSuccess;
}

Result cuStreamBeginCapture_v2(Stream stream, int mode) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  StreamState* state = timeline.find(stream);
  if (state == nullptr) return kInvalidHandle;
  if (state == timeline.legacy_streams[state->ordinal]) return kCaptureUnsupported;
  if (state->capture != nullptr) return kIllegalState;
  state->capture = std::make_shared<Capture>(
      Capture{++timeline.capture_count, mode, std::this_thread::get_id(), state, new GraphState});
  timeline.captures.insert(state->capture);
  return kSuccess;
}

Result cuStreamEndCapture(Stream stream, Graph* graph) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  StreamState* state = timeline.find(stream);
  if (state == nullptr || state->capture == nullptr) return kIllegalState;
  const std::shared_ptr<Capture> capture = state->capture;
  if (capture->origin != state) return kCaptureUnmatched;
  Result result = capture->spoilt ? kCaptureInvalidated : kSuccess;
  const std::set<const Node*> joined = ancestors_of(state->frontier);
  for (const auto& [handle, member] : timeline.streams) {
    if (member->capture != capture) continue;
    for (const Node* node : member->frontier) {
      if (result == kSuccess && !joined.contains(node)) result = kCaptureUnjoined;
    }
    member->capture = nullptr;
    member->frontier.clear();
  }
  timeline.captures.erase(capture);
  *graph = result == kSuccess ? reinterpret_cast<Graph>(capture->graph) : nullptr;
  if (result != kSuccess) delete capture->graph;
  return result;
}

Result cuStreamGetCaptureInfo_v2(Stream stream, int* status, std::uint64_t* id, Graph* graph,
                                 const GraphNode** frontier, std::size_t* frontier_size) {
  const std::lock_guard lock{the<Timeline>().mutex};
  const StreamState* state = the<Timeline>().find(stream);
  if (state == nullptr) return kInvalidHandle;
  *status = state->capture == nullptr ? 0 : state->capture->spoilt ? 2 : 1;
  if (*status != 1) return kSuccess;
  if (id != nullptr) *id = state->capture->id;
  if (graph != nullptr) *graph = reinterpret_cast<Graph>(state->capture->graph);
  if (frontier != nullptr) *frontier = reinterpret_cast<const GraphNode*>(const_cast<Node**>(state->frontier.data()));
  if (frontier_size != nullptr) *frontier_size = state->frontier.size();
  return kSuccess;
}

Result cuUserObjectCreate(UserObject* object, void* data, HostFunction destroy, unsigned references,
                          unsigned /*flags*/) {
  // The driver calls it from a thread of its own, some time later.
  const auto destroy_later = [destroy](void* pointer) { std::thread{destroy, pointer}.detach(); };
  *object = reinterpret_cast<UserObject>(new UserObjectState{{data, destroy_later}, references});
  return kSuccess;
}

Result cuUserObjectRelease(UserObject object, unsigned count) {
  const std::lock_guard lock{the<Timeline>().mutex};
  auto* state = reinterpret_cast<UserObjectState*>(object);
  state->references -= count;
  if (state->references == 0) delete state;
  return kSuccess;
}

Result cuGraphRetainUserObject(Graph graph, UserObject object, unsigned count, unsigned move) {
  {
    const std::lock_guard lock{the<Timeline>().mutex};
    graph_state(graph).user_objects.push_back(reinterpret_cast<UserObjectState*>(object)->life);
  }
  return move == 0 ? kSuccess : cuUserObjectRelease(object, count);
}

Result cuGraphAddEventRecordNode(GraphNode* added, Graph graph, const GraphNode* after, std::size_t count,
                                 Event event) {
  const std::lock_guard lock{the<Timeline>().mutex};
  const auto recorded = the<Timeline>().find(event);
  if (recorded == nullptr) return kInvalidHandle;
  Node& node = graph_state(graph).nodes.emplace_back(Node{.records = recorded, .branch = recorded.get()});
  for (std::size_t index = 0; index < count; ++index) node.after.push_back(reinterpret_cast<const Node*>(after[index]));
  *added = reinterpret_cast<GraphNode>(&node);
  return kSuccess;
}

Result cuGraphAddDependencies_v2(Graph graph, const GraphNode* from, const GraphNode* to, const EdgeData* /*data*/,
                                 std::size_t count) {
  const std::lock_guard lock{the<Timeline>().mutex};
  std::list<Node>& nodes = graph_state(graph).nodes;
  for (std::size_t index = 0; index < count; ++index) {
    const auto later = std::find_if(nodes.begin(), nodes.end(),
                                    [&](Node& node) { return &node == reinterpret_cast<Node*>(to[index]); });
    const auto* earlier = reinterpret_cast<const Node*>(from[index]);
    if (later == nodes.end() || std::count(later->after.begin(), later->after.end(), earlier) != 0)
      return kInvalidValue;
    later->after.push_back(earlier);
    nodes.splice(nodes.end(), nodes, later);  // Only leaves are given new edges, so this keeps the list in order.
  }
  return kSuccess;
}

Result cuGraphRemoveDependencies_v2(Graph /*graph*/, const GraphNode* from, const GraphNode* to,
                                    const EdgeData* /*data*/, std::size_t count) {
  const std::lock_guard lock{the<Timeline>().mutex};
  for (std::size_t index = 0; index < count; ++index) {
    if (std::erase(reinterpret_cast<Node*>(to[index])->after, reinterpret_cast<const Node*>(from[index])) == 0)
      return kInvalidValue;
  }
  return kSuccess;
}

Result cuGraphNodeGetDependencies_v2(GraphNode node, GraphNode* found, EdgeData* /*data*/, std::size_t* count) {
  const std::lock_guard lock{the<Timeline>().mutex};
  const std::vector<const Node*>& after = reinterpret_cast<Node*>(node)->after;
  *count = found != nullptr ? std::min(*count, after.size()) : after.size();
  for (std::size_t i = 0; found != nullptr && i < *count; ++i)
    found[i] = reinterpret_cast<GraphNode>(const_cast<Node*>(after[i]));
  return kSuccess;
}

Result cuGraphAddDependencies(Graph graph, const GraphNode* from, const GraphNode* to, std::size_t count) {
  return cuGraphAddDependencies_v2(graph, from, to, nullptr, count);
}

Result cuGraphRemoveDependencies(Graph graph, const GraphNode* from, const GraphNode* to, std::size_t count) {
  return cuGraphRemoveDependencies_v2(graph, from, to, nullptr, count);
}

Result cuGraphNodeGetDependencies(GraphNode node, GraphNode* found, std::size_t* count) {
  return cuGraphNodeGetDependencies_v2(node, found, nullptr, count);
}

Result cuGraphInstantiateWithFlags(GraphExec* instance, Graph graph, std::uint64_t /*flags*/) {
  if (graph == nullptr) return kInvalidValue;
  auto* executable = new Executable{.user_objects = graph_state(graph).user_objects};
  for (const Node& node : graph_state(graph).nodes) {
    executable->nodes.emplace_back(&node, node);
    executable->branches.try_emplace(node.branch, std::make_shared<Queue>());
  }
  *instance = reinterpret_cast<GraphExec>(executable);
  return kSuccess;
}

Result cuGraphLaunch(GraphExec instance, Stream stream) {
  auto& timeline = the<Timeline>();
  const std::lock_guard lock{timeline.mutex};
  auto& executable = *reinterpret_cast<Executable*>(instance);
  StreamState* state = timeline.find(stream);
  if (state == nullptr) return kInvalidHandle;
  if (state->capture != nullptr) return kCaptureUnsupported;
  Queue& main = timeline.in_order(*state);
  main.follow(executable.last_launch);
  for (const auto& [name, branch] : executable.branches) branch->follow(main.end());
  std::map<const Node*, Mark> finished;
  for (const auto& [name, node] : executable.nodes) {
    Queue& branch = *executable.branches.at(node.branch);
    for (const Node* earlier : node.after) branch.follow(finished[earlier]);
    if (node.awaits != nullptr) branch.follow(node.awaits->mark);
    if (node.task != nullptr) branch.push(node.task);
    finished[name] = branch.end();
    if (node.records != nullptr) *node.records = {branch.end()};
  }
  for (const auto& [name, branch] : executable.branches) main.follow(branch->end());
  main.push([alive = executable.user_objects] {});
  executable.last_launch = main.end();
  return kSuccess;
}

Result cuGraphExecDestroy(GraphExec instance) {
  delete reinterpret_cast<Executable*>(instance);
  return kSuccess;
}

Result cuGraphDestroy(Graph graph) {
  delete reinterpret_cast<GraphState*>(graph);
  return kSuccess;
}

}  // namespace tutti::fake
