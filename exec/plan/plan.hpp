#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <span>
#include <vector>

namespace tutti::exec {

struct PlanStep {
  std::uint32_t part = 0;
  std::int32_t block = 0;
  std::uint32_t first_operand = 0;  ///< Sources, then destinations.
  std::uint32_t source_count = 0;
  std::uint32_t destination_count = 0;
};

struct PlanChannel {
  std::uint32_t first_step = 0;
  std::uint32_t step_count = 0;
};

/// One rank's plan, checked against every rule of <tutti/module.h> that one rank can check. Defaults are filled in:
/// `parts`, `wires`, `granule` and weights are never 0, and no channel is empty.
struct Plan {
  tutti_shape_t shape{};
  std::vector<PlanChannel> channels;
  std::vector<PlanStep> steps;
  std::vector<tutti_operand_t> operands;

  [[nodiscard]] std::span<const tutti_operand_t> sources(const PlanStep& step) const {
    return std::span{operands}.subspan(step.first_operand, step.source_count);
  }
  [[nodiscard]] std::span<const tutti_operand_t> destinations(const PlanStep& step) const {
    return std::span{operands}.subspan(step.first_operand + step.source_count, step.destination_count);
  }
};

}  // namespace tutti::exec
