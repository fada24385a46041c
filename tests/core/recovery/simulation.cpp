#include "tests/core/recovery/simulation.hpp"

#include <algorithm>
#include <chrono>
#include <set>
#include <stdexcept>
#include <utility>

namespace tutti::test {

constexpr std::int64_t kMostMessagesOfRank = 10'000;

/// What Recovery and the control plane do for a rank.
class Simulation::Node final : public core::Consensus::Host {
 public:
  Node(Simulation& world, int rank)
      : consensus{*this, rank, world.options_.ranks, world.options_.fan_out}, world_{world}, rank_{rank} {}

  /// As the library's clock, it leaves out the time for which the rank was stopped.
  Clock::time_point now() override { return Clock::time_point{std::chrono::milliseconds{world_.now_ - skipped}}; }

  void send(std::int32_t peer, const Bytes& message) override {
    if (++world_.messages_ > kMostMessagesOfRank * world_.options_.ranks)
      throw std::runtime_error{"a flood of messages"};
    partners.insert(peer);
    probe(peer);
    if (!world_.reaches(rank_, peer)) return;
    for (int copies = world_.options_.loss_percent != 0 && world_.random_.one_in(20) ? 2 : 1; copies > 0; --copies) {
      if (world_.random_.below(100) < world_.options_.loss_percent) continue;
      world_.on(peer, world_.delay(), [from = rank_, message](Node& node) { node.consensus.receive(from, message); });
    }
  }

  void probe(std::int32_t peer) override {
    const Node& other = *world_.nodes_[peer];
    const bool reaches = world_.reaches(rank_, peer);
    if (reaches ? !other.has_ended : !world_.refuses_) return;
    const bool is_proven = reaches && !other.renounced.contains(rank_);
    world_.on(rank_, world_.delay(), [peer, is_proven](Node& node) { node.consensus.note_closed(peer, is_proven); });
  }

  bool renounce(const std::vector<std::int32_t>& peers) override {
    if (world_.options_.loss_percent != 0 && world_.random_.one_in(4)) return false;
    for (const std::int32_t peer : peers) {
      if (world_.options_.renounces) renounced.insert(peer);
    }
    return true;
  }

  Bytes open_rendezvous() override { return {}; }

  void enter() {
    set_in_call(true);
    const std::chrono::milliseconds lateness{world_.options_.lateness};
    consensus.enter({std::chrono::milliseconds{kSilence}, now() + lateness});
  }

  void tick() {
    consensus.tick();
    world_.on(rank_, 50, [](Node& node) { node.tick(); });
  }

  void end() {
    set_in_call(false);
    has_ended = true;
    for (const auto& node : world_.nodes_) {
      if (node->partners.contains(rank_)) node->probe(rank_);
    }
  }

  /// The caller's thread.
  void follow() {
    if (consensus.decision() && world_.on_decision_) std::exchange(world_.on_decision_, nullptr)(rank_);
    if (!in_call_) return;
    if (consensus.decision() || consensus.error()) {
      set_in_call(false);
      consensus.leave();
      if (consensus.decision() && world_.options_.departs)
        world_.on(rank_, world_.delay(), [](Node& node) { node.end(); });
      if (!consensus.decision() && world_.options_.retries)
        world_.at(world_.now_ + 100, [this] { world_.enter(rank_); });
      return;
    }
    const core::Poll* poll = consensus.child_to_make();
    if (poll == nullptr || std::exchange(making_, poll->ballot) == poll->ballot) return;
    world_.on(rank_, 1 + world_.random_.below(30), [ballot = poll->ballot](Node& node) { node.report_child(ballot); });
  }

  core::Consensus consensus;
  core::RankSet partners;
  core::RankSet renounced;
  std::set<core::Ballot> made;
  bool has_ended = false;
  int wakes_at = 0;
  int skipped = 0;

 private:
  void report_child(const core::Ballot& ballot) {
    const core::Poll* poll = consensus.child_to_make();
    if (poll == nullptr || poll->ballot != ballot) return;
    if (world_.random_.below(100) < world_.options_.child_failure_percent)
      return consensus.report_child(ballot, Error{TUTTI_ERROR_SYSTEM, "no child"});
    made.insert(ballot);
    consensus.report_child(ballot, std::nullopt);
  }
  void set_in_call(bool inside) { world_.calls_ += (inside ? 1 : 0) - (std::exchange(in_call_, inside) ? 1 : 0); }

  Simulation& world_;
  int rank_;
  bool in_call_ = false;
  core::Ballot making_;
};

Simulation::Simulation(const Options& options, std::uint64_t seed) : options_{options}, random_{seed} {
  for (int rank = 0; rank < options.ranks; ++rank) {
    nodes_.push_back(std::make_unique<Node>(*this, rank));
    on(rank, random_.below(50), [](Node& node) { node.tick(); });
  }
}

Simulation::~Simulation() = default;

void Simulation::at(int time, std::function<void()> action) {
  ++plans_;
  events_.emplace(time, [this, action = std::move(action)] {
    --plans_;
    action();
  });
}

void Simulation::on(int rank, int delay, std::function<void(Node&)> action) {
  events_.emplace(now_ + delay, [this, rank, action = std::move(action)] {
    Node& node = *nodes_[rank];
    if (node.has_ended) return;
    if (now_ < node.wakes_at) return on(rank, node.wakes_at - now_, action);
    action(node);
    node.follow();
  });
}

void Simulation::enter(int rank) {
  Node& node = *nodes_[rank];
  if (node.has_ended) return;
  if (now_ < node.wakes_at) return at(node.wakes_at, [this, rank] { enter(rank); });
  node.enter();
  node.follow();
}

void Simulation::kill(int rank) { nodes_[rank]->end(); }

void Simulation::stop(int rank, int duration) {
  Node& node = *nodes_[rank];
  if (now_ < node.wakes_at) return;
  node.wakes_at = now_ + duration;
  node.skipped += duration > 400 ? duration : 0;
}

void Simulation::partition(const core::RankSet& side, bool refuses) {
  side_ = side;
  refuses_ = refuses;
}

void Simulation::run(int until) {
  while (!events_.empty() && events_.begin()->first <= until && plans_ + calls_ > 0) {
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
}

const core::Consensus& Simulation::of(int rank) const { return nodes_[rank]->consensus; }
bool Simulation::is_dead(int rank) const { return nodes_[rank]->has_ended; }

std::vector<core::Proposal> Simulation::decisions() const {
  std::vector<core::Proposal> all;
  for (const auto& node : nodes_) {
    const auto& decision = node->consensus.decision();
    if (decision && std::ranges::count(all, *decision) == 0) all.push_back(*decision);
  }
  return all;
}

bool Simulation::was_made_by_all(const core::Proposal& proposal) const {
  return std::ranges::all_of(proposal.members.ranks(),
                             [&](std::int32_t rank) { return nodes_[rank]->made.contains(proposal.origin); });
}

int Simulation::most_connections() const {
  int most = 0;
  for (const auto& node : nodes_) most = std::max(most, node->partners.count());
  return most;
}

}  // namespace tutti::test
