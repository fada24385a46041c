#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/deadline.hpp"
#include "exec/diagnose/inquiry.hpp"
#include "exec/diagnose/rank_state.hpp"

namespace tutti::exec {

/// Looks for the rank that a wait is stuck on. A rank may wait for several others, and in most algorithms healthy ranks
/// wait for each other. So this follows all waits, breadth first and across communicators, and speaks of a cycle only
/// when every one of them leads to a rank that waits too. It sends nothing itself.
class StallSearch {
 public:
  struct Question {
    std::uint64_t number = 0;
    Route route;
  };
  struct Verdict {
    std::string story;                ///< It goes on from Wait::describe().
    std::optional<RankName> culprit;  ///< None for a cycle, or a chain whose end was not reached.
  };

  /// A rank that has not answered for this long is taken for stopped.
  static constexpr std::chrono::milliseconds kSilence{750};
  static constexpr std::chrono::milliseconds kLongestSearch{1500};

  /// `wait` has timed out on `communicator`. `posted` is how many such transfers this rank has posted with that peer.
  StallSearch(RankState own, std::uint64_t communicator, const Wait& wait, std::uint64_t posted, Clock::time_point now);

  [[nodiscard]] std::vector<Question> take_questions() { return std::exchange(questions_, {}); }
  void hear(std::uint64_t question, RankState state, const Inquiry::Posted& posted, Clock::time_point now);
  /// Nothing while it is worth waiting for more answers.
  [[nodiscard]] std::optional<Verdict> verdict(Clock::time_point now) const;

 private:
  struct Edge {
    std::size_t from = 0;
    std::size_t to = 0;
    std::uint64_t communicator = 0;
    Wait wait;
  };
  /// How well a rank explains the stall, from not at all to fully.
  enum class Guilt : std::uint8_t {
    kWaits,
    kAway,    ///< It has not made the call, and only its requests wait.
    kIdle,    ///< It has made the call, and waits for nobody. Its kernel may be queued behind another.
    kSilent,  ///< It does not answer.
    kAbsent,  ///< It has not made the call, and waits for nobody.
  };
  struct Node {
    RankName name;
    Route route;
    std::size_t depth = 0;
    Clock::time_point asked_at;
    Edge reached_by;
    std::optional<RankState> state;
    std::optional<Edge> first_wait;
    Guilt guilt = Guilt::kWaits;
    bool has_not_posted = false;
  };

  void follow(std::size_t from, const CommState& comm, const Wait& wait, Clock::time_point now);
  void follow_all(std::size_t from, Clock::time_point now);
  void accuse(const Edge& edge);
  [[nodiscard]] bool leaves_it_to(const RankState& other) const;
  [[nodiscard]] std::vector<Edge> path_to(std::size_t node) const;
  [[nodiscard]] std::string name_of(const Edge& edge) const;
  [[nodiscard]] std::string tell(const std::vector<Edge>& path) const;
  [[nodiscard]] Verdict blame(std::size_t node, Guilt guilt) const;
  [[nodiscard]] Verdict cycle() const;

  std::uint64_t communicator_;
  std::uint64_t posted_;
  Clock::time_point began_;
  std::vector<Node> nodes_;  ///< This rank first, and the peer that it timed out on next.
  std::unordered_map<std::uint64_t, std::size_t> by_key_;
  std::vector<Question> questions_;
  std::size_t unanswered_ = 0;
  std::optional<std::size_t> absent_;
  bool has_come_back_ = false;
  bool is_partial_ = false;
};

}  // namespace tutti::exec
