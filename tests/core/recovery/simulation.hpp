#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "core/consensus.hpp"
#include "tests/support/world.hpp"

namespace tutti::test {

/// Runs the consensus of a communicator's ranks in simulated time, over a network that loses, repeats and reorders.
/// Times are in milliseconds.
class Simulation {
 public:
  static constexpr int kSilence = 1000;

  struct Options {
    int ranks = 1;
    int fan_out = core::Consensus::kFanOut;
    int loss_percent = 0;
    int longest_delay = 3;
    int child_failure_percent = 0;
    int lateness = 20 * kSilence;
    bool retries = false;   ///< A rank whose call fails makes another.
    bool renounces = true;  ///< Without this, ranks testify to any death that they see.
    bool departs = false;   ///< A rank that has the decision destroys the communicator.
  };

  Simulation(const Options& options, std::uint64_t seed);
  ~Simulation();

  void at(int time, std::function<void()> action);
  void enter(int rank);
  /// Ranks that are on its side, now or later, may get proof of that.
  void kill(int rank);
  void stop(int rank, int duration);
  /// Nothing passes between `side` and the rest, until the next call. A firewall that `refuses` makes ranks look
  /// closed.
  void partition(const core::RankSet& side, bool refuses = false);
  /// Calls `action` as soon as some rank has the decision.
  void on_decision(std::function<void(int rank)> action) { on_decision_ = std::move(action); }
  /// Ends early once no rank that lives is in its call or has one ahead.
  void run(int until);

  [[nodiscard]] const core::Consensus& of(int rank) const;
  [[nodiscard]] bool is_dead(int rank) const;
  /// All that differ, also those of ranks that died later.
  [[nodiscard]] std::vector<core::Proposal> decisions() const;
  [[nodiscard]] bool was_made_by_all(const core::Proposal& proposal) const;
  [[nodiscard]] int now() const { return now_; }
  [[nodiscard]] std::int64_t messages() const { return messages_; }
  /// The most peers to which one rank has sent.
  [[nodiscard]] int most_connections() const;

 private:
  class Node;

  /// Runs `action` on a rank after `delay`, or when the rank wakes, or never if it has died.
  void on(int rank, int delay, std::function<void(Node&)> action);
  [[nodiscard]] bool reaches(int from, int to) const { return side_.contains(from) == side_.contains(to); }
  [[nodiscard]] int delay() { return random_.below(options_.longest_delay + 1); }

  Options options_;
  Random random_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::multimap<int, std::function<void()>> events_;
  std::function<void(int)> on_decision_;
  core::RankSet side_;
  bool refuses_ = false;
  int now_ = 0;
  int plans_ = 0;  // Actions of at() that have not run.
  int calls_ = 0;
  std::int64_t messages_ = 0;
};

}  // namespace tutti::test
