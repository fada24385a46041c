#include "exec/plan/verifier.hpp"

namespace tutti::exec {

void verify_plans(const PlanRecipe& recipe) {
  const JobPlans job{recipe};
  const std::vector<StepId> order = schedule(job);
  if (recipe.pattern != &kBarrier) check_races(job, order);
  // Without a root, a right result means that links lead from every rank to every other, as signatures need.
  check_results(job, order);
}

}  // namespace tutti::exec
