#include "exec/geometry.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/bytes.hpp"
#include "device/kit/layout.hpp"

namespace tutti::exec {
namespace {

constexpr std::uint32_t kKibi = 1024;
constexpr std::uint32_t kMebi = kKibi * kKibi;
constexpr std::uint32_t kLanesOnOwnGpu = 32;
/// More would leave no multiprocessor to the kernels of a rank that the others wait for.
constexpr std::uint32_t kMostLanes = 64;
constexpr std::uint32_t kLargestTile = 2 * kMebi;
static_assert(kit::header_wire_bytes(kit::header_value(0, kLargestTile)) == kLargestTile);
constexpr std::uint32_t kLongShare = 16 * kKibi;
constexpr std::uint32_t kMostWideLinks = 4;

/// Splits a link's memory among its lanes and slots.
kit::QueueShape queue_within(std::uint64_t link_bytes, std::uint32_t lanes, std::uint32_t depth, std::uint32_t least,
                             std::uint32_t most) {
  const auto payload = std::clamp<std::uint64_t>(link_bytes / lanes / depth / kKibi * kKibi, least, most);
  return {lanes, depth, static_cast<std::uint32_t>(payload) + kit::kSlotOverhead, 0};
}

}  // namespace

Geometry::Geometry(const transport::Topology& topology, std::uint32_t max_channels)
    : ranks_{static_cast<std::uint32_t>(topology.size())},
      on_gpu_{topology.view().gpu_rank_count != 0},
      networked_{topology.view().machine_count > 1} {
  if (!on_gpu_) return;
  lanes_ = quick_lanes_ = kMostLanes;
  for (std::int32_t rank = 0; rank < topology.size(); ++rank) {
    const transport::Place& place = topology.place(rank);
    if (!place.on_gpu) continue;
    const auto mates = static_cast<std::uint32_t>(topology.gpu_mates(rank).size());
    const bool phases = topology.sharing(rank) == TUTTI_SHARING_PHASES;
    // All ranks' blocks must be resident at once, unless the ranks take turns.
    std::uint32_t room = static_cast<std::uint32_t>(place.multiprocessors) * kit::kBlocksPerMultiprocessor;
    if (!phases) room /= mates;
    quick_lanes_ = std::min(quick_lanes_, std::bit_floor(std::max(room / kit::kBlocksPerMultiprocessor, 1U)));
    if (mates == 1 && max_channels == 0) room = std::min(room, kLanesOnOwnGpu);
    lanes_ = std::min(lanes_, std::bit_floor(std::max(room, 1U)));
    time_sliced_ = time_sliced_ || phases;
  }
  // A CPU thread serves every lane of a host rank or a network link.
  if (max_channels == 0 && (networked_ || topology.view().gpu_rank_count != topology.size())) {
    lanes_ = std::min(lanes_, 8U);
  }
  if (max_channels != 0) lanes_ = std::min(lanes_, max_channels);
  quick_lanes_ = std::min(quick_lanes_, lanes_);
}

kit::QueueShape Geometry::queue(Family family) const {
  const std::uint32_t peers = std::max(ranks_ - 1, 1U);
  switch (family) {
    case Family::kPull:
    case Family::kPush:
      return {lanes_, 1, kit::kSlotOverhead, 0};
    case Family::kCheck:
      return {1, 16, kit::kSlotOverhead, 1};
    case Family::kFlagged: {
      kit::QueueShape shape = on_gpu_ ? queue_within(7 * kMebi / 2 / peers, quick_lanes_, 2, 2 * kKibi, 32 * kKibi)
                                      : queue_within(0, 1, 4, 8 * kKibi, 8 * kKibi);
      shape.flagged = 1;
      return shape;
    }
    default:
      break;
  }
  const bool wide = family == Family::kWide;
  if (!on_gpu_) {
    // Small enough to stay in cache between two cores; a network wants more in flight.
    const std::uint32_t most = networked_ ? 256 * kKibi : 64 * kKibi;
    return queue_within(wide ? 2 * kMebi : 8 * kMebi / peers, 1, 8, 4 * kKibi, most);
  }
  // Ranks that take turns move one queue-full a turn, so theirs are larger. With two, a slot of every lane
  // holds one of PyTorch's 25 MiB buckets.
  const std::uint32_t scale = time_sliced_ ? std::max(2U, 64 / ranks_ / ranks_) : 1;
  if (wide)
    return queue_within(std::uint64_t{4} * kMebi * scale, lanes_, 2, 4 * kKibi,
                        std::min(256 * kKibi * scale, kLargestTile));
  const std::uint32_t all_links = (family == Family::kTransfer ? 7 : 14) * kMebi;
  return queue_within(std::uint64_t{all_links} * scale / peers, lanes_, 2, 4 * kKibi, 256 * kKibi);
}

Family Geometry::family(const tutti_shape_t& shape, tutti_wire wire) {
  switch (wire) {
    case TUTTI_WIRE_FLAGGED:
      return Family::kFlagged;
    case TUTTI_WIRE_PULL:
      return Family::kPull;
    case TUTTI_WIRE_PUSH:
      return Family::kPush;
    default:
      return shape.max_links != 0 && shape.max_links <= kMostWideLinks ? Family::kWide : Family::kNarrow;
  }
}

Cut Geometry::cut(const tutti_shape_t& shape, const tutti_call_facts_t& call, bool uneven) const {
  const bool bulk = (shape.wires & kit::kBulk) != 0;
  const bool flagged = (shape.wires & kit::kFlagged) != 0;
  const std::uint64_t granule = std::uint64_t{shape.granule} * call.element_bytes;

  std::uint64_t most = on_gpu_ ? kLargestTile : 16 * kMebi;  // A loan is no slot, but an abort waits for it.
  if (bulk || shape.scratch_slots != 0) {
    const std::uint64_t slot = queue(family(shape, TUTTI_WIRE_BULK)).slot_bytes - kit::kSlotOverhead;
    most = shape.wire_bytes == 0 ? slot : std::min(slot / shape.wire_bytes * granule, most);
  }
  if (flagged) most = std::min<std::uint64_t>(most, (queue(Family::kFlagged).slot_bytes - kit::kSlotOverhead) / 2);
  // Parts and tiles start on cache lines where granules allow it.
  std::uint64_t unit = std::lcm(granule, std::uint64_t{128});
  if (shape.granule > 1 && unit > most / 4) unit = granule;
  most = most / unit * unit;
  if (most == 0) return {1, 0, 0, 1};

  const std::uint64_t block_bytes = call.count * call.element_bytes;
  Cut cut;
  cut.part_bytes = shape.parts == 1 ? block_bytes : round_up((block_bytes + shape.parts - 1) / shape.parts, unit);
  const bool sized = !uneven || call.count != 0;
  // A second block on a multiprocessor only helps to hide the fences between a long call's slots.
  const bool is_long = !sized || (bulk && cut.part_bytes >= std::uint64_t{lanes_} * kLongShare);
  cut.lanes = is_long && !flagged ? lanes_ : quick_lanes_;
  if (call.max_blocks != 0) cut.lanes = std::min(cut.lanes, call.max_blocks);
  if (sized) {
    // What a block takes in one pass of its threads; less than that gains nothing from another block. Each phase costs
    // every lane a few trips to host memory.
    const std::uint64_t share =
        time_sliced_ ? 4 * kLongShare : (flagged ? (shape.parts > 2 ? 1 : 2) * kKibi : 4 * kKibi);
    cut.lanes = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(cut.part_bytes / share, 1, cut.lanes));
  }
  const std::uint64_t lane_bytes = std::max<std::uint64_t>((cut.part_bytes + cut.lanes - 1) / cut.lanes, 1);
  cut.tiles = (lane_bytes + most - 1) / most;
  cut.tile_bytes = static_cast<std::uint32_t>(uneven ? most : round_up((lane_bytes + cut.tiles - 1) / cut.tiles, unit));
  return cut;
}

}  // namespace tutti::exec
