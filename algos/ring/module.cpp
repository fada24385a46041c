// Data circles through the ranks in the topology's order: the least traffic and the fewest links, but a hop a rank.
#include "algos/common/module.hpp"
#include "algos/common/ring_pass.hpp"
#include "algos/ring/kernels.hpp"

namespace tutti::algos::ring {
namespace {

/// The rank that is `distance` places before `rank`.
int behind(const Job& job, int rank, int distance) {
  return job.topology.order[wrap(job.topology.position[rank] - distance, job.ranks)];
}

RingPass pass_of(const Job& job, int rank) { return {job.wires.first, behind(job, rank, 1), behind(job, rank, -1)}; }

/// Every rank sends `messages` of `bytes` each, and each waits for the one before.
Cost circling_cost(const Job& job, int parts, int messages, double bytes) {
  const PerClass links = ring_links(job.topology, {job.topology.order, static_cast<std::size_t>(job.ranks)});
  return {.parts = parts,
          .links = std::min(messages, 2),
          .messages = messages,
          .hops = links * (static_cast<double>(messages) / job.ranks),
          .bytes = links.present() * (messages * bytes)};
}

Cost one_lap_cost(const Job& job, double bytes) { return circling_cost(job, 1, job.ranks - 1, bytes); }
Cost two_lap_cost(const Job& job, double bytes) {
  return circling_cost(job, job.ranks, 2 * (job.ranks - 1), bytes / job.ranks);
}

Cost chain_cost(const Job& job, double bytes) {
  const PerClass links = chain_links(job.topology, order_from(job.topology, job.root));
  return {.links = 1, .messages = 1, .hops = links, .bytes = links.present() * bytes};
}

/// Part r gathers inputs for a lap that ends at rank r, and then goes round once more as a result.
void all_reduce(const Job& job, int rank, const PlanWriter& plan) {
  const auto part = [&](int distance) { return Piece{.part = behind(job, rank, distance)}; };
  RingPass ring = pass_of(job, rank);
  plan.add_channel();
  plan.add_step(part(1), {input()}, {ring.send()});
  for (int held = 1; held < job.ranks - 1; ++held) {
    plan.add_step(part(held + 1), {ring.receive(held), input()}, {ring.send()});
  }
  plan.add_step(part(0), {ring.receive(job.ranks - 1), input()}, {output(), ring.send()});
  for (int distance = 1; distance < job.ranks - 1; ++distance) {
    plan.add_step(part(distance), {ring.receive()}, {output(), ring.send()});
  }
  plan.add_step(part(job.ranks - 1), {ring.receive()}, {output()});
}

void reduce_scatter(const Job& job, int rank, const PlanWriter& plan) {
  RingPass ring = pass_of(job, rank);
  const int first = behind(job, rank, 1);
  plan.add_channel();
  plan.add_step({.block = first}, {input(first)}, {ring.send()});
  for (int held = 1; held < job.ranks - 1; ++held) {
    const int block = behind(job, rank, held + 1);
    plan.add_step({.block = block}, {ring.receive(held), input(block)}, {ring.send()});
  }
  plan.add_step({.block = rank}, {ring.receive(job.ranks - 1), input(rank)}, {output()});
}

void all_gather(const Job& job, int rank, const PlanWriter& plan) {
  RingPass ring = pass_of(job, rank);
  plan.add_channel();
  plan.add_step({.block = rank}, {input()}, {ring.send()});
  for (int distance = 1; distance < job.ranks - 1; ++distance) {
    const int block = behind(job, rank, distance);
    plan.add_step({.block = block}, {ring.receive()}, {output(block), ring.send()});
  }
  const int last = behind(job, rank, job.ranks - 1);
  plan.add_step({.block = last}, {ring.receive()}, {output(last)});
  plan.add_lone_step({.block = rank}, {input()}, {output(rank)});
}

void broadcast(const Job& job, int rank, const PlanWriter& plan) {
  const std::vector<int> chain = order_from(job.topology, job.root);
  const auto here = std::find(chain.begin(), chain.end(), rank);
  if (rank == chain.front()) {
    plan.add_lone_step({}, {input()}, {job.route().to(here[1])});
    plan.add_lone_step({}, {input()}, {output()});
  } else if (rank == chain.back()) {
    plan.add_lone_step({}, {job.route().from(here[-1])}, {output()});
  } else {
    plan.add_lone_step({}, {job.route().from(here[-1])}, {output(), job.route().to(here[1])});
  }
}

void reduce(const Job& job, int rank, const PlanWriter& plan) {
  const std::vector<int> chain = order_from(job.topology, job.root);
  const auto here = std::find(chain.begin(), chain.end(), rank);
  Operands sources;
  if (rank != chain.back()) sources.push_back(job.route().from(here[1], static_cast<int>(chain.end() - here) - 1));
  sources.push_back(input());
  plan.add_lone_step({}, sources, {rank == job.root ? output() : job.route().to(here[-1])});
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
  static Module module{"ring", ring::kVariants, ring::kKernels};
  return module.table();
}
