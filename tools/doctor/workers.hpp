#pragma once

#include <functional>
#include <memory>

#include "bench/team.hpp"
#include "common/json.hpp"
#include "doctor/worker_process.hpp"

namespace tutti::tools::doctor {

/// What the workers made of one step.
struct Replies {
  std::vector<Json> of;       ///< Each rank's; an object. It has the key "error" if that rank did not finish the step.
  std::vector<int> culprits;  ///< The ranks that are most likely to have caused the errors; empty if there were none.

  [[nodiscard]] bool broken() const { return !culprits.empty(); }
  /// What happened to the first culprit, to follow its name.
  [[nodiscard]] std::string error() const { return of.at(culprits.at(0)).at("error"); }
};

/// The workers of all ranks. A *worker* is a rank's child process, which does all that may crash or hang. So the
/// launcher's own processes survive to name the fault, and to start new workers.
///
/// Rank 0 gives the orders, and the other ranks call follow().
class Workers {
 public:
  /// Workers get `environment`. `on_wait` is called a few times a second while a step runs.
  Workers(Team& team, Environment environment, std::function<void()> on_wait = [] {});

  /// Replaces the workers by new ones, with `changes` to their environment.
  void restart(const Environment& changes);
  /// Has all workers do one of the steps in worker.cpp. After a broken step they need a restart.
  [[nodiscard]] Replies run(const Json& step, std::chrono::milliseconds limit);
  /// Lets the workers exit. One that does so badly has an error.
  [[nodiscard]] Replies stop(std::chrono::milliseconds limit);
  /// Makes follow() return `code`.
  void dismiss(int code);

  [[nodiscard]] int follow();

 private:
  /// Returns rank 0's order.
  Json share(const Json& order);
  Replies obey(const Json& order);
  [[nodiscard]] Json await(Json step, std::chrono::milliseconds limit);
  [[nodiscard]] Replies collect(const Json& reply);

  Team& team_;
  Environment environment_;
  std::function<void()> on_wait_;
  std::unique_ptr<WorkerProcess> process_;
};

/// One line, whatever bytes its texts hold.
[[nodiscard]] inline std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// The main function of a worker.
[[nodiscard]] int run_worker();

}  // namespace tutti::tools::doctor
