#include "exec/plan/verifier.hpp"

#include <algorithm>

namespace tutti::exec {
namespace {

void check_max_links(const JobPlans& job) {
  const std::uint32_t stated = job.recipe().shape.max_links;
  const LinkCount& most = job.most_links();
  if (stated == 0 || most.links <= stated) return;
  job.reject("a wrong shape", fmt::format("rank {} receives on more than `max_links` = {} {} links", most.rank, stated,
                                          kWireNames.at(most.wire)));
}

std::uint32_t most_messages(const JobPlans& job) {
  std::vector<std::uint32_t> sent(static_cast<std::size_t>(job.ranks()));
  std::vector<std::uint32_t> received(sent.size());
  std::uint32_t most = 0;
  for (StepId id = 0; id < job.steps().size(); ++id) {
    const std::int32_t rank = job.steps()[id].rank;
    for (const JobOperand& to : job.destinations(id)) {
      if (!is_link(to) || to.index == rank) continue;
      most = std::max({most, ++sent[static_cast<std::size_t>(rank)], ++received[static_cast<std::size_t>(to.index)]});
    }
  }
  return most;
}

}  // namespace

PlanFindings verify_plans(const PlanRecipe& recipe, const VerifierOptions& options) {
  const JobPlans job{recipe, options.most_operands};
  if (options.check_max_links) check_max_links(job);
  const std::vector<StepId> order = schedule(job);
  SearchBudget races{options.most_visits};
  SearchBudget results{options.most_visits};
  // A barrier has no elements, so it cannot race, and may hear from a rank twice and in any order.
  const bool barrier = recipe.pattern == &kBarrier;
  if (!barrier) check_races(job, order, races);
  // Without a root, a right result means that links lead from every rank to every other, as signatures need.
  if (options.results != ResultCheck::kNone) {
    check_results(job, order, barrier ? ResultCheck::kDataFlow : options.results, results);
  }
  return {most_messages(job), !races.exhausted() && !results.exhausted()};
}

}  // namespace tutti::exec
