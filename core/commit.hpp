#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <set>

#include "transport/control/control_plane.hpp"

namespace tutti::core {

/// Settles whether all ranks go on with something that each has made, or none does: three-phase commit (Skeen).
///
/// Two gathers are all that it takes unless the communicator fails. After the first a rank knows that all are ready,
/// and after the second that all know it. On a failure, the lowest rank that is left moves the others to its own state,
/// and only then announces that as the outcome. So whoever takes over from it announces the same.
///
/// All ranks that live get one outcome, whoever dies. A rank that was stopped or cut off may get the other.
class Commit {
 public:
  enum class Outcome : std::uint8_t {
    kCertain,    ///< Committed, and no rank can come to another outcome.
    kCommitted,  ///< These two are settled among the ranks that answered.
    kAborted
  };

  /// It must live until the control plane's handlers are stopped.
  explicit Commit(transport::ControlPlane& control) : control_{control} {}
  void start();

  /// Every rank calls it before any can vote, and then one of the next two.
  void begin();
  /// This rank is ready. A peer that does not answer is awaited for `silence_ms`.
  [[nodiscard]] Outcome vote(const transport::GatherLabel& label, std::int64_t silence_ms);
  /// This rank is not. It must fail the communicator too. After vote() this does nothing.
  void refuse();

 private:
  enum class Kind : std::uint8_t { kQuestion, kMove, kMoved, kOutcome };
  using Lock = std::unique_lock<std::mutex>;

  void receive(const transport::Message& message);
  void send(std::int32_t peer, Kind kind, std::uint64_t serial, bool commits);
  [[nodiscard]] bool is_absent(std::int32_t peer, const Deadline& deadline) const;
  void follow(Lock& lock, std::int32_t leader, const Deadline& deadline);
  void lead(Lock& lock, const Deadline& deadline);

  transport::ControlPlane& control_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t serial_ = 0;  // Of the latest. Each earlier one was committed, or the communicator would have failed.
  bool commits_ = false;
  bool is_settled_ = false;
  std::int32_t leader_ = -1;  // The highest that has moved this rank.
  std::set<std::int32_t> moved_;
};

}  // namespace tutti::core
