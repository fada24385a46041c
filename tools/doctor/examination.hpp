#pragma once

#include <fmt/core.h>

#include <optional>
#include <set>

#include "doctor/workers.hpp"

namespace tutti::tools::doctor {

enum class Severity : std::uint8_t { kFailure, kWarning, kNote };

struct Finding {
  Severity severity;
  std::string kind;  ///< A fixed word, for programs that read the report.
  std::string text;
  std::string remedy;
};

/// What the stages share, on rank 0: the workers, the time budget, the display of progress, and the report.
class Examination {
 public:
  Examination(Team& team, const DoctorOptions& chosen, const Environment& environment);

  const DoctorOptions& options;
  Json report;  ///< docs/tools.md lists its keys.
  bool gpu = false;
  std::uint64_t bytes = 0;  ///< Of a long transfer or call.
  std::vector<int> machine_of;
  Words hosts;  ///< Of each rank.
  bool link_is_broken = false;

  [[nodiscard]] int ranks() const { return team_.size(); }
  [[nodiscard]] int machines() const { return team_.machines(); }
  /// "rank 3", with its host's name if there are several machines.
  [[nodiscard]] std::string name_of(int rank) const;
  /// As name_of() for the first of them, with the number of the others.
  [[nodiscard]] std::string name_of(const std::vector<int>& some) const;
  /// The rank at fault in a broken step, and what happened to it.
  [[nodiscard]] std::string explain(const Replies& replies) const;

  /// Starts a stage that may use `share` of the time that is left.
  void begin(const std::string& stage, double share);
  [[nodiscard]] bool has_time() const { return !given_up_ && Clock::now() < stage_end_; }
  /// Why has_time() is false.
  [[nodiscard]] std::string why_stopped() const;
  /// Shows what the stage does now.
  void show(const std::string& detail);
  /// Ends the display of progress, and returns the seconds since the start.
  double end_progress();

  /// Has new workers describe their machines.
  [[nodiscard]] Replies survey();
  /// Makes sure that there are workers with a communicator. Returns what kept them from it, if anything.
  [[nodiscard]] std::optional<std::string> connect();
  /// Runs a step, on new workers if the last one broke. If those cannot connect, there are no replies, and no more
  /// time.
  [[nodiscard]] std::optional<Replies> run(const Json& step);
  /// Ends the workers in good order. Later ones get `changes` to their environment.
  void disconnect(const Environment& changes = {});
  void give_up() { given_up_ = true; }
  void dismiss(int code) { workers_.dismiss(code); }

  void add(const Finding& finding);
  [[nodiscard]] bool has_found(const char* kind) const;
  /// Whether rank 0 has the setting at `off`.
  [[nodiscard]] bool is_off(const char* setting) const;
  void leave_out(const std::string& text) { report["left_out"].push_back(text); }
  /// A line for a shell.
  void recommend(const std::string& line);

 private:
  [[nodiscard]] std::chrono::milliseconds step_limit() const;
  [[nodiscard]] std::chrono::milliseconds start_limit() const;
  [[nodiscard]] Replies ask(const Json& step, std::chrono::milliseconds limit);
  void start_workers();
  [[nodiscard]] bool allow_compilation(const Replies& replies);
  void note_fallbacks(const Replies& replies);
  void note_warnings(const Replies& replies);
  void draw(bool new_stage);

  Team& team_;
  Workers workers_;
  Environment changes_;
  bool may_compile_ = false;
  bool started_ = false;
  bool connected_ = false;
  bool given_up_ = false;
  std::set<std::string> warnings_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point end_;
  Clock::time_point stage_end_;
  Clock::time_point drawn_;
  std::string stage_;
  std::string detail_;
};

/// The ranks whose reply has `key`.
[[nodiscard]] std::vector<int> ranks_with(const Replies& replies, const char* key);
/// "1 link" or "2 links".
[[nodiscard]] std::string counted(std::uint64_t count, const char* noun);

}  // namespace tutti::tools::doctor
