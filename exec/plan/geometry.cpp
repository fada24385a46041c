#include "exec/plan/geometry.hpp"

#include <algorithm>
#include <numeric>

#include "base/bytes.hpp"

namespace tutti::exec {
namespace {

constexpr std::uint32_t kKibi = 1024;
constexpr std::uint32_t kMebi = kKibi * kKibi;
constexpr std::uint32_t kLongShare = 16 * kKibi;
constexpr std::uint32_t kMostWideLinks = 4;

/// Splits a link's memory among its lanes and slots. Slots round up, since a part that just misses its slots takes two
/// passes, and parts are mostly powers of two.
QueueSize queue_within(std::uint64_t link_bytes, std::uint32_t lanes, std::uint32_t depth, std::uint32_t least,
                       std::uint32_t most) {
  const auto payload = std::clamp<std::uint64_t>(round_up(link_bytes / lanes / depth, kKibi), least, most);
  return {lanes, depth, static_cast<std::uint32_t>(payload)};
}

}  // namespace

/// A GPU's sizes were tuned on one H200, where all links of a family should stay in its 50 MB of L2 together.
QueueSize Geometry::queue(Family family) const {
  const std::uint32_t peers = std::max(facts_.ranks - 1, 1U);
  switch (family) {
    case Family::kPull:
    case Family::kPush:
      return {facts_.lanes, 1, 0};
    case Family::kRuns:
      return queue_of_runs();
    case Family::kCheck:
      return {1, 16, 0};
    case Family::kFlagged:
      return facts_.on_gpu ? queue_within(7 * kMebi / 2 / peers, facts_.quick_lanes, 2, 2 * kKibi, 32 * kKibi)
                           : queue_within(0, 1, 4, 8 * kKibi, 8 * kKibi);
    default:
      break;
  }
  const bool wide = family == Family::kWide;
  if (!facts_.on_gpu) {
    // Small enough to stay in cache between two cores; a network wants more in flight.
    const std::uint32_t most = facts_.networked ? 256 * kKibi : 64 * kKibi;
    return queue_within(wide ? 2 * kMebi : 8 * kMebi / peers, 1, 8, 4 * kKibi, most);
  }
  // Ranks that take turns move one queue-full a turn, so theirs are larger. With two, a slot of every lane
  // holds one of PyTorch's 25 MiB buckets.
  const std::uint32_t scale = facts_.time_sliced ? std::max(2U, 64 / facts_.ranks / facts_.ranks) : 1;
  if (wide)
    return queue_within(std::uint64_t{4} * kMebi * scale, facts_.lanes, 2, 4 * kKibi,
                        std::min(256 * kKibi * scale, kLargestTile));
  const bool transfers = family == Family::kTransfer;
  const std::uint32_t all_links = (transfers ? 7 : 14) * kMebi;
  return queue_within(std::uint64_t{all_links} * scale / peers, transfers ? facts_.transfer_lanes : facts_.lanes, 2,
                      4 * kKibi, 256 * kKibi);
}

Family Geometry::family(const tutti_shape_t& shape, tutti_wire wire) {
  if (shape.longest_run != 0) return Family::kRuns;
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
  if (shape.longest_run != 0) return cut_runs(shape, call);
  const bool bulk = (shape.wires & (1U << TUTTI_WIRE_BULK)) != 0;
  const bool flagged = (shape.wires & (1U << TUTTI_WIRE_FLAGGED)) != 0;
  const std::uint64_t granule = std::uint64_t{shape.granule} * call.element_bytes;

  std::uint64_t most = facts_.on_gpu ? kLargestTile : 16 * kMebi;  // A loan is no slot, but an abort waits for it.
  if (bulk || shape.scratch_slots != 0) {
    const std::uint64_t slot = queue(family(shape, TUTTI_WIRE_BULK)).payload_bytes;
    most = shape.wire_bytes == 0 ? slot : std::min(slot / shape.wire_bytes * granule, most);
  }
  if (flagged) most = std::min<std::uint64_t>(most, queue(Family::kFlagged).payload_bytes / 2);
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
  const bool is_long = !sized || (bulk && cut.part_bytes >= std::uint64_t{facts_.lanes} * kLongShare);
  cut.lanes = is_long && !flagged ? facts_.lanes : facts_.quick_lanes;
  if (call.max_blocks != 0) cut.lanes = std::min(cut.lanes, call.max_blocks);
  if (sized) {
    // What a block takes in one pass of its threads; less than that gains nothing from another block. Each phase costs
    // every lane a few trips to host memory.
    const std::uint64_t share =
        facts_.time_sliced ? 4 * kLongShare : (flagged ? (shape.parts > 2 ? 1 : 2) * kKibi : 4 * kKibi);
    cut.lanes = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(cut.part_bytes / share, 1, cut.lanes));
  }
  const std::uint64_t lane_bytes = std::max<std::uint64_t>((cut.part_bytes + cut.lanes - 1) / cut.lanes, 1);
  cut.tiles = (lane_bytes + most - 1) / most;
  cut.tile_bytes = static_cast<std::uint32_t>(uneven ? most : round_up((lane_bytes + cut.tiles - 1) / cut.tiles, unit));
  return cut;
}

}  // namespace tutti::exec
