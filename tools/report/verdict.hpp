/// @file
/// What happened to a job, in words.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "report/job.hpp"
#include "report/words.hpp"

namespace tutti::tools::report {

enum class Severity : std::uint8_t { kGood, kWarning, kFault };

struct Finding {
  Severity severity = Severity::kFault;
  std::optional<std::int64_t> time;
  std::string headline;  ///< With no full stop.
  std::string detail;
  std::string error;  ///< The library's own text, if there is one.
  Participants culprits;
};

/// The first is the verdict, and there always is one. The others come in order of time. A file that could not be read
/// may have been the job's.
[[nodiscard]] std::vector<Finding> judge(const Job& job, bool has_unread_files);

/// Who held a communicator up at that time, going by the waits on all communicators. Nothing if none of its ranks
/// waited.
[[nodiscard]] std::optional<Finding> find_stall(const Job& job, const Communicator& communicator, std::int64_t time);
/// For how long the rank's process had given no sign of life at that time, if that is long enough to mean something.
[[nodiscard]] std::optional<std::int64_t> silence_of(const Rank& rank, std::int64_t time);
/// A sentence on the latest call that the participant had begun by that time.
[[nodiscard]] std::string latest_call_of(const Participant& participant, std::int64_t time);

/// Ranks that came late again and again.
[[nodiscard]] std::optional<Finding> find_stragglers(const Job& job);

/// What the records lack, a sentence each.
[[nodiscard]] std::vector<std::string> gaps_in(const Job& job);

}  // namespace tutti::tools::report
