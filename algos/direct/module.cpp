// Every rank talks straight to every other: the fewest hops, at the price of a link for each peer.
#include "algos/common/module.hpp"
#include "algos/direct/kernels.hpp"

namespace tutti::algos::direct {
namespace {

constexpr int kMostRanks = 256;
constexpr int kNobody = -1;

/// Each rank starts with its successor, so that no one peer is everybody's first.
template <class Visit>
void for_each_peer(const Job& job, int rank, Visit visit) {
  for (int distance = 1; distance < job.ranks; ++distance) visit((rank + distance) % job.ranks);
}

Operands to_peers(const Job& job, int rank, Route route, int except = kNobody) {
  Operands links;
  for_each_peer(job, rank, [&](int peer) {
    if (peer != except) links.push_back(route.to(peer));
  });
  return links;
}

/// All ranks' inputs in rank order, which makes the result reproducible and the same wherever it is folded.
Operands all_inputs(const Job& job, int rank, int own_block = 0) {
  Operands sources;
  for (int peer = 0; peer < job.ranks; ++peer) {
    sources.push_back(peer == rank ? input(own_block) : job.route().from(peer));
  }
  return sources;
}

/// The busiest rank has one message of `bytes` for, or from, each of `peers`.
Cost one_round(const Job& job, const PerClass& peers, double bytes, int links) {
  return {.links = links, .messages = job.ranks - 1, .hops = {job.topology.outer_class, 1}, .bytes = peers * bytes};
}

Cost all_to_all_cost(const Job& job, double bytes) {
  return one_round(job, most_peers(job.topology), bytes, job.ranks - 1);
}
Cost to_root_cost(const Job& job, double bytes) {
  return one_round(job, peers_of(job.topology, job.root), bytes, job.ranks - 1);
}
Cost from_root_cost(const Job& job, double bytes) { return one_round(job, peers_of(job.topology, job.root), bytes, 1); }

Cost two_shot_cost(const Job& job, double bytes) {
  return {.parts = job.ranks,
          .links = 2 * (job.ranks - 1),
          .messages = 2 * (job.ranks - 1),
          .hops = {job.topology.outer_class, 2},
          .bytes = most_peers(job.topology) * (2 * bytes / job.ranks)};
}

Cost rooted_two_shot_cost(const Job& job, double bytes) {
  const int parts = job.ranks - 1;
  return {.parts = parts,
          .links = parts,
          .messages = parts,
          .hops = {job.topology.outer_class, 2},
          .bytes = most_peers(job.topology) * (bytes / parts)};
}

void all_reduce_one_shot(const Job& job, int rank, const PlanWriter& plan) {
  plan.add_channel();
  plan.add_step({}, {input()}, to_peers(job, rank, job.route()));
  plan.add_step({}, all_inputs(job, rank), {output()});
}

/// Rank r folds part r for everybody.
void all_reduce_two_shot(const Job& job, int rank, const PlanWriter& plan) {
  const Route results{job.wires.second, job.wires.second == job.wires.first ? 1 : 0};
  for_each_peer(job, rank, [&](int peer) { plan.add_lone_step({.part = peer}, {input()}, {job.route().to(peer)}); });
  Operands everybody = to_peers(job, rank, results);
  everybody.push_back(output());
  plan.add_lone_step({.part = rank}, all_inputs(job, rank), everybody);
  for_each_peer(job, rank, [&](int peer) { plan.add_lone_step({.part = peer}, {results.from(peer)}, {output()}); });
}

void reduce_scatter(const Job& job, int rank, const PlanWriter& plan) {
  for_each_peer(job, rank,
                [&](int peer) { plan.add_lone_step({.block = peer}, {input(peer)}, {job.route().to(peer)}); });
  plan.add_lone_step({.block = rank}, all_inputs(job, rank, rank), {output()});
}

void receive_blocks(const Job& job, int rank, const PlanWriter& plan) {
  plan.add_lone_step({.block = rank}, {input()}, {output(rank)});
  for_each_peer(job, rank,
                [&](int peer) { plan.add_lone_step({.block = peer}, {job.route().from(peer)}, {output(peer)}); });
}

void all_gather(const Job& job, int rank, const PlanWriter& plan) {
  plan.add_lone_step({.block = rank}, {input()}, to_peers(job, rank, job.route()));
  receive_blocks(job, rank, plan);
}

void gather(const Job& job, int rank, const PlanWriter& plan) {
  if (rank == job.root) {
    receive_blocks(job, rank, plan);
  } else {
    plan.add_lone_step({}, {input()}, {job.route().to(job.root)});
  }
}

void scatter(const Job& job, int rank, const PlanWriter& plan) {
  if (rank == job.root) {
    for_each_peer(job, rank, [&](int peer) { plan.add_lone_step({}, {input(peer)}, {job.route().to(peer)}); });
    plan.add_lone_step({}, {input(rank)}, {output()});
  } else {
    plan.add_lone_step({}, {job.route().from(job.root)}, {output()});
  }
}

void reduce_one_shot(const Job& job, int rank, const PlanWriter& plan) {
  if (rank == job.root) {
    plan.add_lone_step({}, all_inputs(job, rank), {output()});
  } else {
    plan.add_lone_step({}, {input()}, {job.route().to(job.root)});
  }
}

void broadcast_one_shot(const Job& job, int rank, const PlanWriter& plan) {
  if (rank == job.root) {
    plan.add_lone_step({}, {input()}, to_peers(job, rank, job.route()));
    plan.add_lone_step({}, {input()}, {output()});
  } else {
    plan.add_lone_step({}, {job.route().from(job.root)}, {output()});
  }
}

/// In a rooted two-shot the root owns no part, so that its links carry the buffer only once.
Piece share_of(const Job& job, int owner) { return {.part = owner < job.root ? owner : owner - 1}; }

void reduce_two_shot(const Job& job, int rank, const PlanWriter& plan) {
  const Route results{job.wires.second};
  for_each_peer(job, rank, [&](int peer) {
    if (peer != job.root) plan.add_lone_step(share_of(job, peer), {input()}, {job.route().to(peer)});
  });
  if (rank == job.root) {
    for_each_peer(job, rank,
                  [&](int peer) { plan.add_lone_step(share_of(job, peer), {results.from(peer)}, {output()}); });
  } else {
    plan.add_lone_step(share_of(job, rank), all_inputs(job, rank), {results.to(job.root)});
  }
}

void broadcast_two_shot(const Job& job, int rank, const PlanWriter& plan) {
  if (rank == job.root) {
    for_each_peer(job, rank, [&](int peer) {
      plan.add_lone_step(share_of(job, peer), {input()}, {job.route().to(peer)});
      plan.add_lone_step(share_of(job, peer), {input()}, {output()});
    });
    return;
  }
  const Route copies{job.wires.second};
  Operands everybody = to_peers(job, rank, copies, job.root);
  everybody.push_back(output());
  plan.add_lone_step(share_of(job, rank), {job.route().from(job.root)}, everybody);
  for_each_peer(job, rank, [&](int peer) {
    if (peer != job.root) plan.add_lone_step(share_of(job, peer), {copies.from(peer)}, {output()});
  });
}

const char* objection(const tutti_topology_t& topology, const tutti_call_facts_t& call) {
  // No other module folds in rank order, so a reproducible call is served at any price.
  if (topology.rank_count <= kMostRanks || (call.flags & TUTTI_FACT_REPRODUCIBLE) != 0) return nullptr;
  return "a link to each of more than 256 ranks takes too much memory";
}

constexpr Schedule kOneShot{all_to_all_cost, all_reduce_one_shot};
constexpr Schedule kTwoShot{two_shot_cost, all_reduce_two_shot};
constexpr Schedule kReduceScatter{all_to_all_cost, reduce_scatter};
constexpr Schedule kAllGather{all_to_all_cost, all_gather};
constexpr Schedule kReduce{to_root_cost, reduce_one_shot};
constexpr Schedule kSharedReduce{rooted_two_shot_cost, reduce_two_shot};
constexpr Schedule kBroadcast{from_root_cost, broadcast_one_shot};
constexpr Schedule kSharedBroadcast{rooted_two_shot_cost, broadcast_two_shot};
constexpr Schedule kGather{to_root_cost, gather};
constexpr Schedule kScatter{from_root_cost, scatter};
constexpr std::uint32_t kInRankOrder = TUTTI_VARIANT_REPRODUCIBLE;

constexpr auto kVariants = std::to_array<Variant>({
    {"all_reduce", "one_shot", kOneShot, kFlagged, kInRankOrder},
    {"all_reduce", "one_shot_bulk", kOneShot, kBulk, kInRankOrder},
    {"all_reduce", "two_shot", kTwoShot, kBulk, kInRankOrder},
    {"all_reduce", "two_shot_flagged", kTwoShot, kFlagged, kInRankOrder},
    {"all_reduce", "zero_copy", kTwoShot, kPullThenPush, kInRankOrder},
    {"barrier", "one_shot", kOneShot, kFlagged, kInRankOrder},
    {"barrier", "one_shot_bulk", kOneShot, kBulk, kInRankOrder},
    {"reduce", "one_shot", kReduce, kFlagged, kInRankOrder},
    {"reduce", "one_shot_bulk", kReduce, kBulk, kInRankOrder},
    {"reduce", "two_shot", kSharedReduce, kBulk, kInRankOrder},
    {"reduce", "zero_copy", kSharedReduce, kPullThenPush, kInRankOrder},
    {"reduce_scatter", "one_shot", kReduceScatter, kFlagged, kInRankOrder},
    {"reduce_scatter", "one_shot_bulk", kReduceScatter, kBulk, kInRankOrder},
    {"reduce_scatter", "zero_copy", kReduceScatter, kPull, kInRankOrder},
    {"reduce_scatter_v", "one_shot", kReduceScatter, kFlagged, kInRankOrder},
    {"reduce_scatter_v", "one_shot_bulk", kReduceScatter, kBulk, kInRankOrder},
    {"reduce_scatter_v", "zero_copy", kReduceScatter, kPull, kInRankOrder},
    {"all_gather", "one_shot", kAllGather, kFlagged},
    {"all_gather", "one_shot_bulk", kAllGather, kBulk},
    {"all_gather", "zero_copy", kAllGather, kPush},
    {"all_gather_v", "one_shot", kAllGather, kFlagged},
    {"all_gather_v", "one_shot_bulk", kAllGather, kBulk},
    {"all_gather_v", "zero_copy", kAllGather, kPush},
    {"broadcast", "one_shot", kBroadcast, kFlagged},
    {"broadcast", "one_shot_bulk", kBroadcast, kBulk},
    {"broadcast", "two_shot", kSharedBroadcast, kBulk},
    {"broadcast", "zero_copy", kSharedBroadcast, kPullThenPush},
    {"gather", "one_shot", kGather, kFlagged},
    {"gather", "one_shot_bulk", kGather, kBulk},
    {"gather", "zero_copy", kGather, kPush},
    {"scatter", "one_shot", kScatter, kFlagged},
    {"scatter", "one_shot_bulk", kScatter, kBulk},
    {"scatter", "zero_copy", kScatter, kPull},
});

}  // namespace
}  // namespace tutti::algos::direct

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  using namespace tutti::algos;
  static Module module{"direct", direct::kVariants, direct::kKernels, direct::objection};
  return module.table();
}
