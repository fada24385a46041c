#include "exec/plan/geometry.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/bytes.hpp"

namespace tutti::exec {
namespace {

constexpr std::uint32_t kKibi = 1024;
constexpr std::uint32_t kMebi = kKibi * kKibi;
constexpr std::uint32_t kLongShare = 16 * kKibi;
constexpr std::uint32_t kMostWideLinks = 4;
/// A plan that works along rails has two links from each other rank of its island, and this many besides.
constexpr std::uint32_t kMostLinksOnRail = 17;

// The memory budget of links between GPUs. docs/predictions.md states it to users.
constexpr std::uint64_t kBudgetOfOneLink = std::uint64_t{16} * kMebi;
constexpr std::uint64_t kBudgetOfAllPeers = std::uint64_t{64} * kMebi;  // For a link from each.
constexpr std::uint64_t kBudgetOfRailPlan = std::uint64_t{256} * kMebi;

/// Splits a link's memory among its lanes and slots. Slots round up, since a part that just misses its slots takes two
/// passes, and parts are mostly powers of two.
QueueSize queue_within(std::uint64_t link_bytes, std::uint32_t lanes, std::uint32_t depth, std::uint32_t least,
                       std::uint32_t most) {
  const auto payload = std::clamp<std::uint64_t>(round_up(link_bytes / lanes / depth, kKibi), least, most);
  return {lanes, depth, static_cast<std::uint32_t>(payload)};
}

/// Ranks that take turns move one queue-full a turn, so theirs are larger. With two, a slot of every lane
/// holds one of PyTorch's 25 MiB buckets.
std::uint32_t time_slice_scale(const Geometry::Facts& facts) {
  return facts.time_sliced ? std::max(2U, 64 / facts.ranks / facts.ranks) : 1;
}

}  // namespace

std::uint32_t Geometry::most_rail_links() const {
  return facts_.largest_island == 0 ? 0 : (2 * (facts_.largest_island - 1)) + kMostLinksOnRail;
}

/// The least sizes were tuned on one H200, where all links of a family should stay in its 50 MB of L2 together. Links
/// that leave the GPU grow to their bandwidth-delay product, as far as the budget allows.
std::uint64_t Geometry::link_bytes(Family family) const {
  const std::uint32_t peers = std::max(facts_.ranks - 1, 1U);
  const std::uint64_t mebi = std::uint64_t{kMebi} * time_slice_scale(facts_);
  const auto holding = [](std::uint64_t in_flight) { return std::min(std::bit_ceil(in_flight), kBudgetOfOneLink); };
  const std::uint64_t fastest = holding(std::max(facts_.inner_in_flight, facts_.outer_in_flight));
  switch (family) {
    case Family::kWide:  // All its data crosses the slowest links, which set the pace.
      return std::max(4 * mebi, holding(facts_.outer_in_flight));
    case Family::kRail:
      return std::min(std::max(4 * mebi, fastest), kBudgetOfRailPlan / most_rail_links());
    case Family::kTransfer:  // One link may have all the bandwidth.
      return std::max(7 * mebi / peers, std::min(fastest, kBudgetOfAllPeers / peers));
    default:  // The links share the bandwidth, and a call may use only some of their lanes.
      return std::max(14 * mebi, std::min(2 * fastest, kBudgetOfAllPeers)) / peers;
  }
}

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
  const std::uint32_t most = std::min(256 * kKibi * (wide ? time_slice_scale(facts_) : 1), kLargestTile);
  return queue_within(link_bytes(family), family == Family::kTransfer ? facts_.transfer_lanes : facts_.lanes, 2,
                      4 * kKibi, most);
}

Family Geometry::family(const tutti_shape_t& shape, tutti_wire wire) const {
  if (shape.longest_run != 0) return Family::kRuns;
  switch (wire) {
    case TUTTI_WIRE_FLAGGED:
      return Family::kFlagged;
    case TUTTI_WIRE_PULL:
      return Family::kPull;
    case TUTTI_WIRE_PUSH:
      return Family::kPush;
    default:
      if (shape.max_links == 0) return Family::kNarrow;
      if (shape.max_links <= kMostWideLinks) return Family::kWide;
      return shape.max_links <= most_rail_links() ? Family::kRail : Family::kNarrow;
  }
}

Cut Geometry::cut(const tutti_shape_t& shape, const tutti_call_facts_t& call, bool uneven,
                  std::uint32_t longest_tile) const {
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
  if (longest_tile != 0) most = std::min<std::uint64_t>(most, longest_tile);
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
