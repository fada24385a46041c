#pragma once

#include <tutti/module.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/vocabulary.hpp"
#include "exec/plan/plan.hpp"

namespace tutti::exec {

inline constexpr std::array<const char*, 4> kWireNames{"bulk", "flagged", "pull", "push"};

/// What the plans of all ranks for one call are made from.
struct PlanRecipe {
  std::string_view name;  ///< "module/variant", for errors.
  const tutti_module_t* module = nullptr;
  std::uint32_t variant = 0;
  const Pattern* pattern = nullptr;
  const tutti_topology_t* topology = nullptr;
  tutti_shape_t shape{};  ///< With its defaults filled in.
  std::int32_t root = 0;

  /// How many blocks the input, or else the output, has on `rank`.
  [[nodiscard]] std::int32_t blocks(bool of_input, std::int32_t rank) const {
    return block_count(of_input ? pattern->input : pattern->output, topology->rank_count, rank == root);
  }
};

/// The module gave one rank no plan, or one that breaks a rule which that rank can check alone.
class MalformedPlan : public Error {
 public:
  MalformedPlan(std::int32_t rank, const std::string& text) : Error{TUTTI_ERROR_MODULE, text}, rank_{rank} {}
  [[nodiscard]] std::int32_t rank() const noexcept { return rank_; }

 private:
  std::int32_t rank_;
};

/// Asks the module for the plan of `rank`. Throws MalformedPlan, or UNSUPPORTED as soon as the plan has more than
/// `most_operands`, counted as Plan::block_operands.
[[nodiscard]] Plan build_plan(const PlanRecipe& recipe, std::int32_t rank, std::size_t most_operands = SIZE_MAX);

/// Throws UNSUPPORTED, because the plans exceed a verification's limit.
[[noreturn]] void refuse_as_too_large(const PlanRecipe& recipe);

/// Throws std::bad_alloc if a module's `reason` for declining, which may be null, is that an allocation failed. That
/// happens on one rank only, so it must not steer selection.
void rethrow_out_of_memory(const char* reason);

[[nodiscard]] constexpr bool is_buffer(const tutti_operand_t& operand) { return operand.kind <= TUTTI_OPERAND_OUTPUT; }
[[nodiscard]] constexpr bool is_link(const tutti_operand_t& operand) { return operand.kind == TUTTI_OPERAND_LINK; }
[[nodiscard]] constexpr bool is_link(const tutti_operand_t& operand, tutti_wire wire) {
  return is_link(operand) && operand.wire == wire;
}
[[nodiscard]] constexpr bool is_zero_copy(const tutti_operand_t& operand) {
  return is_link(operand, TUTTI_WIRE_PULL) || is_link(operand, TUTTI_WIRE_PUSH);
}

/// Names a link among those with one end on `rank`, in one direction.
[[nodiscard]] constexpr std::uint32_t link_key(std::int32_t rank, const tutti_operand_t& link) {
  return (((static_cast<std::uint32_t>(rank) * kWireNames.size()) + link.wire) * TUTTI_MAX_TAGS) + link.tag;
}

/// A step's extent names the length of its data: its part or, where blocks differ in length, its block. Steps of one
/// extent have the same length on all ranks.
[[nodiscard]] std::uint32_t extent_of(const PlanRecipe& recipe, std::int32_t rank, const Plan& plan,
                                      const PlanStep& step);

}  // namespace tutti::exec
