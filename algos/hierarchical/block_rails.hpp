// Schedules for collectives with one block for each rank, on islands of equal size. Member r of every island is on rail
// r, which carries its ranks' blocks between islands. A rank has a few links however many islands there are.
#pragma once

#include "algos/hierarchical/rail_ring.hpp"

namespace tutti::algos::hierarchical {

[[nodiscard]] inline Cost block_ring_cost(const Setup& setup, double bytes) {
  const int islands = setup.topology.island_count;
  const int size = largest_island_size(setup.topology);
  if (size * islands != setup.ranks) return {.declined = "its rails need islands of equal size"};
  const int inner = (size - 1) * islands;
  Cost cost{.links = size - 1,
            .messages = inner,
            .hops = inner_hops(setup, 1),
            .bytes = {setup.topology.inner_class, inner * bytes}};
  RailRing::add_laps(cost, setup.topology, 1, bytes);
  return cost;
}

/// Each step that takes a block from the rail also hands it round the island.
inline void all_gather_by_ring(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  const int rail = own.number_of(rank);
  RailRing ring{setup, own, rail};
  plan.add_channel();
  plan.add_step({.block = rank}, {input()}, joined(ring.start_spreading(), own.to_others(rank, kSecondPhase)));
  ring.spread([&](const Island& origin, const Operands& source, const Operands& onward) {
    const int block = origin.member(rail);
    plan.add_step({.block = block}, source, joined(onward, own.outputs(rank, kSecondPhase, block)));
  });
  plan.add_lone_step({.block = rank}, {input()}, {output(rank)});
  for (int other = rail + 1; other < rail + own.size(); ++other) {
    plan.add_channel();
    for (int behind = 0; behind < setup.topology.island_count; ++behind) {
      const int block = Island{setup, own.index() - behind}.member(other);
      plan.add_step({.block = block}, {kSecondPhase.from(own.member(other))}, {output(block)});
    }
  }
}

/// Each step on the rail also folds the whole island's inputs.
inline void reduce_scatter_by_ring(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  const int rail = own.number_of(rank);
  plan.add_channel();
  RailRing{setup, own, rail}.reduce([&](const Island& target, const Operands& partial, const Operands& onward) {
    const int block = target.member(rail);
    plan.add_step({.block = block}, joined(own.inputs(rank, kFirstPhase, block), partial),
                  block == rank ? Operands{output()} : onward);
  });
  for (int other = rail + 1; other < rail + own.size(); ++other) {
    plan.add_channel();
    for (int ahead = setup.topology.island_count - 1; ahead >= 0; --ahead) {
      const int block = Island{setup, own.index() + ahead}.member(other);
      plan.add_step({.block = block}, {input(block)}, {kFirstPhase.to(own.member(other))});
    }
  }
}

}  // namespace tutti::algos::hierarchical
