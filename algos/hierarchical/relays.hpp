// Schedules for collectives with one block for each rank. In each other island, one member is a rank's *relay*: only it
// exchanges that rank's block with it. Outsiders are dealt to an island's members in turn.
#pragma once

#include "algos/hierarchical/island.hpp"

namespace tutti::algos::hierarchical {

/// Calls `visit(relay, island size)` for each relay of `rank`.
template <class Visit>
void for_each_relay(const Setup& setup, int rank, Visit visit) {
  for (int distance = 1; distance < setup.topology.island_count; ++distance) {
    const Island island{setup, setup.topology.island_of[rank] + distance};
    visit(island.member(island.number_of_outsider(rank)), island.size());
  }
}

/// Starts a channel, and calls `visit(rank)` for each rank that `relay` serves.
template <class Visit>
void add_relay_channel(const PlanWriter& plan, const Island& island, int relay, Visit visit) {
  plan.add_channel();
  for (int number = island.number_of(relay); number < island.outsider_count(); number += island.size()) {
    visit(island.outsider(number));
  }
}

[[nodiscard]] inline Cost relay_cost(const Setup& setup, double bytes) {
  Cost cost{.hops = inner_hops(setup, 1) + PerClass{setup.topology.outer_class, 1}};
  int most_outer = 0;
  int most_inner = 0;
  for (int index = 0; index < setup.topology.island_count; ++index) {
    const Island island{setup, index};
    const int others = island.size() - 1;
    const int most_served = (island.outsider_count() + others) / island.size();
    const int outer = std::max(most_served, setup.topology.island_count - 1);
    const int inner = others * (1 + most_served);
    most_outer = std::max(most_outer, outer);
    most_inner = std::max(most_inner, inner);
    cost.links = std::max(cost.links, outer + 2 * others);
    cost.messages = std::max(cost.messages, outer + inner);
  }
  if (most_outer > kMostLinks) return {.declined = "a rank would need links to more than 256 ranks of other islands"};
  cost.bytes.add(setup.topology.outer_class, most_outer * bytes);
  cost.bytes.add(setup.topology.inner_class, most_inner * bytes);
  return cost;
}

inline void all_gather(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  Operands destinations = own.to_others(rank, kFirstPhase);
  for_each_relay(setup, rank, [&](int relay, int /*size*/) { destinations.push_back(kFirstPhase.to(relay)); });
  plan.add_lone_step({.block = rank}, {input()}, destinations);
  plan.add_lone_step({.block = rank}, {input()}, {output(rank)});
  add_relay_channel(plan, own, rank, [&](int block) {
    plan.add_step({.block = block}, {kFirstPhase.from(block)}, own.outputs(rank, kSecondPhase, block));
  });
  for (int distance = 1; distance < own.size(); ++distance) {
    const int other = own.member(own.number_of(rank) + distance);
    plan.add_lone_step({.block = other}, {kFirstPhase.from(other)}, {output(other)});
    add_relay_channel(plan, own, other,
                      [&](int block) { plan.add_step({.block = block}, {kSecondPhase.from(other)}, {output(block)}); });
  }
}

inline void reduce_scatter(const Setup& setup, int rank, const PlanWriter& plan) {
  const Island own = Island::of(setup, rank);
  for (int distance = 1; distance < own.size(); ++distance) {
    const int other = own.member(own.number_of(rank) + distance);
    add_relay_channel(plan, own, other,
                      [&](int block) { plan.add_step({.block = block}, {input(block)}, {kFirstPhase.to(other)}); });
    plan.add_lone_step({.block = other}, {input(other)}, {kSecondPhase.to(other)});
  }
  add_relay_channel(plan, own, rank, [&](int block) {
    plan.add_step({.block = block}, own.inputs(rank, kFirstPhase, block), {kFirstPhase.to(block)});
  });
  Operands sources = own.inputs(rank, kSecondPhase, rank);
  for_each_relay(setup, rank, [&](int relay, int size) { sources.push_back(kFirstPhase.from(relay, size)); });
  plan.add_lone_step({.block = rank}, sources, {output()});
}

}  // namespace tutti::algos::hierarchical
