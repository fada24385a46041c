/// @file
/// Where the tiles of a step that moves a run of blocks lie, on a GPU or a CPU.
#pragma once

#include <cstdint>

#include "../abi/layout.hpp"

namespace tutti::kit {

/// Joins a kernel's set of wires if it moves runs. Other kernels have no code for them.
inline constexpr std::uint32_t kMovesRuns = 1U << 16U;

/// How far operand `which` has its tile for `place` of the run from its tile for place 0; it wraps if that lies before.
/// `operands` are the step's. A message holds the tiles, of `bytes` each, with no gaps.
TUTTI_HOST_DEVICE std::uint64_t run_offset(const Call& call, const Step& step, const Operand* operands,
                                           std::uint32_t which, std::uint32_t place, std::uint32_t bytes) {
  const Operand operand = operands[which];
  if (operand.kind == TUTTI_OPERAND_LINK) return std::uint64_t{place} * bytes;
  const Spacing spacing = reinterpret_cast<const Spacing*>(operands + step.operand_count)[which];
  const std::int64_t ahead = (std::int64_t{place / spacing.width} * spacing.stride) + (place % spacing.width);
  if (operand.kind == TUTTI_OPERAND_SCRATCH) return static_cast<std::uint64_t>(ahead) * call.lanes * call.tile_bytes;
  const std::int64_t ranks = call.rank_count;
  const std::int64_t rest = (operand.index + ahead) % ranks;
  return static_cast<std::uint64_t>((rest < 0 ? rest + ranks : rest) - operand.index) * call.block_bytes;
}

}  // namespace tutti::kit
