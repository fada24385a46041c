#pragma once

#include <tutti/module.h>

#include <algorithm>
#include <iterator>
#include <numeric>

#include "core/select/costs.hpp"

namespace tutti::core {

/// Runs are packed into messages and unpacked again in pieces: by a CPU a tile of one block at a time, and by a GPU
/// block 8 bytes a thread. These are nominal figures for both passes, not measurements.
inline constexpr double kHostMicrosecondsPerPiece = 0.02;
inline constexpr double kGpuMicrosecondsPerPiece = 0.005;
inline constexpr double kGpuPieceBytes = 8;

/// The time of a plan with runs. Such plans forward through memory within one channel, so their tiles do not overlap,
/// and each pays for all hops.
[[nodiscard]] inline double microseconds_with_runs(const CostModel& costs, tutti_estimate_t estimate,
                                                   const exec::Cut& cut, bool rooted) {
  for (double& hops : estimate.hops) hops *= static_cast<double>(cut.tiles);
  const bool on_gpu = costs.ranks_per_gpu() != 0;
  const double tile = std::max(std::min<double>(cut.tile_bytes, static_cast<double>(cut.part_bytes)), 1.0);
  const double bytes = std::accumulate(std::begin(estimate.bytes), std::end(estimate.bytes), 0.0);
  const double pieces = 1 + (bytes / (on_gpu ? std::min(tile, kGpuPieceBytes) * cut.lanes : tile));
  return costs.microseconds(estimate, cut, rooted) +
         (pieces * (on_gpu ? kGpuMicrosecondsPerPiece : kHostMicrosecondsPerPiece));
}

}  // namespace tutti::core
