// Schedules for one block, which is cut into a share for each *rail*. Member r of every island is on rail r, and
// alone moves that share between islands, so that the slow traffic is spread over many ranks and their NICs.
#pragma once

#include "algos/hierarchical/rail_ring.hpp"
#include "algos/whole_fold.hpp"

namespace tutti::algos::hierarchical {

inline constexpr int kMostRails = 16;
inline constexpr int kMostExchangingIslands = 8;

/// More rails than the smallest island has ranks would not help: that island would still set the pace.
[[nodiscard]] inline int rail_count(const Setup& setup) {
  return std::min(kMostRails, island_size(setup.topology, island_extremes(setup.topology).smallest));
}

/// The ranks on rail 0, from the root's island onwards.
[[nodiscard]] inline std::vector<int> first_rail(const Setup& setup) {
  std::vector<int> ranks(static_cast<std::size_t>(setup.topology.island_count));
  int island = setup.topology.island_of[setup.root];
  for (int& rank : ranks) rank = Island{setup, island++}.member(0);
  return ranks;
}

/// The cost of an all-reduce's work inside islands: each share is `chunks` parts, of which `joins` pass a link to self.
[[nodiscard]] inline Cost inside_cost(const Setup& setup, double bytes, int chunks, int joins) {
  const int rails = rail_count(setup);
  const int links = (largest_island_size(setup.topology) - 1) + (rails - 1);
  const PerClass self{link_class(setup.topology, setup.root, setup.root), static_cast<double>(joins) / chunks};
  return {.parts = rails * chunks,
          .links = links + joins,
          .messages = (links * chunks) + joins,
          .hops = inner_hops(setup, 2),
          .bytes = (PerClass{setup.topology.inner_class, static_cast<double>(links)} + self) * (bytes / rails)};
}

[[nodiscard]] inline Cost exchange_cost(const Setup& setup, double bytes) {
  if (setup.topology.island_count > kMostExchangingIslands) {
    return {.declined = "with more than 8 islands, sending each a copy is too much traffic"};
  }
  const std::vector<int> rail = first_rail(setup);
  PerClass most;
  for (const int from : rail) {
    PerClass peers;
    for (const int to : rail) peers.add(link_class(setup.topology, from, to), from == to ? 0 : 1);
    most.keep_max(peers);
  }
  Cost cost = inside_cost(setup, bytes, 1, 1);
  cost.links += setup.topology.island_count - 1;
  cost.messages += setup.topology.island_count - 1;
  cost.hops.add(setup.topology.outer_class, 1);
  cost.bytes = cost.bytes + most * (bytes * whole_fold_factor(setup.topology) / rail_count(setup));
  return cost;
}

/// Each rail's ranks send their island's sum to one another, and all fold the sums in island order.
inline void all_reduce_by_exchange(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  const int rails = rail_count(setup);
  for (int rail = 0; rail < rails; ++rail) {
    if (const int owner = own.member(rail); owner != rank) {
      plan.add_lone_step({.part = rail}, {input()}, {kFirstPhase.to(owner)});
      plan.add_lone_step({.part = rail}, {kSecondPhase.from(owner)}, {output()});
      continue;
    }
    Operands to_rail;
    Operands from_rail;
    for (int index = 0; index < setup.topology.island_count; ++index) {
      const Island island{setup, index};
      to_rail.push_back(kFirstPhase.to(island.member(rail)));
      from_rail.push_back(kFirstPhase.from(island.member(rail), island.size()));
    }
    plan.add_lone_step({.part = rail}, own.inputs(rank, kFirstPhase), to_rail);
    plan.add_lone_step({.part = rail}, from_rail, own.outputs(rank, kSecondPhase));
  }
}

[[nodiscard]] inline Cost ring_cost(const Setup& setup, double bytes) {
  Cost cost = inside_cost(setup, bytes, setup.topology.island_count, 1);
  cost.hops.add(link_class(setup.topology, setup.root, setup.root), 1);
  RailRing::add_laps(cost, setup.topology, 2, bytes / cost.parts);
  return cost;
}

/// Each rail runs a ring all-reduce of its share, a chunk for each island. Every step of that ring also folds the
/// island's inputs or hands it the result, so the links inside and between islands are busy together throughout.
/// Each lap has its own channel, so that one tile is reduced while the tile before it spreads.
inline void all_reduce_by_ring(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  const int islands = setup.topology.island_count;
  const int rails = rail_count(setup);
  for (int rail = 0; rail < rails; ++rail) {
    const auto chunk = [&](int island) { return Piece{.part = (rail * islands) + wrap(island, islands)}; };
    plan.add_channel();
    if (const int owner = own.member(rail); owner != rank) {
      for (int ahead = islands - 1; ahead >= 0; --ahead)
        plan.add_step(chunk(own.index() + ahead), {input()}, {kFirstPhase.to(owner)});
      plan.add_channel();
      for (int behind = 0; behind < islands; ++behind)
        plan.add_step(chunk(own.index() - behind), {kSecondPhase.from(owner)}, {output()});
      continue;
    }
    const Operands inputs = own.inputs(rank, kFirstPhase);
    const Operands outputs = own.outputs(rank, kSecondPhase);
    RailRing{setup, own, rail}.reduce([&](const Island& target, const Operands& partial, const Operands& onward) {
      plan.add_step(chunk(target.index()), joined(inputs, partial),
                    onward.empty() ? Operands{kFirstPhase.to(rank)} : onward);
    });
    plan.add_channel();
    RailRing ring{setup, own, rail};
    plan.add_step(chunk(own.index()), {kFirstPhase.from(rank)}, joined(ring.start_spreading(), outputs));
    ring.spread([&](const Island& origin, const Operands& source, const Operands& onward) {
      plan.add_step(chunk(origin.index()), source, joined(onward, outputs));
    });
  }
}

/// Of a reduce, which is a broadcast run backwards.
[[nodiscard]] inline Cost reduce_cost(const Setup& setup, double bytes) {
  const int rails = rail_count(setup);
  const int at_root = (Island::of(setup, setup.root).size() - 1) + (rails - 1);
  const int inner = std::max(at_root, largest_island_size(setup.topology) - 1);
  const PerClass links = chain_links(setup.topology, first_rail(setup));
  return {
      .parts = rails,
      .links = inner + 1,
      .messages = inner + 1,
      .hops = links + inner_hops(setup, rails > 1 ? 2 : 1),
      .bytes = (links.present() + PerClass{setup.topology.inner_class, static_cast<double>(inner)}) * (bytes / rails)};
}

[[nodiscard]] inline Cost broadcast_cost(const Setup& setup, double bytes) {
  Cost cost = reduce_cost(setup, bytes);
  cost.links = cost.parts;
  return cost;
}

/// The root hands each rail its share. It passes from island to island, and spreads inside each.
inline void broadcast(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  const Island next{setup, own.index() + 1};
  const int origin = setup.topology.island_of[setup.root];
  const int rails = rail_count(setup);
  for (int rail = 0; rail < rails; ++rail) {
    const Piece share{.part = rail};
    const int owner = own.member(rail);
    if (rank == setup.root) plan.add_lone_step(share, {input()}, {output()});
    if (owner == rank) {
      Operands destinations = own.to_others(rank, kSecondPhase, setup.root);
      if (next.index() != origin) destinations.push_back(kFirstPhase.to(next.member(rail)));
      if (rank != setup.root) destinations.push_back(output());
      const int supplier = own.index() == origin ? setup.root : Island{setup, own.index() - 1}.member(rail);
      plan.add_lone_step(share, {rank == setup.root ? input() : kFirstPhase.from(supplier)}, destinations);
    } else if (rank == setup.root) {
      plan.add_lone_step(share, {input()}, {kFirstPhase.to(owner)});
    } else {
      plan.add_lone_step(share, {kSecondPhase.from(owner)}, {output()});
    }
  }
}

inline void reduce(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  const Island next{setup, own.index() + 1};
  const int origin = setup.topology.island_of[setup.root];
  const int further =
      wrap(setup.topology.island_start[origin] - setup.topology.island_start[next.index()], setup.ranks);
  const int rails = rail_count(setup);
  for (int rail = 0; rail < rails; ++rail) {
    const Piece share{.part = rail};
    if (const int owner = own.member(rail); owner != rank) {
      plan.add_lone_step(share, {input()}, {kFirstPhase.to(owner)});
      if (rank == setup.root) plan.add_lone_step(share, {kSecondPhase.from(owner)}, {output()});
      continue;
    }
    Operands sources = own.inputs(rank, kFirstPhase);
    if (further > 0) sources.push_back(kSecondPhase.from(next.member(rail), further));
    const int consumer = own.index() == origin ? setup.root : Island{setup, own.index() - 1}.member(rail);
    plan.add_lone_step(share, sources, {rank == setup.root ? output() : kSecondPhase.to(consumer)});
  }
}

}  // namespace tutti::algos::hierarchical
