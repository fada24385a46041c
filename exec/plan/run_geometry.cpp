// The links and tiles of plans whose steps move runs of blocks.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/bytes.hpp"
#include "exec/plan/geometry.hpp"

namespace tutti::exec {

/// A slot holds the widest element of every rank's block. Such plans serve short calls, so few lanes are enough.
QueueSize Geometry::queue_of_runs() const {
  constexpr std::uint32_t kMostRunLanes = 4;
  constexpr std::uint64_t kSmallestSlot = std::uint64_t{64} << 10U;
  const std::uint64_t wanted = std::bit_ceil(facts_.ranks * sizeof(std::uint64_t));
  return {std::min(facts_.quick_lanes, kMostRunLanes), 2,
          static_cast<std::uint32_t>(std::clamp<std::uint64_t>(wanted, kSmallestSlot, kLargestTile))};
}

/// A message holds a tile of each block of its run.
Cut Geometry::cut_runs(const tutti_shape_t& shape, const tutti_call_facts_t& call) const {
  constexpr std::uint64_t kWord = 8;
  constexpr std::uint64_t kLaneShare = 4096;  // Of a message: a GPU block takes about that in one pass.
  const QueueSize size = queue_of_runs();
  const std::uint64_t room = size.payload_bytes / shape.longest_run;
  const std::uint64_t granule = std::uint64_t{shape.granule} * call.element_bytes;
  const std::uint64_t unit = std::lcm(granule, kWord) <= room ? std::lcm(granule, kWord) : granule;
  const std::uint64_t most = room / unit * unit;
  if (most == 0) return {1, 0, 0, 1};

  const std::uint64_t block_bytes = call.count * call.element_bytes;
  Cut cut;
  cut.part_bytes = shape.parts == 1 ? block_bytes : round_up((block_bytes + shape.parts - 1) / shape.parts, unit);
  const std::uint64_t share = std::max(kLaneShare / shape.longest_run, unit);
  const std::uint32_t lanes = call.max_blocks != 0 ? std::min(size.lanes, call.max_blocks) : size.lanes;
  cut.lanes = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(cut.part_bytes / share, 1, lanes));
  const std::uint64_t lane_bytes = std::max<std::uint64_t>((cut.part_bytes + cut.lanes - 1) / cut.lanes, 1);
  cut.tiles = (lane_bytes + most - 1) / most;
  cut.tile_bytes = static_cast<std::uint32_t>(round_up((lane_bytes + cut.tiles - 1) / cut.tiles, unit));
  return cut;
}

}  // namespace tutti::exec
