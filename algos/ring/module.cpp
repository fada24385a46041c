// Data circles through the ranks in the topology's order: the least traffic and the fewest links, but a hop a rank.
#include "algos/common/module.hpp"
#include "algos/common/ring_pass.hpp"
#include "algos/kernels.hpp"

namespace tutti::algos::ring {
namespace {

/// The rank that is `distance` places before `rank`.
int behind(const Setup& setup, int rank, int distance) {
  return setup.topology.order[wrap(setup.topology.position[rank] - distance, setup.ranks)];
}

RingPass pass_of(const Setup& setup, int rank) {
  return {setup.wires.first, behind(setup, rank, 1), behind(setup, rank, -1)};
}

/// Every rank sends `messages` of `bytes` each, and each waits for the one before.
Cost circling_cost(const Setup& setup, int parts, int messages, double bytes) {
  const PerClass links = ring_links(setup.topology, {setup.topology.order, static_cast<std::size_t>(setup.ranks)});
  return {.parts = parts,
          .links = std::min(messages, 2),
          .messages = messages,
          .hops = links * (static_cast<double>(messages) / setup.ranks),
          .bytes = links.present() * (messages * bytes)};
}

Cost one_lap_cost(const Setup& setup, double bytes) { return circling_cost(setup, 1, setup.ranks - 1, bytes); }
Cost two_lap_cost(const Setup& setup, double bytes) {
  return circling_cost(setup, setup.ranks, 2 * (setup.ranks - 1), bytes / setup.ranks);
}

Cost chain_cost(const Setup& setup, double bytes) {
  const PerClass links = chain_links(setup.topology, order_from(setup.topology, setup.root));
  return {.links = 1, .messages = 1, .hops = links, .bytes = links.present() * bytes};
}

/// Part r gathers inputs for a lap that ends at rank r, and then goes round once more as a result.
void all_reduce(const Setup& setup, int rank, const PlanWriter& plan) {
  const auto part = [&](int distance) { return Piece{.part = behind(setup, rank, distance)}; };
  RingPass ring = pass_of(setup, rank);
  plan.add_channel();
  plan.add_step(part(1), {input()}, {ring.send()});
  for (int held = 1; held < setup.ranks - 1; ++held) {
    plan.add_step(part(held + 1), {ring.receive(held), input()}, {ring.send()});
  }
  plan.add_step(part(0), {ring.receive(setup.ranks - 1), input()}, {output(), ring.send()});
  for (int distance = 1; distance < setup.ranks - 1; ++distance) {
    plan.add_step(part(distance), {ring.receive()}, {output(), ring.send()});
  }
  plan.add_step(part(setup.ranks - 1), {ring.receive()}, {output()});
}

void reduce_scatter(const Setup& setup, int rank, const PlanWriter& plan) {
  RingPass ring = pass_of(setup, rank);
  const int first = behind(setup, rank, 1);
  plan.add_channel();
  plan.add_step({.block = first}, {input(first)}, {ring.send()});
  for (int held = 1; held < setup.ranks - 1; ++held) {
    const int block = behind(setup, rank, held + 1);
    plan.add_step({.block = block}, {ring.receive(held), input(block)}, {ring.send()});
  }
  plan.add_step({.block = rank}, {ring.receive(setup.ranks - 1), input(rank)}, {output()});
}

void all_gather(const Setup& setup, int rank, const PlanWriter& plan) {
  RingPass ring = pass_of(setup, rank);
  plan.add_channel();
  plan.add_step({.block = rank}, {input()}, {ring.send()});
  for (int distance = 1; distance < setup.ranks - 1; ++distance) {
    const int block = behind(setup, rank, distance);
    plan.add_step({.block = block}, {ring.receive()}, {output(block), ring.send()});
  }
  const int last = behind(setup, rank, setup.ranks - 1);
  plan.add_step({.block = last}, {ring.receive()}, {output(last)});
  plan.add_lone_step({.block = rank}, {input()}, {output(rank)});
}

void broadcast(const Setup& setup, int rank, const PlanWriter& plan) {
  const std::vector<int> chain = order_from(setup.topology, setup.root);
  const auto here = std::find(chain.begin(), chain.end(), rank);
  if (rank == chain.front()) {
    plan.add_lone_step({}, {input()}, {setup.route().to(here[1])});
    plan.add_lone_step({}, {input()}, {output()});
  } else if (rank == chain.back()) {
    plan.add_lone_step({}, {setup.route().from(here[-1])}, {output()});
  } else {
    plan.add_lone_step({}, {setup.route().from(here[-1])}, {output(), setup.route().to(here[1])});
  }
}

void reduce(const Setup& setup, int rank, const PlanWriter& plan) {
  const std::vector<int> chain = order_from(setup.topology, setup.root);
  const auto here = std::find(chain.begin(), chain.end(), rank);
  Operands sources;
  if (rank != chain.back()) sources.push_back(setup.route().from(here[1], static_cast<int>(chain.end() - here) - 1));
  sources.push_back(input());
  plan.add_lone_step({}, sources, {rank == setup.root ? output() : setup.route().to(here[-1])});
}

constexpr Schedule kAllReduce{two_lap_cost, all_reduce};
constexpr Schedule kReduceScatter{one_lap_cost, reduce_scatter};
constexpr Schedule kAllGather{one_lap_cost, all_gather};

constexpr auto kVariants = std::to_array<Variant>({
    {"all_reduce", "pipelined", kAllReduce, kBulk},
    {"all_reduce", "flagged", kAllReduce, kFlagged},
    {"reduce_scatter", "pipelined", kReduceScatter, kBulk},
    {"reduce_scatter", "flagged", kReduceScatter, kFlagged},
    {"reduce_scatter_v", "pipelined", kReduceScatter, kBulk},
    {"all_gather", "pipelined", kAllGather, kBulk},
    {"all_gather", "flagged", kAllGather, kFlagged},
    {"all_gather_v", "pipelined", kAllGather, kBulk},
    {"broadcast", "pipelined", {chain_cost, broadcast}, kBulk},
    {"reduce", "pipelined", {chain_cost, reduce}, kBulk},
});

}  // namespace
}  // namespace tutti::algos::ring

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  using namespace tutti::algos;
  static Module module{"ring", ring::kVariants, kBulkAndFlaggedKernels, nullptr, TUTTI_VERSION};
  return module.table();
}
