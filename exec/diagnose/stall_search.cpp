#include "exec/diagnose/stall_search.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace tutti::exec {

StallSearch::StallSearch(RankState own, std::uint64_t communicator, const Wait& wait, std::uint64_t posted,
                         Clock::time_point now)
    : communicator_{communicator}, posted_{posted}, began_{now} {
  const CommState* const found = own.find(communicator);
  const CommState comm = found != nullptr ? *found : CommState{communicator};
  by_key_.emplace(own.name.key, 0);
  nodes_.push_back({.name = own.name, .state = std::move(own)});
  // This rank's other calls are not what has timed out.
  follow(0, comm, wait, now);
  for (const Wait& other : comm.waits) {
    if (other.call_id == wait.call_id) follow(0, comm, other, now);
  }
}

void StallSearch::follow(std::size_t from, const CommState& comm, const Wait& wait, Clock::time_point now) {
  const auto [found, is_new] = by_key_.try_emplace(wait.peer_name.key, nodes_.size());
  const Edge edge{from, found->second, comm.identity, wait};
  if (!nodes_[from].first_wait) nodes_[from].first_wait = edge;
  if (!is_new) return;

  // Where it can, whoever asked this rank asks the next one too. But none should open connections to a whole ring.
  constexpr std::size_t kAskedInARow = 32;
  const std::size_t depth = nodes_[from].depth + 1;
  Route route = nodes_[from].route;
  if (route.empty() || route.back().communicator != comm.identity || depth % kAskedInARow == 0)
    route.push_back({comm.identity, comm.rank});
  route.back().to = wait.peer;
  questions_.push_back({edge.to, route});
  nodes_.push_back({wait.peer_name, std::move(route), depth, now, edge});
  ++unanswered_;
}

void StallSearch::follow_all(std::size_t from, Clock::time_point now) {
  const RankState state = nodes_[from].state.value_or(RankState{});
  const Edge awaited = nodes_[from].reached_by;
  const bool is_blocked = state.is_blocked();
  for (const CommState& comm : state.communicators) {
    for (const Wait& wait : comm.waits) {
      // A request that a blocked caller has left pending does not hold it up, unless it is the call in question.
      const bool is_awaited =
          comm.identity == awaited.communicator && wait.sequence != 0 && wait.sequence <= awaited.wait.sequence;
      if (is_blocked && wait.in_background && !is_awaited) continue;
      follow(from, comm, wait, now);
      const std::size_t to = by_key_.at(wait.peer_name.key);
      if (to != 0) accuse({from, to, comm.identity, wait});
      has_come_back_ = has_come_back_ || to == 0;
    }
  }
}

/// Weighs one more wait for a rank that may have answered already.
void StallSearch::accuse(const Edge& edge) {
  Node& node = nodes_[edge.to];
  if (!node.state || node.state->is_blocked()) return;
  const CommState* const comm = node.state->find(edge.communicator);
  const bool has_called = edge.wait.sequence != 0 && comm != nullptr && comm->collectives >= edge.wait.sequence;
  const bool has_requests =
      std::ranges::any_of(node.state->communicators, [](const CommState& each) { return !each.waits.empty(); });
  if (has_requests && has_called) return;
  const Guilt guilt = has_requests ? Guilt::kAway : (has_called ? Guilt::kIdle : Guilt::kAbsent);
  node.guilt = std::max(node.guilt, guilt);
  if (guilt == Guilt::kAbsent && !absent_) absent_ = edge.to;
}

/// In a large job many ranks time out at once. Each stops where it meets one that goes before it, in a random order, so
/// that they do not all ask everybody.
bool StallSearch::leaves_it_to(const RankState& other) const {
  constexpr std::size_t kSmallSearch = 16;
  const CommState* const comm = other.find(communicator_);
  return nodes_.size() > kSmallSearch && comm != nullptr && comm->searches && other.name.key < nodes_[0].name.key;
}

void StallSearch::hear(std::uint64_t question, RankState state, const Inquiry::Posted& posted, Clock::time_point now) {
  if (question >= nodes_.size() || nodes_[question].state) return;
  --unanswered_;
  const bool stops = leaves_it_to(state);
  is_partial_ = is_partial_ || stops;
  Node& node = nodes_[question];
  node.state = std::move(state);
  node.has_not_posted =
      question == 1 && node.reached_by.wait.is_transfer && posted[node.reached_by.wait.sends ? 0 : 1] < posted_;
  accuse(node.reached_by);
  if (stops) return;
  const bool had_come_back = has_come_back_;
  follow_all(question, now);
  if (has_come_back_ && !had_come_back) follow_all(0, now);
}

std::optional<StallSearch::Verdict> StallSearch::verdict(Clock::time_point now) const {
  if (absent_) return blame(*absent_, Guilt::kAbsent);
  const bool is_over = now - began_ >= kLongestSearch;
  if (unanswered_ != 0) {
    // Questions go out in the order of the nodes.
    const auto silent = std::ranges::find_if(nodes_, [](const Node& node) { return !node.state; });
    if (now - silent->asked_at >= kSilence) return blame(silent - nodes_.begin(), Guilt::kSilent);
  }
  const bool is_whole = unanswered_ == 0 && !is_partial_;
  if (!is_whole && !is_over) return std::nullopt;
  const auto worst = std::ranges::max_element(nodes_, {}, &Node::guilt);
  // Where no caller waits, a program works with callbacks, and being away from Tutti means nothing.
  const bool one_is_blocked =
      std::ranges::any_of(nodes_, [](const Node& node) { return node.state && node.state->is_blocked(); });
  if (worst->guilt == Guilt::kIdle || (worst->guilt == Guilt::kAway && one_is_blocked))
    return blame(worst - nodes_.begin(), worst->guilt);
  if (is_whole) return cycle();
  return Verdict{tell(path_to(nodes_.size() - 1)) + ", and the waits go on from there"};
}

std::vector<StallSearch::Edge> StallSearch::path_to(std::size_t node) const {
  std::vector<Edge> path;
  for (; node != 0; node = path.back().from) path.push_back(nodes_[node].reached_by);
  std::ranges::reverse(path);
  return path;
}

/// A bare "rank" is always one of the communicator that has timed out.
std::string StallSearch::name_of(const Edge& edge) const {
  const std::int32_t job_rank = edge.wait.peer_name.job_rank;
  if (edge.communicator != communicator_) return fmt::format("job rank {}", job_rank);
  return job_rank == edge.wait.peer ? fmt::format("rank {}", job_rank)
                                    : fmt::format("rank {} (job rank {})", edge.wait.peer, job_rank);
}

std::string StallSearch::tell(const std::vector<Edge>& path) const {
  constexpr std::size_t kToldAtEachEnd = 3;
  std::string story;
  for (std::size_t i = 0; i < path.size(); ++i) {
    const Edge& edge = path[i];
    if (i == 0) {
      if (edge.to != 1) story += fmt::format(", and also for {}", name_of(edge));
      continue;
    }
    if (i >= kToldAtEachEnd && i + kToldAtEachEnd < path.size()) {
      if (i + kToldAtEachEnd + 1 == path.size()) story += fmt::format(", and so on to {}", name_of(edge));
      continue;
    }
    const Node& waiter = nodes_[edge.from];
    story += ", which";
    if (waiter.has_not_posted) story += waiter.reached_by.wait.sends ? " posted no receive and" : " posted no send and";
    story += " is now in " + edge.wait.call;
    if (edge.communicator != communicator_) story += " on communicator " + communicator_name(edge.communicator);
    story += " and waits for " + name_of(edge);
  }
  return story;
}

StallSearch::Verdict StallSearch::blame(std::size_t node, Guilt guilt) const {
  constexpr std::size_t kLongestQuote = 2000;
  const Node& culprit = nodes_[node];
  std::string story = tell(path_to(node)) + ", which";
  if (!culprit.state) return {story + " does not answer", culprit.name};
  if (culprit.has_not_posted) story += culprit.reached_by.wait.sends ? " posted no receive and" : " posted no send and";
  const CommState* const comm = culprit.state->find(culprit.reached_by.communicator);
  story += guilt == Guilt::kAway ? " has requests pending, but is not waiting here" : " is not waiting here";
  story +=
      comm == nullptr || comm->latest.empty() ? " and has made no call yet" : "; its latest call is " + comm->latest;
  const auto failed = std::ranges::find_if(culprit.state->communicators, [&](const CommState& other) {
    return other.identity != communicator_ && !other.timeout.empty();
  });
  if (failed != culprit.state->communicators.end()) {
    story += fmt::format("; its communicator {} has failed before ({})", communicator_name(failed->identity),
                         failed->timeout.substr(0, kLongestQuote));
  }
  return {story, culprit.name};
}

StallSearch::Verdict StallSearch::cycle() const {
  std::vector<Edge> path;
  std::vector<bool> seen(nodes_.size());
  for (std::size_t node = 0; !seen[node]; node = path.back().to) {
    const std::optional<Edge>& next = nodes_[node].first_wait;
    if (!next) return {tell(path)};
    seen[node] = true;
    path.push_back(*next);
  }
  return {tell(path) + ": a cycle"};
}

}  // namespace tutti::exec
