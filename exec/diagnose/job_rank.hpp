#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "exec/diagnose/rank_state.hpp"
#include "exec/diagnose/stragglers.hpp"
#include "exec/diagnose/wait_times.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::transport {
class StatusServer;
}  // namespace tutti::transport

namespace tutti::exec {

class JobRank;

/// Who the ranks of one communicator are.
struct CommNames {
  std::uint64_t identity = 0;
  bool from_launcher = false;
  std::vector<RankName> ranks;
};

/// What a rank knows of its job rank as it enters a communicator.
struct Lineage {
  std::shared_ptr<JobRank> job_rank;  ///< The parent's, if there is a parent.
  std::thread::id creator = std::this_thread::get_id();
};

/// What `tutti status` asks a status server. An empty question gets a report with the server's address.
enum class StatusQuestion : std::uint8_t {
  /// Its RankState and WaitHistory, the identity of its first communicator, and the report of each that it has now.
  kState,
  /// With an identity: whether a launcher made that communicator, and its ranks' names.
  kNames
};

/// All the ranks that one caller has, in whichever communicators. Usually that is all of a process's ranks. Where
/// several threads of a process each have a rank of one communicator, each has a job rank of its own. Thread-safe.
class JobRank {
 public:
  /// Its rank in one communicator. The functions run under the job rank's lock, on any thread.
  struct Member {
    transport::ControlPlane* control = nullptr;
    std::shared_ptr<const CommNames> names;
    const WaitTimes* times = nullptr;
    bool counts_all_waits = true;
    std::function<std::uint64_t()> latest_call;
    std::function<Clock::time_point()> failed_at;
    std::function<CommState()> state;
    std::function<std::string()> report;
  };

  JobRank(std::thread::id creator, std::int32_t number, std::string token);
  ~JobRank();

  /// Collective. Finds or makes the job rank of `lineage`, and tells all ranks who the others are.
  [[nodiscard]] static std::shared_ptr<const CommNames> introduce(Lineage& lineage, transport::ControlPlane& control,
                                                                  const transport::Ticket& ticket,
                                                                  const Settings& settings);

  void add(const Member& member);
  /// Once this returns, its functions do not run.
  void remove(const Member& member) noexcept;

  [[nodiscard]] RankState state() const;
  [[nodiscard]] WaitHistory history() const;
  /// Over one of its communicators. It does nothing if that one is gone.
  void send(std::uint64_t communicator, std::int32_t peer, transport::Topic topic, Bytes body) const;

 private:
  [[nodiscard]] static std::shared_ptr<JobRank> find(std::thread::id creator, std::int32_t rank,
                                                     const std::string& token);
  [[nodiscard]] Bytes offer(const transport::ControlPlane& control, const transport::Ticket& ticket,
                            const Settings& settings);
  [[nodiscard]] Bytes answer(std::span<const std::byte> question) const;
  [[nodiscard]] RankState locked_state() const;
  [[nodiscard]] WaitHistory locked_history() const;

  std::thread::id creator_;
  std::string token_;  ///< Communicators with another are of another job, which this one's token must not reveal.
  mutable std::mutex mutex_;
  RankName name_;
  std::vector<const Member*> members_;
  Clock::time_point added_at_;  ///< The latest member.
  /// Through these `tutti status` finds ranks that share no communicator any more.
  std::shared_ptr<const CommNames> first_names_;
  /// On communicators that are gone. They still explain why it was late on another.
  std::vector<WaitHistory::Wait> former_waits_;
  std::unique_ptr<transport::StatusServer> server_;
};

}  // namespace tutti::exec
