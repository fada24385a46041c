#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "exec/plan/verify/global_plan.hpp"

namespace tutti::exec {

/// One part of one block of one rank's input or output.
struct Cell {
  std::int32_t rank = 0;
  bool is_input = false;
  std::int32_t block = 0;
  std::uint32_t part = 0;

  bool operator==(const Cell&) const = default;
  [[nodiscard]] std::string name() const {
    return fmt::format("part {} of {} block {} of rank {}", part, is_input ? "input" : "output", block, rank);
  }
};

/// The cell that an operand of an active step touches at one place of its run: its own rank's, or a peer's on a
/// zero-copy link.
[[nodiscard]] inline std::optional<Cell> cell_of(const GlobalPlan& plans, StepId id, const GlobalOperand& operand,
                                                 std::uint32_t place) {
  const GlobalOperand* buffer = &operand;
  if (is_zero_copy(operand)) {
    id = operand.partner;
    buffer = (operand.wire == TUTTI_WIRE_PULL ? plans.sources(id) : plans.destinations(id)).data();
  }
  if (!is_buffer(*buffer)) return std::nullopt;
  const GlobalStep& step = plans.steps()[id];
  const auto block = static_cast<std::int32_t>(index_at(*buffer, place, step.width, plans.ranks()));
  return Cell{step.rank, buffer->kind == TUTTI_OPERAND_INPUT, block, step.part};
}

/// A `T` for each cell of every rank's output.
template <typename T>
class OutputCells {
 public:
  explicit OutputCells(const GlobalPlan& plans) : parts_{plans.recipe().shape.parts} {
    std::size_t blocks = 0;
    for (std::int32_t rank = 0; rank < plans.ranks(); ++rank) {
      first_block_.push_back(blocks);
      blocks += static_cast<std::size_t>(plans.recipe().blocks(false, rank));
    }
    cells_.resize(blocks * parts_);
  }

  T& operator[](const Cell& cell) {
    const std::size_t block = first_block_[static_cast<std::size_t>(cell.rank)] + static_cast<std::size_t>(cell.block);
    return cells_[(block * parts_) + cell.part];
  }

 private:
  std::uint32_t parts_;
  std::vector<std::size_t> first_block_;
  std::vector<T> cells_;
};

}  // namespace tutti::exec
