// Bruck's exchanges: in each of log n rounds, a rank sends a run of blocks to the rank a power of two away. They take
// the fewest hops and messages, and suit short calls among many ranks.
#include "algos/common/module.hpp"
#include "algos/bruck/rails.hpp"

namespace tutti::algos::bruck {
namespace {

void add_round(Cost& cost, int link, int messages, double bytes) {
  cost.links += messages;
  cost.messages += messages;
  cost.hops.add(link, 1);
  cost.bytes.add(link, bytes);
}

/// A weight holds for a whole run, so a block that has gathered fewer inputs than the others needs its own message.
int even_blocks(const Rails& rails, int distance) {
  return rails.blocks(distance) - (rails.groups_in_last(distance) < distance ? 1 : 0);
}

Cost rails_cost(const Setup& setup, double bytes, bool folds) {
  const Rails rails{setup.topology};
  Cost cost{.scratch = folds ? rails.length : 0,
            .longest_run = folds || rails.group > 1 ? rails.length : rails.blocks(1)};
  for (const int distance : distances_among(rails.length)) {
    const int even = even_blocks(rails, distance);
    const int messages = folds && even != 0 && even != rails.blocks(distance) ? 2 : 1;
    add_round(cost, slowest_link(setup.topology, distance * rails.group), messages, rails.blocks(distance) * bytes);
  }
  if (rails.group > 1)
    add_round(cost, setup.topology.inner_class, rails.group - 1, (setup.ranks - rails.length) * bytes);
  return cost;
}

Cost all_gather_cost(const Setup& setup, double bytes) { return rails_cost(setup, bytes, false); }
Cost reduce_scatter_cost(const Setup& setup, double bytes) { return rails_cost(setup, bytes, true); }

/// The farthest round comes first, so the longest messages go the shortest way. Before the round of `distance`, a rank
/// has the blocks that are even multiples of that ahead on its rail; in it, it gets the odd ones.
void all_gather(const Setup& setup, int rank, const PlanWriter& plan) {
  const Rails rails{setup.topology};
  const Route route = setup.route();
  plan.add_lone_step({}, {input()}, {output(rank)});
  for (auto distances = distances_among(rails.length); !distances.empty(); distances.pop_back()) {
    const int distance = distances.back();
    const Piece piece{.run = rails.blocks(distance)};
    const int stride = 2 * distance * rails.group;
    const int source = rails.ahead(rank, distance);
    plan.add_step(piece, {output(rank, stride)}, {route.to(rails.ahead(rank, -distance))});
    plan.add_step(piece, {route.from(source)}, {output(source, stride)});
  }

  const Piece rail{.run = rails.length};
  Operands neighbours;
  for (const int peer : rails.neighbours(rank)) neighbours.push_back(route.to(peer));
  if (!neighbours.empty()) plan.add_step(rail, {output(rank, rails.group)}, neighbours);
  for (const int peer : rails.neighbours(rank))
    plan.add_lone_step(rail, {route.from(peer)}, {output(peer, rails.group)});
}

/// The all-gather backwards. Scratch tile i gathers the inputs for the rank that is i ahead on the rail.
void reduce_scatter(const Setup& setup, int rank, const PlanWriter& plan) {
  const Rails rails{setup.topology};
  const Piece rail{.run = rails.length};
  Operands inputs{input(rank, rails.group)};
  for (const int peer : rails.neighbours(rank)) {
    plan.add_lone_step(rail, {input(peer, rails.group)}, {setup.route().to(peer)});
    inputs.push_back(setup.route().from(peer));
  }
  plan.add_lone_step(rail, inputs, {scratch_tile(0)});

  for (const int distance : distances_among(rails.length)) {
    const int stride = 2 * distance;
    const int even = even_blocks(rails, distance);
    const auto send = [&](int tag, int first, int run) {
      plan.add_step({.run = run}, {scratch_tile(first + distance, stride)},
                    {setup.route(tag).to(rails.ahead(rank, distance))});
    };
    const auto fold = [&](int tag, int first, int run, int groups) {
      plan.add_step({.run = run},
                    {scratch_tile(first, stride, distance * rails.group),
                     setup.route(tag).from(rails.ahead(rank, -distance), groups * rails.group)},
                    {stride >= rails.length ? output() : scratch_tile(first, stride)});
    };
    const bool has_short = even != rails.blocks(distance);
    const int short_tag = even != 0 ? 1 : 0;
    if (even != 0) send(0, 0, even);
    if (has_short) send(short_tag, even * stride, 1);
    if (even != 0) fold(0, 0, even, distance);
    if (has_short) fold(short_tag, even * stride, 1, rails.groups_in_last(distance));
  }
}

/// How many numbers below `ranks` have the bit `distance`.
int numbers_with_bit(int ranks, int distance) {
  return (ranks / (2 * distance) * distance) + std::max((ranks % (2 * distance)) - distance, 0);
}

Cost all_to_all_cost(const Setup& setup, double bytes) {
  Cost cost{.scratch = setup.ranks, .longest_run = setup.ranks};
  for (const int distance : distances_among(setup.ranks))
    add_round(cost, slowest_link(setup.topology, distance), 1, numbers_with_bit(setup.ranks, distance) * bytes);
  return cost;
}

/// Scratch tile i holds a block whose whole way is i ranks long. It moves in the round of each bit of i.
void all_to_all(const Setup& setup, int rank, const PlanWriter& plan) {
  const Piece all{.run = setup.ranks};
  plan.add_lone_step(all, {input(rank)}, {scratch_tile(0)});
  for (const int distance : distances_among(setup.ranks)) {
    const Piece piece{.run = numbers_with_bit(setup.ranks, distance), .width = distance};
    const tutti_operand_t tiles = scratch_tile(distance, 2 * distance);
    plan.add_step(piece, {tiles}, {setup.route().to(wrap(rank + distance, setup.ranks))});
    plan.add_step(piece, {setup.route().from(wrap(rank - distance, setup.ranks))}, {tiles});
  }
  plan.add_step(all, {scratch_tile(0)}, {output(rank, -1)});
}

constexpr auto kVariants = std::to_array<Variant>({
    {"all_gather", "rounds", {.cost = all_gather_cost, .plan = all_gather, .has_runs = true}, kBulk},
    {"reduce_scatter", "rounds", {.cost = reduce_scatter_cost, .plan = reduce_scatter, .has_runs = true}, kBulk},
    {"all_to_all", "rounds", {.cost = all_to_all_cost, .plan = all_to_all, .has_runs = true}, kBulk},
});

}  // namespace
}  // namespace tutti::algos::bruck

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  using namespace tutti::algos;
  static Module module{"bruck", bruck::kVariants, {}, nullptr, TUTTI_VERSION};
  return module.table();
}
