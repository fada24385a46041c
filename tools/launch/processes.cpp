#include "launch/processes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <optional>
#include <utility>

#include "common/problem.hpp"
#include "launch/recoveries.hpp"

namespace tutti::tools {
namespace {

using namespace std::chrono_literals;

class Supervisor {
 public:
  Supervisor(const std::vector<std::string>& command, const std::vector<Environment>& ranks, const Supervision& rules)
      : ranks_{ranks}, rules_{rules}, children_{command} {
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) start(rank, false);
  }

  int wait() {
    while (true) {
      // Signals first: a rank that the terminal's signal has killed must not be replaced.
      while (const auto signal = children_.next_signal()) pass_on(*signal);
      reap();
      recoveries_.read_news();
      if (!any_runs([](std::size_t) { return true; })) return exit_code();
      if (rules_.elastic) {
        keep_job_whole();
      } else {
        end_failed_job();
      }
      if (deadline_ && Clock::now() >= *deadline_) escalate();
      children_.wait(recoveries_.descriptor(), time_to_next_deadline());
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  struct Process {
    std::size_t rank = 0;
    bool is_replacement = false;
    bool is_dealt_with = false;  ///< It has failed, and has been replaced if the limit allowed.
    int code = 0;
    std::optional<Clock::time_point> kill_at;
  };

  void start(std::size_t rank, bool is_replacement) {
    Environment environment = ranks_[rank];
    environment["TUTTI_SUPERVISOR"] = recoveries_.add_process(processes_.size());
    if (is_replacement) environment["TUTTI_NEWCOMER"] = "on";
    const pid_t pid = children_.start(environment);
    processes_.push_back({rank, is_replacement});
    if (rules_.verbose) fmt::print(stderr, "tutti: rank {} is process {}\n", rank, pid);
  }

  template <typename Condition>
  [[nodiscard]] bool any_runs(Condition condition) const {
    for (std::size_t index = 0; index < processes_.size(); ++index) {
      if (children_.runs(index) && condition(index)) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_in_lobby(std::size_t index) const {
    return processes_[index].is_replacement && !recoveries_.has_joined(index);
  }

  /// Whether the job goes on without this process. One may die before it can say that it has joined.
  [[nodiscard]] bool is_spared(std::size_t index) const {
    return recoveries_.is_left_behind(index) || (!recoveries_.has_joined(index) && recoveries_.any_recovery());
  }

  void reap() {
    for (std::size_t index = 0; index < processes_.size(); ++index) {
      const std::optional<Children::End> end = children_.reap(index, deadline_.has_value());
      if (!end || end->code == 0) continue;
      Process& process = processes_[index];
      process.code = end->code;
      failures_.push_back(index);
      const bool is_news = !must_end_ && (rules_.elastic || failures_.size() == 1 || !deadline_);
      if (is_news) fmt::print(stderr, "tutti: rank {} {}\n", process.rank, end->text);
    }
  }

  /// The grace runs unless some rank is recovering, or goes on after a recovery from every failure so far.
  void end_failed_job() {
    if (must_end_ || failures_.empty()) return;
    const bool is_recovered = std::ranges::all_of(failures_, [&](std::size_t index) { return is_spared(index); });
    const auto goes_on = [&](std::size_t index) {
      if (recoveries_.is_left_behind(index)) return false;
      return is_recovered || (recoveries_.is_recovering(index) && !children_.is_stopped(index));
    };
    if (any_runs(goes_on)) {
      deadline_.reset();
    } else if (!deadline_) {
      deadline_ = Clock::now() + rules_.grace;
    }
  }

  void keep_job_whole() {
    if (must_end_) return;
    if (!any_runs([&](std::size_t index) { return !is_in_lobby(index); })) {
      fmt::print(stderr, "tutti: the job has ended before its replacements could join\n");
      must_end_ = true;
      deadline_ = Clock::now();
      return;
    }
    for (std::size_t index = 0; index < processes_.size(); ++index) end_if_left_behind(index);
    // A program that does not recover would never take a replacement in.
    for (const std::size_t index : failures_) {
      if (is_spared(index) && !std::exchange(processes_[index].is_dealt_with, true)) replace(processes_[index].rank);
    }
  }

  /// A rank that was voted out may be stopped or stuck, and holds its GPU. So may a replacement.
  void end_if_left_behind(std::size_t index) {
    Process& process = processes_[index];
    const bool is_out = recoveries_.is_left_behind(index) || (is_in_lobby(index) && children_.is_stopped(index));
    if (!children_.runs(index) || !is_out) return process.kill_at.reset();
    // It may yet end by itself, or go back to the lobby.
    if (!process.kill_at) process.kill_at = Clock::now() + std::max<Clock::duration>(rules_.grace, 2s);
    if (Clock::now() < *process.kill_at) return;
    fmt::print(stderr, "tutti: killing rank {}, which the others have left behind\n", process.rank);
    children_.send(index, {SIGKILL});
    process.kill_at = Clock::time_point::max();
  }

  void replace(std::size_t rank) {
    const std::size_t used = processes_.size() - ranks_.size();
    if (std::cmp_greater_equal(used, rules_.most_replacements)) {
      return fmt::print(stderr, "tutti: going on without rank {}, since --max-replacements is {}\n", rank, used);
    }
    fmt::print(stderr, "tutti: starting replacement {} of at most {}, for rank {}\n", used + 1,
               rules_.most_replacements, rank);
    try {
      start(rank, true);
    } catch (const Problem& problem) {
      fmt::print(stderr, "tutti: going on without rank {}: {}\n", rank, problem.what());
    }
  }

  [[nodiscard]] int exit_code() const {
    for (const std::size_t index : failures_) {
      if (!rules_.elastic || !is_spared(index)) return processes_[index].code;
    }
    return 0;
  }

  void pass_on(Children::Signal signal) {
    children_.send_all(signal);
    if (signal.number == SIGTSTP) raise(SIGSTOP);
    if (signal.number != SIGINT && signal.number != SIGTERM && signal.number != SIGHUP && signal.number != SIGQUIT)
      return;
    must_end_ = true;
    if (!deadline_) deadline_ = Clock::now() + rules_.grace;
  }

  void escalate() {
    if (!terminated_) fmt::print(stderr, "tutti: stopping the remaining ranks\n");
    children_.send_all({terminated_ ? SIGKILL : SIGTERM});
    terminated_ = must_end_ = true;
    deadline_ = Clock::now() + std::max(rules_.grace, 100ms);
  }

  [[nodiscard]] std::optional<std::chrono::milliseconds> time_to_next_deadline() const {
    Clock::time_point next = deadline_.value_or(Clock::time_point::max());
    for (const Process& process : processes_) {
      if (!must_end_) next = std::min(next, process.kill_at.value_or(next));
    }
    if (next == Clock::time_point::max()) return std::nullopt;
    return std::chrono::ceil<std::chrono::milliseconds>(next - Clock::now());
  }

  const std::vector<Environment>& ranks_;
  const Supervision rules_;
  Recoveries recoveries_;
  Children children_;
  std::vector<Process> processes_;             ///< Numbered alike in these three.
  std::vector<std::size_t> failures_;          ///< In their order.
  std::optional<Clock::time_point> deadline_;  ///< Set while the job is ending.
  bool must_end_ = false;                      ///< No recovery can save it any more.
  bool terminated_ = false;
};

}  // namespace

int run_processes(const std::vector<std::string>& command, const std::vector<Environment>& ranks,
                  const Supervision& supervision) {
  std::fflush(nullptr);
  return Supervisor{command, ranks, supervision}.wait();
}

}  // namespace tutti::tools
