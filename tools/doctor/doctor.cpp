#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "common/problem.hpp"
#include "common/text.hpp"
#include "doctor/stages.hpp"
#include "inspect/printable.hpp"

namespace tutti::tools {
namespace doctor {
namespace {

constexpr int kFailed = 1;
constexpr int kNoReport = 2;
constexpr int kLeastTeamTimeoutMs = 30000;
constexpr int kHostRanks = 4;
constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 30;

/// Takes the user's environment for the workers. This process is left with one in which it reaches the other ranks
/// in the plainest way, so that it depends on little of what is examined.
Environment take_environment(DoctorOptions& options) {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  environment.erase("TUTTI_TOKEN");  // Workers meet through ids, and what they never had cannot reach the report.
  if (const auto multicast = environment.extract("TUTTI_MULTICAST")) {
    const std::string value = canonical_name(multicast.mapped());
    const bool off = value.empty() || value == "off" || value == "false" || value == "no" || value == "0";
    options.multicast = off ? "off" : value;
  }
  for (const char* name :
       {"TUTTI_MODULE_PATH", "TUTTI_ALGORITHM", "TUTTI_TUNING_FILE", "TUTTI_TRACE", "TUTTI_RECORD", "UCX_NET_DEVICES"})
    unsetenv(name);
  setenv("UCX_TLS", "tcp", 1);
  return environment;
}

/// One for each GPU. A single GPU gets two, since one rank would have no links.
int default_ranks(const DoctorOptions& options) {
  return options.home != "host" && uses_gpu("auto") ? std::max(2, cuda().device_count) : kHostRanks;
}

void save(const Examination& exam) { write_file(exam.options.report, json_text(exam.report)); }

/// Returns false if the ranks have lost each other.
bool run_stages(Examination& exam) {
  try {
    if (!examine_machines(exam)) {
      exam.leave_out("links, memory, variants and multicast: they need a communicator");
      return true;
    }
    save(exam);
    if (std::ranges::count(exam.options.only, "links") != 0) examine_links(exam);
    save(exam);
    examine_calls(exam);
    exam.disconnect();
    const Json& report = exam.report;
    if (report["links"].empty() && report["memory"].empty() && report["calls"].empty() && !report["left_out"].empty())
      exam.add(
          {Severity::kFailure, "nothing_tried", "No link and no call was tried", "See what was left out, and why"});
    return true;
  } catch (const Problem& problem) {
    exam.add({Severity::kFailure, "cut_short", fmt::format("The examination was cut short: {}", problem.what()), ""});
    exam.leave_out("all that is not listed");
    return false;
  }
}

int lead(Team& team, const DoctorOptions& options, const Environment& environment) {
  Examination exam{team, options, environment};
  try {
    save(exam);
  } catch (const Problem& problem) {
    fmt::print(stderr, "tutti: {}; name another file with --report\n", problem.what());
    exam.dismiss(kNoReport);
    return kNoReport;
  }
  const bool together = run_stages(exam);
  const Json& findings = exam.report["findings"];
  const bool passed =
      std::none_of(findings.begin(), findings.end(), [](const Json& each) { return each["severity"] == "failure"; });
  exam.report["passed"] = passed;
  exam.report["finished"] = together;
  exam.report["seconds"] = exam.end_progress();
  print_summary(exam.report, options.report);
  save(exam);
  const int code = passed ? 0 : kFailed;
  if (together) {
    exam.dismiss(code);
  } else {
    team.abort();
  }
  return code;
}

int follow(Team& team, const Environment& environment) {
  try {
    return Workers{team, environment}.follow();
  } catch (const Problem& problem) {
    // Rank 0 reports the failure, unless it is the one that was lost. A launcher ends it as soon as this rank exits.
    if (team.rank() == 1) team.report(problem);
    team.abort();
    std::this_thread::sleep_for(std::chrono::seconds{1});
    return kFailed;
  }
}

}  // namespace
}  // namespace doctor

int doctor_command(const DoctorOptions& given) {
  if (given.worker) return doctor::run_worker();
  DoctorOptions options = given;
  if (!options.size.empty() &&
      (parse_size(options.size) < sizeof(float) || parse_size(options.size) > doctor::kMostBytes))
    throw Problem{"--size is {}; give 4 to 1G", options.size};
  const JobOptions job{.ranks = options.ranks, .timeout_ms = std::max(options.timeout_ms, doctor::kLeastTeamTimeoutMs)};
  const bool starts_ranks = ranks_to_start(job, 1) != 0;
  if (starts_ranks) setenv("TUTTI_INTERFACE", "lo", 0);
  std::signal(SIGCHLD, SIG_DFL);  // If it came ignored, the workers' exit codes would be lost.
  const Environment environment = doctor::take_environment(options);
  const int ranks = starts_ranks && options.ranks == 0 ? doctor::default_ranks(options) : 0;
  try {
    return run_team(job, ranks, [&](Team& team) {
      return team.rank() == 0 ? doctor::lead(team, options, environment) : doctor::follow(team, environment);
    });
  } catch (const Problem& problem) {
    fmt::print(stderr, "FAILED, with no report: the ranks cannot meet: {}\n", printable(problem.what()));
    return doctor::kFailed;
  }
}

}  // namespace tutti::tools
