/// @file
/// Puts the records of a job's processes together.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "report/records.hpp"

namespace tutti::tools::report {

struct Communicator {
  std::uint64_t identity = 0;  ///< 0 if its ranks never all arrived.
  std::int32_t size = 0;
  std::string how;
  std::optional<std::size_t> parent;
  std::int64_t born = 0;
  bool is_abandoned = false;            ///< A recovery tried it and gave it up, which is no fault of its own.
  std::map<std::int32_t, Rank*> ranks;  ///< Those with records.
  /// The participant of each of those, and of each rank without records that another one's name.
  std::map<std::int32_t, std::size_t> participants;

  /// Null if no rank has failed.
  [[nodiscard]] const Rank* first_to_fail() const;
  [[nodiscard]] std::vector<std::int32_t> ranks_without_records(std::size_t most) const;
};

/// A job rank, or what stands for one where the records do not tell.
struct Participant {
  std::size_t communicator = 0;  ///< Its first,
  std::int32_t rank = 0;         ///< and its rank there.
  std::int32_t number = 0;       ///< By which it goes: its job rank, or else that rank.
  bool has_job_rank = false;
  bool is_ambiguous = false;       ///< Its number alone does not name it, as with the replacement of a dead rank.
  std::vector<const Rank*> ranks;  ///< Empty if it has no records.
};

/// A clock that some of the processes share, and how it was set against the first one.
struct MachineClock {
  std::string host;
  std::int64_t error = 0;                   ///< By how much its time of day was ahead, if it was proven wrong.
  std::optional<std::int64_t> uncertainty;  ///< Nothing if only the time of day placed it.
};

/// Processes that have communicators in common. Once it is assembled, all times count from its start.
struct Job {
  Job() = default;
  Job(Job&&) = default;
  Job& operator=(Job&&) = default;

  std::vector<Process> processes;
  std::vector<Communicator> communicators;  ///< In order of birth. People count them from 1.
  std::vector<Participant> participants;
  std::vector<MachineClock> clocks;
  std::int64_t start = 0;  ///< Since 1970.
  std::int64_t length = 0;

  [[nodiscard]] const Process& process_of(const Rank& rank) const { return processes[rank.process]; }
  /// The name that the rank was given for its machine, or else the host's.
  [[nodiscard]] const std::string& machine_of(const Rank& rank) const;
  /// How far a machine's times may be off, as far as that is known.
  [[nodiscard]] std::int64_t clock_uncertainty() const;
};

/// Oldest first. Processes without any rank belong to none.
[[nodiscard]] std::vector<Job> find_jobs(std::vector<Process> processes);

/// One rank's part in a collective.
struct Part {
  Rank* rank;
  Call* call;

  [[nodiscard]] const CallName& name() const { return rank->names[call->name]; }
};

/// Steps through a communicator's collectives, each with the parts of all ranks that have a record of it.
class Collectives {
 public:
  explicit Collectives(const Communicator& communicator);
  /// Empty at the end.
  [[nodiscard]] std::span<const Part> next();

 private:
  std::vector<Part> cursors_;
  std::vector<Part> parts_;
};

/// Whether these are all the same call, and have all ended well.
[[nodiscard]] bool is_done_alike(std::span<const Part> parts);

/// Moves all times of a job whose communicators are known to one clock, which counts from the job's start.
void align_clocks(Job& job);

}  // namespace tutti::tools::report
