#include "core/select/costs.hpp"

#include <algorithm>
#include <span>

namespace tutti::core {
namespace {

constexpr std::array kWireOfCost{TUTTI_WIRE_BULK, TUTTI_WIRE_FLAGGED, TUTTI_WIRE_PULL};

CostedWire costed_wire(const tutti_shape_t& shape) {
  if ((shape.wires & ((1U << TUTTI_WIRE_PULL) | (1U << TUTTI_WIRE_PUSH))) != 0) return kCostOfZeroCopy;
  return shape.wires == 1U << TUTTI_WIRE_FLAGGED ? kCostOfFlagged : kCostOfBulk;
}

}  // namespace

CostModel::CostModel(const transport::Topology& topology, const exec::Geometry& geometry)
    : geometry_{geometry}, wire_costs_{wire_costs(topology.speeds())}, peers_{std::max(topology.size() - 1.0, 1.0)} {
  std::int32_t quick_readers = 0;
  for (std::int32_t rank = 0; rank < topology.size(); ++rank) {
    quick_readers += topology.place(rank).reads_quickly ? 1 : 0;
    ranks_per_gpu_ = std::max(ranks_per_gpu_, static_cast<std::uint32_t>(topology.ranks_on_gpu(rank).size()));
    crowded_ = crowded_ || topology.crowded(rank);
  }
  if (2 * quick_readers > topology.size()) host_reads_ = kQuickHostReads;
}

double CostModel::microseconds(const tutti_estimate_t& estimate, const exec::Cut& cut, bool rooted) const {
  const CostedWire wire = costed_wire(estimate.shape);
  const bool on_gpu = ranks_per_gpu_ != 0;
  const double sharers = std::max(ranks_per_gpu_, 1U);
  const auto tiles = static_cast<double>(std::max<std::uint64_t>(cut.tiles, 1));
  const double tile_bytes = static_cast<double>(cut.part_bytes) / tiles;  // Of all lanes together.
  const double block_rate = cut.lanes * kBlockGigabytesPerSecond.at(wire) * kBytesPerMicrosecond;

  double hops = 0;
  double latency = 0;       // Of the longest chain, without payload.
  double chain = 0;         // What one tile's payload adds to that.
  double message_cost = 0;  // Summed over hops, to be averaged.
  double transfer = 0;      // Classes work side by side, so the slowest decides.
  double bytes = 0;
  // Where another class sets the pace, it still waits for one tile to cross RDMA. The lanes' shares cross one after
  // another, so on average it waits for half.
  double drain = 0;
  for (std::size_t link = 0; link < wire_costs_.size(); ++link) {
    const WireCost& cost = wire_costs_.at(link).at(wire);
    double hop = cost.hop_microseconds;
    double rate = cost.gigabytes_per_second * kBytesPerMicrosecond;
    if (link == TUTTI_LINK_SHARED_MEMORY && crowded_) hop *= kCrowdedHopFactor;
    if (link == TUTTI_LINK_SAME_GPU || link == TUTTI_LINK_TIME_SLICED) rate /= sharers;
    if (link == TUTTI_LINK_SAME_GPU && wire == kCostOfBulk && sharers > 2 &&
        geometry_.family(estimate.shape, TUTTI_WIRE_BULK) == exec::Family::kWide) {
      rate *= kGainOfFewLinks;
    }
    if (link == TUTTI_LINK_TIME_SLICED) {
      // A kernel gives up the GPU whenever its queues are full.
      const exec::Family family = geometry_.family(estimate.shape, kWireOfCost.at(wire));
      const double more_turns = std::max(0.0, (tiles / geometry_.queue(family).depth) - 1);
      hop *= sharers * (1 + (more_turns / std::max(1.0, std::span{estimate.hops}[link])));
    }
    if (on_gpu && link != TUTTI_LINK_SHARED_MEMORY) rate = std::min(rate, block_rate);

    const double link_hops = std::span{estimate.hops}[link];
    const double link_bytes = std::span{estimate.bytes}[link];
    hops += link_hops;
    latency += link_hops * hop;
    chain += link_hops * tile_bytes / rate;
    message_cost += link_hops * cost.message_microseconds;
    double load = link_bytes;
    if (link == TUTTI_LINK_SAME_GPU && link_bytes > 0) {
      // Memory is shared, so a root may use what the others leave; and reading a part again competes with the links.
      const auto part = static_cast<double>(cut.part_bytes);
      load = rooted ? std::min(link_bytes, part * estimate.shape.parts) + (link_bytes * kShareOfRootsTraffic)
                    : link_bytes + (part / 2);
    }
    if (link == TUTTI_LINK_RDMA && link_hops > 0 && load / rate < transfer) drain = tile_bytes / rate / 2;
    transfer = std::max(transfer, load / rate);
    bytes += link_bytes;
  }
  if (on_gpu) transfer = std::max(transfer, bytes / block_rate);

  // The first tile takes the chain's time, or a tile's share of the transfer if that is longer. A loan's tile is stored
  // nowhere on its way, but even a single hop waits for the offer and for the return.
  const double fill = wire == kCostOfZeroCopy ? 0 : std::max(drain, chain - (transfer / tiles));
  if (wire == kCostOfZeroCopy && hops == 1) latency *= 2;
  const double messages = hops > 0 ? estimate.messages * tiles * message_cost / hops : 0;
  const double upkeep = std::max(0.0, estimate.shape.max_links - kCheapHostLinks) * kMicrosecondsPerExtraHostLink;
  return (on_gpu ? kGpuLaunchMicroseconds : kHostCallMicroseconds + upkeep) + latency + fill +
         std::max(transfer + messages, credit_microseconds(estimate, cut));
}

/// A queue passes as many messages as it has slots, and then waits for a credit to come back.
double CostModel::credit_microseconds(const tutti_estimate_t& estimate, const exec::Cut& cut) const {
  const CostedWire wire = costed_wire(estimate.shape);
  const double peers = geometry_.largest_island() - 1.0;
  if (peers < 1 || wire == kCostOfZeroCopy || estimate.shape.longest_run != 0 || cut.part_bytes == 0) return 0;
  const double depth = geometry_.queue(geometry_.family(estimate.shape, kWireOfCost.at(wire))).depth;
  double time = 0;
  for (const std::size_t link : {TUTTI_LINK_NVLINK, TUTTI_LINK_PCIE}) {
    const double parts = std::span{estimate.bytes}[link] / static_cast<double>(cut.part_bytes);
    const double round_trips = (parts / peers * static_cast<double>(cut.tiles) / depth) - 1;
    const WireCost& cost = wire_costs_.at(link).at(wire);
    time = std::max(time, round_trips * ((2 * cost.hop_microseconds) + (depth * peers * cost.message_microseconds)));
  }
  return time;
}

double CostModel::native_microseconds(const tutti_estimate_t& estimate, double lanes,
                                      const std::array<double, 2>& staged_bytes) const {
  const CostedWire wire = costed_wire(estimate.shape);
  const bool packets = wire == kCostOfFlagged;
  const double sharers = std::max(ranks_per_gpu_, 1U);
  double time = kNativeLaunchMicroseconds;
  for (std::size_t link = 0; link < wire_costs_.size(); ++link) {
    const WireCost& cost = wire_costs_.at(link).at(wire);
    const double hop = cost.hop_microseconds * (packets ? kPacketHopFactor : 1);
    double rate = cost.gigabytes_per_second * kBytesPerMicrosecond;
    if (link == TUTTI_LINK_SAME_GPU) rate *= (packets ? kPacketGainOnOneGpu : 1) / sharers;
    const double block_rate = packets ? kPacketBytesInRound * std::min(peers_, kPeersInRound) / hop
                                      : kBlockGigabytesPerSecond.at(wire) * kBytesPerMicrosecond;
    time +=
        (std::span{estimate.hops}[link] * hop) + (std::span{estimate.bytes}[link] / std::min(rate, lanes * block_rate));
  }
  const double copy_rate = wire_costs_[TUTTI_LINK_SAME_GPU][kCostOfZeroCopy].gigabytes_per_second / sharers;
  for (const double bytes : staged_bytes)
    time += bytes > 0 ? kStagingMicroseconds + (bytes / copy_rate / kBytesPerMicrosecond) : 0;
  return time;
}

double CostModel::host_microseconds(const tutti_estimate_t& estimate) const {
  const WireCost& cost = costed_wire(estimate.shape) == kCostOfZeroCopy ? host_reads_ : kHostCopies;
  const double hop = crowded_ ? wire_costs_[TUTTI_LINK_SHARED_MEMORY][kCostOfBulk].hop_microseconds * kCrowdedHopFactor
                              : cost.hop_microseconds;
  return kHostRunMicroseconds + (estimate.hops[TUTTI_LINK_SHARED_MEMORY] * hop) +
         (estimate.messages * cost.message_microseconds) +
         (estimate.bytes[TUTTI_LINK_SHARED_MEMORY] / cost.gigabytes_per_second / kBytesPerMicrosecond);
}

std::uint32_t CostModel::fewest_lanes(const tutti_estimate_t& estimate, std::uint32_t most) const {
  const auto time = [&](std::uint32_t lanes) { return native_microseconds(estimate, lanes * kPaceOfBusyBlock, {}); };
  std::uint32_t lanes = most;
  while (lanes > 1 && time(lanes - 1) <= kSlowdownForFewerLanes * time(most)) --lanes;
  return lanes;
}

}  // namespace tutti::core
