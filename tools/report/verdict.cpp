#include "report/verdict.hpp"

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

namespace tutti::tools::report {
namespace {

std::string communicator_name(std::size_t index) { return fmt::format("communicator {}", index + 1); }

/// Reads the failures of a job's communicators in order, and blames nobody twice for one fault.
class Judge {
 public:
  Judge(const Job& job, bool has_unread_files) : job_{job}, has_unread_files_{has_unread_files} {}

  std::vector<Finding> findings() && {
    std::multimap<std::int64_t, const Rank*> failures;
    for (const Communicator& communicator : job_.communicators) {
      const Rank* first = communicator.first_to_fail();
      if (first != nullptr && first->failure && !communicator.is_abandoned)
        failures.emplace(first->failure->time, first);
    }
    for (const auto& [time, rank] : failures) {
      if (const auto& failure = rank->failure) add_failure(*rank, *failure);
    }
    for (std::size_t index = 0; index < job_.communicators.size(); ++index) add_unfinished(index);
    add_abrupt_ends();
    if (std::optional<Finding> stragglers = find_stragglers(job_)) findings_.push_back(std::move(*stragglers));
    if (findings_.empty()) findings_.push_back(all_is_well());
    add_changes_of_size();
    const auto time_of = [&](const Finding& one) { return one.time.value_or(job_.length); };
    std::ranges::stable_sort(findings_.begin() + 1, findings_.end(), {}, time_of);
    return std::move(findings_);
  }

 private:
  void add(Finding finding) {
    const bool is_news = finding.culprits.empty() || !std::ranges::includes(blamed_, finding.culprits) ||
                         finding.time.value_or(0) > latest_blame_ + kEcho;
    if (!is_news || (!findings_.empty() && findings_.back().headline == finding.headline &&
                     findings_.back().error == finding.error))
      return;
    blamed_.insert(finding.culprits.begin(), finding.culprits.end());
    latest_blame_ = finding.time.value_or(0);
    findings_.push_back(std::move(finding));
  }

  void add_failure(const Rank& first, const Failure& failure) {
    const Communicator& communicator = job_.communicators[first.communicator];
    std::optional<Finding> finding;
    if (communicator.identity == 0) {
      finding = failed_creation(first.communicator, failure.status == TUTTI_ERROR_TIMEOUT);
    } else if (failure.status == TUTTI_ERROR_PEER_LOST) {
      // When a job that hangs is ended from outside, some ranks see the end of others just before their own.
      const auto is_killed_then = [&](const auto& entry) {
        const Process& process = job_.process_of(*entry.second);
        return process.has_died() && !process.exit_status && std::abs(process.last_sign - failure.time) < kEcho;
      };
      if (std::ranges::all_of(communicator.ranks, is_killed_then) && add_final_stall(communicator)) return;
      finding = loss(communicator, failure.time);
      // Ranks that give up after a failure take their other communicators with them.
      const auto had_failed = [&](std::size_t one) { return failed_before(job_.participants[one], failure.time); };
      if (!finding->culprits.empty() && std::ranges::all_of(finding->culprits, had_failed) && !findings_.empty())
        return;
    } else if (failure.status == TUTTI_ERROR_TIMEOUT) {
      finding = find_stall(job_, communicator, failure.time);
    } else if (failure.status == TUTTI_ERROR_MISMATCH) {
      finding = mismatch(communicator);
    }
    if (!finding) {
      const char* const what = failure.status == TUTTI_ERROR_ABORTED   ? "was aborted"
                               : failure.status == TUTTI_ERROR_TIMEOUT ? "timed out"
                                                                       : "failed";
      finding = {.headline = fmt::format("{} {}", capitalized(communicator_name(first.communicator)), what),
                 .detail = fmt::format("The first to record it was {} ({}).", names_of(job_, {first.participant}),
                                       place_of(job_, job_.participants[first.participant]))};
    }
    finding->time = failure.time;
    finding->error = fmt::format("{} on {}: {}", tutti_status_name(failure.status),
                                 communicator_name(first.communicator), failure.text);
    add(std::move(*finding));
  }

  /// Whether it had met a failure by then, and joined no communicator since.
  [[nodiscard]] static bool failed_before(const Participant& participant, std::int64_t time) {
    std::int64_t failed = -1;
    std::int64_t joined = -1;
    for (const Rank* rank : participant.ranks) {
      if (const auto& failure = rank->failure; failure && failure->time < time)
        failed = std::max(failed, failure->time);
      if (const auto& join = rank->joined; join && *join < time) joined = std::max(joined, *join);
    }
    return failed > joined;
  }

  [[nodiscard]] Finding failed_creation(std::size_t index, bool awaited_ranks) const {
    constexpr std::size_t kMostListed = 256;
    const Communicator& communicator = job_.communicators[index];
    const std::size_t missing = static_cast<std::size_t>(communicator.size) - communicator.ranks.size();
    Finding finding{.headline = capitalized(communicator_name(index)) + " could not be created",
                    .detail = fmt::format("Of its {}, {} tried to join.",
                                          counted(static_cast<std::uint64_t>(communicator.size), "rank"),
                                          with_commas(communicator.ranks.size()))};
    if (missing != 0 && awaited_ranks) {
      finding.headline = fmt::format("{}{} never arrived",
                                     capitalized(ranks_text(communicator.ranks_without_records(kMostListed), missing)),
                                     index == 0 ? "" : " of " + communicator_name(index));
      finding.detail += " The others have no records of an attempt.";
    }
    return finding;
  }

  /// The likeliest kind of loss that any rank shows wins, since a failure makes healthy ranks leave too.
  [[nodiscard]] Finding loss(const Communicator& communicator, std::int64_t time) const {
    Participants dead;
    Participants silent;
    Participants left;
    for (const auto& [number, rank] : communicator.ranks) {
      const Process& process = job_.process_of(*rank);
      for (const std::int32_t peer : rank->lost) {
        if (!communicator.ranks.contains(peer)) dead.insert(communicator.participants.at(peer));
      }
      if (!rank->failure && !rank->ended && process.has_died()) {
        dead.insert(rank->participant);
      } else if (silence_of(*rank, time) && (!process.exit_status || process.last_sign >= time)) {
        silent.insert(rank->participant);
      } else if (!rank->failure && (rank->ended || !process.is_running)) {
        left.insert(rank->participant);
      }
    }
    if (!dead.empty()) return death(std::move(dead), time, true);
    Finding finding{.culprits = silent.empty() ? left : silent};
    if (finding.culprits.empty()) {
      const bool is_whole = std::cmp_equal(communicator.ranks.size(), communicator.size);
      return {
          .headline = is_whole ? "Ranks lost contact with each other" : "A rank was lost",
          .detail = is_whole ? "All of them lived on, so look at the network." : "Those that have records lived on."};
    }
    const Participant& first = job_.participants[*finding.culprits.begin()];
    finding.headline =
        capitalized(names_of(job_, finding.culprits)) + (silent.empty() ? " left early" : " fell silent");
    finding.detail =
        fmt::format("{} ({}) {}. {}", capitalized(names_of(job_, {*finding.culprits.begin()})), place_of(job_, first),
                    silent.empty() ? "destroyed its communicator or exited while others still needed it"
                                   : "gave no sign of life, as if its process was stopped",
                    latest_call_of(first, time));
    return finding;
  }

  [[nodiscard]] Finding death(Participants dead, std::int64_t time, bool is_loss) const {
    const auto last_sign = [&](std::size_t one) {
      const Participant& participant = job_.participants[one];
      return participant.ranks.empty() ? time : job_.process_of(*participant.ranks.front()).last_sign;
    };
    const std::size_t first = *std::ranges::min_element(dead, {}, last_sign);
    const Participant& participant = job_.participants[first];
    Finding finding{.headline = capitalized(names_of(job_, dead)) + " died", .culprits = std::move(dead)};
    const std::string name = capitalized(names_of(job_, {first}));
    if (participant.ranks.empty()) {
      finding.detail = name + " has no records, but the other ranks lost it.";
      return finding;
    }
    const std::optional<std::int32_t> status = job_.process_of(*participant.ranks.front()).exit_status;
    finding.detail = fmt::format("{} ({}) {} at {}. {}", name, place_of(job_, participant),
                                 status ? fmt::format("exited with status {}", *status)
                                        : "was killed, crashed or called _exit. It was last seen",
                                 duration_text(last_sign(first)), latest_call_of(participant, job_.length));
    if (!status && is_loss && time - last_sign(first) > kSecond)
      finding.detail +=
          " The others lost it only later, so it may have been stopped first, or its machine may have failed.";
    return finding;
  }

  /// Finds the first collective in which the ranks differ, and blames the fewer.
  [[nodiscard]] Finding mismatch(const Communicator& communicator) const {
    Collectives collectives{communicator};
    for (std::span<const Part> parts; !(parts = collectives.next()).empty();) {
      // From here on, replays keep the ranks' numbers apart.
      if (std::ranges::any_of(parts, [](const Part& part) { return part.call->outcome == Outcome::kCaptured; })) break;
      std::map<std::uint32_t, Participants> makers;
      for (const Part& part : parts) makers[part.call->stamp].insert(part.rank->participant);
      if (makers.size() < 2) continue;
      const auto size_of = [](const auto& entry) { return entry.second.size(); };
      const auto& [usual, most] = *std::ranges::max_element(makers, {}, size_of);
      const bool is_clear = 2 * most.size() > parts.size();
      Finding finding;
      constexpr std::size_t kMostTold = 4;
      std::size_t told = 0;
      for (const Part& part : parts) {
        const Participants& same = makers.at(part.call->stamp);
        if (!is_clear || part.call->stamp != usual) finding.culprits.insert(part.rank->participant);
        if (part.rank->participant != *same.begin() || ++told > kMostTold) continue;
        finding.detail += fmt::format("{}{} called {}.", told == 1 ? "" : " ", capitalized(names_of(job_, same)),
                                      call_text(*part.rank, *part.call));
      }
      finding.headline = capitalized(names_of(job_, finding.culprits)) +
                         (is_clear ? " made a different call" : " made different calls");
      return finding;
    }
    return {.headline = "Ranks made calls that do not match"};
  }

  /// A communicator that has not failed may yet have been stuck when the records ended.
  void add_unfinished(std::size_t index) {
    const Communicator& communicator = job_.communicators[index];
    if (communicator.first_to_fail() != nullptr || communicator.is_abandoned) return;
    if (communicator.identity == 0) {
      Finding finding = failed_creation(index, true);
      finding.time = communicator.born;
      if (is_running()) finding.severity = Severity::kWarning, finding.detail += " The job is still running.";
      return add(std::move(finding));
    }
    add_final_stall(communicator);
  }

  /// Returns whether it was stuck as its records ended.
  bool add_final_stall(const Communicator& communicator) {
    constexpr std::int64_t kLongWait = 2 * kSecond;
    std::optional<std::int64_t> stuck_at;
    for (const auto& [number, rank] : communicator.ranks) {
      const LastWait& wait = rank->last_wait;
      if (wait.length >= kLongWait && wait.seen + (kSecond / 4) > rank->last_sign && !rank->ended)
        stuck_at = std::min(stuck_at.value_or(wait.seen), wait.seen);
    }
    std::optional<Finding> stall = stuck_at ? find_stall(job_, communicator, *stuck_at) : std::nullopt;
    if (!stall) return false;
    stall->detail += is_running() ? " No timeout has passed yet." : " The records end before any timeout.";
    add(std::move(*stall));
    return true;
  }

  void add_changes_of_size() {
    for (std::size_t index = 0; index < job_.communicators.size(); ++index) {
      const Communicator& child = job_.communicators[index];
      if (!child.parent || child.identity == 0 || child.is_abandoned || child.how == "split") continue;
      const Rank* failed = job_.communicators[*child.parent].first_to_fail();
      std::int64_t joined = child.born;
      for (const auto& [number, rank] : child.ranks)
        joined = std::max(joined, rank->ready.value_or(rank->joined.value_or(0)));
      const std::string size = counted(static_cast<std::uint64_t>(child.size), "rank");
      Finding finding{.severity = Severity::kGood,
                      .time = joined,
                      .headline = child.size > job_.communicators[*child.parent].size ? "The job grew to " + size
                                                                                      : "The job went on with " + size,
                      .detail = fmt::format("{} came from {}", capitalized(communicator_name(index)),
                                            communicator_name(*child.parent))};
      if (failed != nullptr && failed->failure && failed->failure->time < joined)
        finding.detail += fmt::format(", {} after that had failed", duration_text(joined - failed->failure->time));
      finding.detail += '.';
      findings_.push_back(std::move(finding));
    }
  }

  void add_abrupt_ends() {
    Participants gone;
    for (std::size_t index = 0; index < job_.participants.size(); ++index) {
      const auto is_cut_off = [&](const Rank* rank) { return !rank->ended && job_.process_of(*rank).has_died(); };
      if (!blamed_.contains(index) && std::ranges::any_of(job_.participants[index].ranks, is_cut_off))
        gone.insert(index);
    }
    if (gone.empty()) return;
    const bool is_first = findings_.empty();
    Finding finding = death(std::move(gone), job_.length, false);
    finding.headline = capitalized(names_of(job_, finding.culprits)) + " ended abruptly";
    if (is_first) {
      finding.detail = "No communicator had failed. " + finding.detail +
                       " Records that were copied while the job ran look the same.";
    } else {
      finding.severity = Severity::kWarning;
      finding.culprits.clear();
    }
    findings_.push_back(std::move(finding));
  }

  [[nodiscard]] bool is_running() const {
    return std::ranges::any_of(job_.processes, [](const Process& process) {
      return process.is_running && std::ranges::any_of(process.ranks, [](const Rank& rank) { return !rank.ended; });
    });
  }

  [[nodiscard]] Finding all_is_well() const {
    if (has_unread_files_ || !gaps_in(job_).empty()) {
      return {.severity = Severity::kWarning,
              .headline = "No fault shows in the records that are left",
              .detail = "Some are missing or damaged, so there may have been one."};
    }
    return {.severity = Severity::kGood,
            .headline = is_running() ? "All is well so far" : "All was well",
            .detail = is_running() ? "No communicator has failed, no rank is always late, and the job is still running."
                                   : "No communicator failed, no rank was always late, and every rank ended in order."};
  }

  /// For how long one fault goes on failing other communicators.
  static constexpr std::int64_t kEcho = 5 * kSecond;

  const Job& job_;
  bool has_unread_files_;
  std::vector<Finding> findings_;
  Participants blamed_;
  std::int64_t latest_blame_ = 0;
};

}  // namespace

std::vector<Finding> judge(const Job& job, bool has_unread_files) { return Judge{job, has_unread_files}.findings(); }

}  // namespace tutti::tools::report
