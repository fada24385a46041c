#include "exec/plan/verify/verifier.hpp"

#include <algorithm>

namespace tutti::exec {
namespace {

std::uint32_t most_tiles(const GlobalPlan& plans) {
  std::vector<std::uint32_t> sent(static_cast<std::size_t>(plans.ranks()));
  std::vector<std::uint32_t> received(sent.size());
  std::uint32_t most = 0;
  for (StepId id = 0; id < plans.steps().size(); ++id) {
    const std::int32_t rank = plans.steps()[id].rank;
    for (const GlobalOperand& to : plans.destinations(id)) {
      if (!is_link(to) || to.index == rank) continue;
      const std::uint32_t run = plans.steps()[id].run;
      most = std::max(
          {most, sent[static_cast<std::size_t>(rank)] += run, received[static_cast<std::size_t>(to.index)] += run});
    }
  }
  return most;
}

}  // namespace

PlanFindings verify_plans(const PlanRecipe& recipe, const VerifierOptions& options) {
  const GlobalPlan plans{recipe, options.most_operands, options.check_max_links};
  const std::vector<StepId> order = schedule(plans);
  SearchBudget races{options.most_visits};
  SearchBudget results{options.most_visits};
  // A barrier has no elements, so it cannot race, and may hear from a rank twice and in any order.
  const bool barrier = recipe.pattern == &kBarrier;
  if (!barrier) check_races(plans, order, races);
  // Without a root, a right result means that links lead from every rank to every other, as signatures need.
  if (options.results != ResultCheck::kNone) {
    check_results(plans, order, barrier ? ResultCheck::kDataFlow : options.results, results);
  }
  return {most_tiles(plans), !races.exhausted() && !results.exhausted()};
}

}  // namespace tutti::exec
