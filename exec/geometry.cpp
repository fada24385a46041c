#include "exec/geometry.hpp"

#include <algorithm>
#include <numeric>

#include "base/bytes.hpp"
#include "device/kit/layout.hpp"
#include "exec/block_budget.hpp"

namespace tutti::exec {
namespace {

constexpr std::uint32_t kKibi = 1024;
constexpr std::uint32_t kMebi = kKibi * kKibi;
/// By default, this many communicators of a rank with its own GPU run side by side at full width.
constexpr std::uint32_t kCommunicatorsOnOwnGpu = 4;
constexpr std::uint32_t kFewestLanesOnOwnGpu = 8;
constexpr std::uint32_t kMostLanesOnOwnGpu = 32;
constexpr std::uint32_t kMostLanes = 64;
constexpr std::uint32_t kLargestTile = 2 * kMebi;
static_assert(kit::header_wire_bytes(kit::header_value(0, kLargestTile)) == kLargestTile);
constexpr std::uint32_t kLongShare = 16 * kKibi;
constexpr std::uint32_t kMostWideLinks = 4;

/// Splits a link's memory among its lanes and slots. Slots round up, since a part that just misses its slots takes two
/// passes, and parts are mostly powers of two.
kit::QueueShape queue_within(std::uint64_t link_bytes, std::uint32_t lanes, std::uint32_t depth, std::uint32_t least,
                             std::uint32_t most) {
  const auto payload = std::clamp<std::uint64_t>(round_up(link_bytes / lanes / depth, kKibi), least, most);
  return {lanes, depth, static_cast<std::uint32_t>(payload) + kit::kSlotOverhead, 0};
}

/// A rank's part of its GPU's budget, if only its own communicator runs.
std::uint32_t blocks_of_rank(const transport::Topology& topology, std::int32_t rank) {
  const transport::Place& place = topology.place(rank);
  const auto mates = topology.ranks_on_gpu(rank);
  const auto in_context = static_cast<std::uint32_t>(std::ranges::count_if(mates, [&](std::int32_t mate) {
    return topology.place(mate).process == place.process && topology.place(mate).context == place.context;
  }));
  // Contexts that take turns have the whole GPU. But a launch in phases cannot be narrowed, so two must fit.
  const std::uint32_t parts = topology.sharing(rank) == TUTTI_SHARING_PHASES
                                  ? 2 * in_context
                                  : std::max(static_cast<std::uint32_t>(mates.size()), place.gpu_clients * in_context);
  return std::max(block_budget(place.multiprocessors, place.gpu_blocks) / parts, 1U);
}

}  // namespace

Geometry::Geometry(const transport::Topology& topology, std::uint32_t max_channels)
    : ranks_{static_cast<std::uint32_t>(topology.size())},
      on_gpu_{topology.view().gpu_rank_count != 0},
      networked_{topology.view().machine_count > 1} {
  if (!on_gpu_) return;
  lanes_ = quick_lanes_ = transfer_lanes_ = kMostLanes;
  for (std::int32_t rank = 0; rank < topology.size(); ++rank) {
    const transport::Place& place = topology.place(rank);
    if (!place.on_gpu) continue;
    const auto mates = static_cast<std::uint32_t>(topology.ranks_on_gpu(rank).size());
    const bool phases = topology.sharing(rank) == TUTTI_SHARING_PHASES;
    const std::uint32_t room = blocks_of_rank(topology, rank);
    lanes_ = std::min(lanes_, room);
    if (mates == 1 && place.gpu_clients == 1 && max_channels == 0)
      lanes_ = std::min(lanes_, std::clamp(room / kCommunicatorsOnOwnGpu, kFewestLanesOnOwnGpu, kMostLanesOnOwnGpu));
    quick_lanes_ = std::min(quick_lanes_, std::max(place.multiprocessors / (phases ? 1 : mates), 1U));
    // A group of transfers cannot be narrowed, so it leaves room for a collective.
    transfer_lanes_ = std::min(transfer_lanes_, phases ? room : (room + 1) / 2);
    time_sliced_ = time_sliced_ || phases;
  }
  // A CPU thread serves every lane of a host rank or a network link.
  if (max_channels == 0 && (networked_ || topology.view().gpu_rank_count != topology.size())) {
    lanes_ = std::min(lanes_, 8U);
  }
  if (max_channels != 0) lanes_ = std::min(lanes_, max_channels);
  quick_lanes_ = std::min(quick_lanes_, lanes_);
  transfer_lanes_ = std::min(transfer_lanes_, lanes_);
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
  const bool transfers = family == Family::kTransfer;
  const std::uint32_t all_links = (transfers ? 7 : 14) * kMebi;
  return queue_within(std::uint64_t{all_links} * scale / peers, transfers ? transfer_lanes_ : lanes_, 2, 4 * kKibi,
                      256 * kKibi);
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
