#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "transport/control/control_plane.hpp"

namespace tutti::core {

/// Brings the survivors of a shrink together, and checks that they all name the same ranks as lost. It stands apart
/// from the sequence of collectives, of which the survivors may have finished different numbers.
///
/// The lowest survivor leads. It proposes its list to the others, and hands out a new id once all have accepted. They
/// show it their own lists too. A rank that is shown another list than its own objects, so ranks that disagree on who
/// leads hear of it as well. Only the leader ends a shrink that way, so it never counts on a rank that has given up.
class Shrinker {
 public:
  using Ranks = std::vector<std::int32_t>;

  /// It must live until the control plane's handlers are stopped.
  Shrinker(transport::ControlPlane& control, const Failure& failure) : control_{control}, failure_{failure} {}
  void start();

  /// `lost` is sorted, and `survivors` are all other ranks. The leader calls `open` for the id.
  [[nodiscard]] tutti_id_t agree(const Ranks& lost, const Ranks& survivors, const Deadline& deadline,
                                 const std::function<tutti_id_t()>& open);

 private:
  enum class Kind : std::uint8_t { kProposal, kAcceptance, kId, kFailure };
  struct Proposal {
    std::uint32_t attempt = 0;  ///< Counts the sender's shrinks. A later one may have learnt of further losses.
    Ranks lost;
  };

  void receive(const transport::Message& message);
  /// Returns whether the proposal is dealt with.
  [[nodiscard]] bool answer(std::int32_t peer, const Proposal& theirs);
  void answer_waiting_proposals();
  void send(std::int32_t peer, Kind kind, const Proposal& about, const Bytes& body = {});
  void await(std::unique_lock<std::mutex>& lock, std::int32_t peer, const Deadline& deadline,
             const std::function<bool()>& has_answered);

  transport::ControlPlane& control_;
  const Failure& failure_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Proposal own_;  ///< The latest.
  std::int32_t leader_ = -1;
  bool waiting_ = false;
  std::map<std::int32_t, Proposal> proposals_;  ///< Each rank's latest, until it is answered or withdrawn.
  std::set<std::int32_t> accepted_;
  std::optional<tutti_id_t> id_;
  std::optional<Error> error_;
};

}  // namespace tutti::core
