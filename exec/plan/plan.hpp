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
  std::uint32_t run = 1;
  std::uint32_t width = 1;
};

/// The block or scratch tile that an operand names at one place of its step's run.
[[nodiscard]] constexpr std::int64_t index_at(const tutti_operand_t& operand, std::uint32_t place, std::uint32_t width,
                                              std::int32_t ranks) {
  const std::int64_t index = operand.index + (std::int64_t{place / width} * operand.stride) + (place % width);
  return operand.kind == TUTTI_OPERAND_SCRATCH ? index : ((index % ranks) + ranks) % ranks;
}

struct PlanChannel {
  std::uint32_t first_step = 0;
  std::uint32_t step_count = 0;
};

/// One rank's plan, checked against every rule of <tutti/module.h> that one rank can check. Defaults are filled in:
/// `parts`, `wires`, `granule` and weights are never 0, and no channel is empty. An operand has a stride if, and only
/// if, it is no link and its step has a run of several blocks.
struct Plan {
  tutti_shape_t shape{};
  std::vector<PlanChannel> channels;
  std::vector<PlanStep> steps;
  std::vector<tutti_operand_t> operands;
  std::size_t block_operands = 0;  ///< Each operand counts once for each block of its run.

  [[nodiscard]] std::span<const tutti_operand_t> sources(const PlanStep& step) const {
    return std::span{operands}.subspan(step.first_operand, step.source_count);
  }
  [[nodiscard]] std::span<const tutti_operand_t> destinations(const PlanStep& step) const {
    return std::span{operands}.subspan(step.first_operand + step.source_count, step.destination_count);
  }
};

}  // namespace tutti::exec
