#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "exec/diagnose/call_log.hpp"
#include "exec/diagnose/job_rank.hpp"

namespace tutti::exec {

/// One message between two ranks of a communicator.
struct Hop {
  std::uint64_t communicator = 0;
  std::int32_t from = 0;
  std::int32_t to = 0;
};
/// The way to a job rank that need share no communicator with the one that asks. Those in between pass it on.
using Route = std::vector<Hop>;

/// A rank's questions to other job ranks, and its answers to theirs. Thread-safe.
class Inquiry {
 public:
  /// Receives and sends that the rank has posted with the one before it on the route.
  using Posted = std::array<std::uint64_t, 2>;
  /// It runs on the control thread.
  using OnState = std::function<void(std::uint64_t question, RankState, Posted)>;

  Inquiry(transport::ControlPlane& control, const JobRank& job_rank, const CallLog& log)
      : control_{control}, job_rank_{job_rank}, log_{log} {}

  /// Gives the control plane its handler.
  void start(OnState on_state);
  void ask_state(std::uint64_t question, const Route& route);
  /// The history of each rank, in rank order; an empty one for those that are gone. The question spreads along the
  /// control plane's tree, so it opens no connections. Throws TIMEOUT if a rank does not answer.
  [[nodiscard]] std::vector<WaitHistory> collect_histories(std::int64_t timeout_ms);

 private:
  enum class Kind : std::uint8_t { kAskState, kState, kAskHistory, kHistory };
  struct Envelope {
    Kind kind = Kind::kAskState;
    std::uint64_t question = 0;
    std::uint32_t hop = 0;  ///< That it is on.
    Route route;
    Bytes body;
  };
  struct Collection {
    std::int64_t asked_at = 0;
    std::vector<std::optional<WaitHistory>> histories;
  };

  void take(const transport::Message& message);
  void send(const Envelope& envelope) const;
  void spread(std::uint64_t question, const Route& route, std::int32_t came_by) const;
  void take_history(const Envelope& envelope);
  [[nodiscard]] std::optional<std::int32_t> first_missing(const Collection& collection) const;

  transport::ControlPlane& control_;
  const JobRank& job_rank_;
  const CallLog& log_;
  OnState on_state_;
  mutable std::mutex mutex_;
  std::uint64_t questions_ = 0;
  std::map<std::uint64_t, std::weak_ptr<Collection>> collections_;
};

}  // namespace tutti::exec
