// Every rank talks straight to every other: the fewest hops, at the price of a link for each peer.
#include "algos/common/module.hpp"
#include "algos/kernels.hpp"
#include "algos/whole_fold.hpp"

namespace tutti::algos::direct {
namespace {

constexpr int kMostRanks = 256;
constexpr int kNobody = -1;

/// Each rank starts with its successor, so that no one peer is everybody's first.
template <class Visit>
void for_each_peer(const Setup& setup, int rank, Visit visit) {
  for (int distance = 1; distance < setup.ranks; ++distance) visit((rank + distance) % setup.ranks);
}

Operands to_peers(const Setup& setup, int rank, Route route, int except = kNobody) {
  Operands links;
  for_each_peer(setup, rank, [&](int peer) {
    if (peer != except) links.push_back(route.to(peer));
  });
  return links;
}

/// All ranks' inputs in rank order, which makes the result reproducible and the same wherever it is folded.
Operands all_inputs(const Setup& setup, int rank, int own_block = 0) {
  Operands sources;
  for (int peer = 0; peer < setup.ranks; ++peer) {
    sources.push_back(peer == rank ? input(own_block) : setup.route().from(peer));
  }
  return sources;
}

/// The busiest rank has one message of `bytes` for, or from, each of `peers`.
Cost one_round(const Setup& setup, const PerClass& peers, double bytes, int links) {
  return {.links = links, .messages = setup.ranks - 1, .hops = {setup.topology.outer_class, 1}, .bytes = peers * bytes};
}

Cost all_to_all_cost(const Setup& setup, double bytes) {
  return one_round(setup, most_peers(setup.topology), bytes, setup.ranks - 1);
}
Cost to_root_cost(const Setup& setup, double bytes) {
  return one_round(setup, peers_of(setup.topology, setup.root), bytes, setup.ranks - 1);
}
Cost from_root_cost(const Setup& setup, double bytes) {
  return one_round(setup, peers_of(setup.topology, setup.root), bytes, 1);
}

Cost one_shot_cost(const Setup& setup, double bytes) {
  return all_to_all_cost(setup, bytes * whole_fold_factor(setup.topology));
}

Cost two_shot_cost(const Setup& setup, double bytes) {
  return {.parts = setup.ranks,
          .links = 2 * (setup.ranks - 1),
          .messages = 2 * (setup.ranks - 1),
          .hops = {setup.topology.outer_class, 2},
          .bytes = most_peers(setup.topology) * (2 * bytes / setup.ranks)};
}

Cost rooted_two_shot_cost(const Setup& setup, double bytes) {
  const int parts = setup.ranks - 1;
  return {.parts = parts,
          .links = parts,
          .messages = parts,
          .hops = {setup.topology.outer_class, 2},
          .bytes = most_peers(setup.topology) * (bytes / parts)};
}

void all_reduce_one_shot(const Setup& setup, int rank, const PlanWriter& plan) {
  plan.add_channel();
  plan.add_step({}, {input()}, to_peers(setup, rank, setup.route()));
  plan.add_step({}, all_inputs(setup, rank), {output()});
}

/// Rank r folds part r for everybody.
void all_reduce_two_shot(const Setup& setup, int rank, const PlanWriter& plan) {
  const Route results{setup.wires.second, setup.wires.second == setup.wires.first ? 1 : 0};
  for_each_peer(setup, rank,
                [&](int peer) { plan.add_lone_step({.part = peer}, {input()}, {setup.route().to(peer)}); });
  Operands everybody = to_peers(setup, rank, results);
  everybody.push_back(output());
  plan.add_lone_step({.part = rank}, all_inputs(setup, rank), everybody);
  for_each_peer(setup, rank, [&](int peer) { plan.add_lone_step({.part = peer}, {results.from(peer)}, {output()}); });
}

void reduce_scatter(const Setup& setup, int rank, const PlanWriter& plan) {
  for_each_peer(setup, rank,
                [&](int peer) { plan.add_lone_step({.block = peer}, {input(peer)}, {setup.route().to(peer)}); });
  plan.add_lone_step({.block = rank}, all_inputs(setup, rank, rank), {output()});
}

void receive_blocks(const Setup& setup, int rank, const PlanWriter& plan) {
  plan.add_lone_step({.block = rank}, {input()}, {output(rank)});
  for_each_peer(setup, rank,
                [&](int peer) { plan.add_lone_step({.block = peer}, {setup.route().from(peer)}, {output(peer)}); });
}

void all_gather(const Setup& setup, int rank, const PlanWriter& plan) {
  plan.add_lone_step({.block = rank}, {input()}, to_peers(setup, rank, setup.route()));
  receive_blocks(setup, rank, plan);
}

void gather(const Setup& setup, int rank, const PlanWriter& plan) {
  if (rank == setup.root) {
    receive_blocks(setup, rank, plan);
  } else {
    plan.add_lone_step({}, {input()}, {setup.route().to(setup.root)});
  }
}

void scatter(const Setup& setup, int rank, const PlanWriter& plan) {
  if (rank == setup.root) {
    for_each_peer(setup, rank, [&](int peer) { plan.add_lone_step({}, {input(peer)}, {setup.route().to(peer)}); });
    plan.add_lone_step({}, {input(rank)}, {output()});
  } else {
    plan.add_lone_step({}, {setup.route().from(setup.root)}, {output()});
  }
}

void reduce_one_shot(const Setup& setup, int rank, const PlanWriter& plan) {
  if (rank == setup.root) {
    plan.add_lone_step({}, all_inputs(setup, rank), {output()});
  } else {
    plan.add_lone_step({}, {input()}, {setup.route().to(setup.root)});
  }
}

void broadcast_one_shot(const Setup& setup, int rank, const PlanWriter& plan) {
  if (rank == setup.root) {
    plan.add_lone_step({}, {input()}, to_peers(setup, rank, setup.route()));
    plan.add_lone_step({}, {input()}, {output()});
  } else {
    plan.add_lone_step({}, {setup.route().from(setup.root)}, {output()});
  }
}

/// In a rooted two-shot the root owns no part, so that its links carry the buffer only once.
Piece share_of(const Setup& setup, int owner) { return {.part = owner < setup.root ? owner : owner - 1}; }

void reduce_two_shot(const Setup& setup, int rank, const PlanWriter& plan) {
  const Route results{setup.wires.second};
  for_each_peer(setup, rank, [&](int peer) {
    if (peer != setup.root) plan.add_lone_step(share_of(setup, peer), {input()}, {setup.route().to(peer)});
  });
  if (rank == setup.root) {
    for_each_peer(setup, rank,
                  [&](int peer) { plan.add_lone_step(share_of(setup, peer), {results.from(peer)}, {output()}); });
  } else {
    plan.add_lone_step(share_of(setup, rank), all_inputs(setup, rank), {results.to(setup.root)});
  }
}

void broadcast_two_shot(const Setup& setup, int rank, const PlanWriter& plan) {
  if (rank == setup.root) {
    for_each_peer(setup, rank, [&](int peer) {
      plan.add_lone_step(share_of(setup, peer), {input()}, {setup.route().to(peer)});
      plan.add_lone_step(share_of(setup, peer), {input()}, {output()});
    });
    return;
  }
  const Route copies{setup.wires.second};
  Operands everybody = to_peers(setup, rank, copies, setup.root);
  everybody.push_back(output());
  plan.add_lone_step(share_of(setup, rank), {setup.route().from(setup.root)}, everybody);
  for_each_peer(setup, rank, [&](int peer) {
    if (peer != setup.root) plan.add_lone_step(share_of(setup, peer), {copies.from(peer)}, {output()});
  });
}

const char* decline_rule(const tutti_topology_t& topology, const tutti_call_facts_t& call) {
  // No other module folds in rank order, so a reproducible call is served at any price.
  if (topology.rank_count <= kMostRanks || (call.flags & TUTTI_FACT_REPRODUCIBLE) != 0) return nullptr;
  return "a link to each of more than 256 ranks takes too much memory";
}

constexpr Schedule kOneShot{one_shot_cost, all_reduce_one_shot};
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
  static Module module{"direct", direct::kVariants, kKernelsOfAllWires, direct::decline_rule, TUTTI_VERSION};
  return module.table();
}
