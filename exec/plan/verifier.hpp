#pragma once

#include <span>

#include "exec/plan/job.hpp"

namespace tutti::exec {

/// Runs all ranks' plans on symbols. Throws MODULE for a deadlock, a race or a wrong result, in place or not.
void verify_plans(const PlanRecipe& recipe);

/// Checks that conflicting accesses are ordered in every run, and not only in `order`.
void check_races(const JobPlans& job, std::span<const StepId> order);
/// Checks the outputs. Without races, every order gives those of `order`.
void check_results(const JobPlans& job, std::span<const StepId> order);

}  // namespace tutti::exec
