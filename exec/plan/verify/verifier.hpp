#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "exec/plan/verify/global_plan.hpp"

namespace tutti::exec {

/// What the outputs must hold.
enum class ResultCheck : std::uint8_t {
  kExact,     ///< The pattern's result: each input once, with right weights and the same bits on all ranks.
  kDataFlow,  ///< Each input reaches the outputs that need it, in any order and any number of times.
  kNone
};

/// The defaults ask for the whole proof, in about two gigabytes at most.
struct VerifierOptions {
  std::size_t most_operands = std::size_t{1} << 25U;  ///< In all ranks' plans together.
  std::uint64_t most_visits = UINT64_MAX;             ///< See SearchBudget.
  ResultCheck results = ResultCheck::kExact;
  bool check_max_links = true;
};

/// What the verifier learnt about plans in which it found no fault.
struct PlanFindings {
  std::uint32_t most_tiles = 0;  ///< That one rank sends to others, or receives from them, in one pass of its plan.
  bool complete = true;          ///< False if a search stopped at `most_visits`.
};

/// Runs all ranks' plans on symbols. Throws MODULE for a deadlock, a race or a wrong result, in place or not, and
/// UNSUPPORTED if they have too many operands.
PlanFindings verify_plans(const PlanRecipe& recipe, const VerifierOptions& options = {});

/// Bounds the searches whose time can grow faster than the plans do. It counts the nodes that they visit, never the
/// clock, so all ranks stop at the same place.
class SearchBudget {
 public:
  explicit SearchBudget(std::uint64_t visits) : limit_{visits} {}

  void spend(std::uint64_t visits) { spent_ += visits; }
  [[nodiscard]] bool exhausted() const { return spent_ > limit_; }

 private:
  std::uint64_t limit_;
  std::uint64_t spent_ = 0;
};

/// Checks that conflicting accesses are ordered in every run, and not only in `order`.
void check_races(const GlobalPlan& plans, std::span<const StepId> order, SearchBudget& budget);
/// Checks the outputs. Without races, every order gives those of `order`.
void check_results(const GlobalPlan& plans, std::span<const StepId> order, ResultCheck check, SearchBudget& budget);

}  // namespace tutti::exec
