#include <algorithm>

#include "bench/nccl_library.hpp"
#include "bench/report.hpp"
#include "bench/session.hpp"
#include "common/problem.hpp"

namespace tutti::tools {
namespace {

int bench_rank(Team& team, const BenchOptions& options, const Sweep& sweep, const SessionChoices& choices,
               const std::string& nccl_version) {
  const std::vector<Case> cases = sweep.cases(team.size());
  Session session{team, choices, cases};
  std::optional<Report> report;
  if (team.rank() == 0) {
    Setup setup = session.setup();
    setup.baseline_version = nccl_version;
    report.emplace(setup, options.json);
  }
  bool any_ran = false;
  bool any_wrong = false;
  for (const Case& what : cases) {
    const Outcome outcome = session.run(what, options.sweep.algorithms, options.sweep.tolerance);
    if (report) report->add(outcome);
    for (const Figure& figure : outcome.tutti) {
      any_ran = any_ran || !figure.declined;
      any_wrong = any_wrong || figure.wrong;
    }
  }
  if (report) {
    const CostSummary costs{session.tutti_costs(), info_of(session.comm()), session.baseline_costs()};
    report->finish(options.costs ? std::optional{costs} : std::nullopt);
    if (!any_ran) fmt::print(stderr, "tutti: every call was declined, so nothing was measured\n");
  }
  session.finish();
  return any_ran && !any_wrong ? 0 : 1;
}

}  // namespace

int bench_command(const BenchOptions& options) {
  const Sweep sweep{options.sweep};
  const int ranks = ranks_to_start(options.job, sweep.default_ranks());
  if (ranks > 0) static_cast<void>(sweep.cases(ranks));  // Reports a bad option once, not from every rank.

  SessionChoices choices = choose_session(options.job, options.sweep, ranks);
  choices.nccl = !options.nccl.empty();
  choices.nccl_all_types = options.nccl_all_types;
  choices.costs = options.costs;
  if (choices.nccl && !choices.gpu) throw Problem{"--nccl needs GPU ranks"};
  const std::string nccl_version = choices.nccl ? load_nccl(options.nccl) : "";
  return run_team(options.job, sweep.default_ranks(),
                  [&](Team& team) { return bench_rank(team, options, sweep, choices, nccl_version); });
}

}  // namespace tutti::tools
