// An all-reduce with a binary tree on each rail. It sends a card up to half as much again as a ring does, but its hops
// and its steps hardly grow with the number of islands.
#pragma once

#include <bit>

#include "algos/hierarchical/rails.hpp"

namespace tutti::algos::hierarchical {

/// Consecutive islands, which the middle one leads. So most of a tree's links join near islands.
struct Subtree {
  int first;
  int end;

  [[nodiscard]] int root() const { return (first + end) / 2; }
  [[nodiscard]] Subtree left() const { return {first, root()}; }
  [[nodiscard]] Subtree right() const { return {root() + 1, end}; }
};

[[nodiscard]] inline Cost tree_cost(const Setup& setup, double bytes) {
  const int islands = setup.topology.island_count;
  if (islands < 4) return {.declined = "with fewer than 4 islands, `exchange` moves no more in fewer hops"};
  const int neighbours = islands < 6 ? 2 : 3;
  Cost cost = inside_cost(setup, bytes, 1, 0);
  cost.links += neighbours;
  cost.messages += neighbours;
  cost.hops.add(setup.topology.outer_class,
                2.0 * (static_cast<int>(std::bit_width(static_cast<unsigned>(islands))) - 1));
  cost.bytes.add(setup.topology.outer_class, neighbours * bytes / cost.parts);
  return cost;
}

inline void all_reduce_by_tree(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  Subtree tree{0, setup.topology.island_count};
  int parent = -1;
  while (tree.root() != own.index()) {
    parent = tree.root();
    tree = own.index() < parent ? tree.left() : tree.right();
  }

  const int rails = rail_count(setup);
  for (int rail = 0; rail < rails; ++rail) {
    const Piece share{.part = rail};
    if (const int owner = own.member(rail); owner != rank) {
      plan.add_lone_step(share, {input()}, {kFirstPhase.to(owner)});
      plan.add_lone_step(share, {kSecondPhase.from(owner)}, {output()});
      continue;
    }
    Operands sources = own.inputs(rank, kFirstPhase);
    Operands destinations = own.outputs(rank, kSecondPhase);
    for (const Subtree& below : {tree.left(), tree.right()}) {
      if (below.first == below.end) continue;
      const int child = Island{setup, below.root()}.member(rail);
      sources.push_back(
          kFirstPhase.from(child, setup.topology.island_start[below.end] - setup.topology.island_start[below.first]));
      destinations.push_back(kFirstPhase.to(child));
    }
    if (parent >= 0) {
      const int above = Island{setup, parent}.member(rail);
      plan.add_lone_step(share, sources, {kFirstPhase.to(above)});
      sources = {kFirstPhase.from(above)};
    }
    plan.add_lone_step(share, sources, destinations);
  }
}

}  // namespace tutti::algos::hierarchical
