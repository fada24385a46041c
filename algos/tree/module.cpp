// Data flows up and down trees: a logarithmic number of hops, and a few links a rank however many ranks there are.
#include "algos/common/module.hpp"
#include "algos/kernels.hpp"
#include "algos/tree/spanning_tree.hpp"
#include "algos/tree/tally.hpp"

namespace tutti::algos::tree {
namespace {

/// The tree that carries `part` of an all-reduce.
SpanningTree tree_of_part(const Setup& setup, int part) {
  return {setup.topology,
          {setup.topology.order, static_cast<std::size_t>(setup.ranks)},
          part == 0 ? Branching::kBinary : Branching::kComplement};
}

SpanningTree rooted_tree(const Setup& setup, Branching branching) {
  return {setup.topology, order_from(setup.topology, setup.root), branching};
}

Operands input_and_children(const SpanningTree& tree, int rank, Route route) {
  Operands sources{input()};
  for (const int child : tree.children(rank)) sources.push_back(route.from(child, tree.weight(child)));
  return sources;
}

Operands to_children(const SpanningTree& tree, int rank, Route route) {
  Operands links;
  for (const int child : tree.children(rank)) links.push_back(route.to(child));
  return links;
}

Operands children_and_output(const SpanningTree& tree, int rank, Route route) {
  Operands destinations = to_children(tree, rank, route);
  destinations.push_back(output());
  return destinations;
}

template <int kTrees>
Cost all_reduce_cost(const Setup& setup, double bytes) {
  Tally tally{setup.topology};
  PerClass hops;
  for (int part = 0; part < kTrees; ++part) {
    const SpanningTree tree = tree_of_part(setup, part);
    for (const int rank : tree.bottom_up()) {
      tally.add_link(rank, tree.parent(rank), 1);
      tally.add_link(tree.parent(rank), rank, 1);
    }
    hops.keep_max(depth(setup.topology, tree) * 2);
  }
  return tally.cost(kTrees, hops, bytes / kTrees);
}

/// Up and down are separate channels, so later tiles climb while earlier ones descend.
template <int kTrees>
void all_reduce(const Setup& setup, int rank, const PlanWriter& plan) {
  for (int part = 0; part < kTrees; ++part) {
    const SpanningTree tree = tree_of_part(setup, part);
    const Route route = setup.route(part);
    const Operands sources = input_and_children(tree, rank, route);
    const Operands destinations = children_and_output(tree, rank, route);
    if (const int parent = tree.parent(rank); parent == SpanningTree::kNoParent) {
      plan.add_lone_step({.part = part}, sources, destinations);
    } else {
      plan.add_lone_step({.part = part}, sources, {route.to(parent)});
      plan.add_lone_step({.part = part}, {route.from(parent)}, destinations);
    }
  }
}

enum class Flow : std::uint8_t { kUp, kDown };

/// A binary tree's edge carries one block. A binomial tree's carries one for each rank below it.
template <Branching kBranching, Flow kFlow>
Cost rooted_cost(const Setup& setup, double bytes) {
  const SpanningTree tree = rooted_tree(setup, kBranching);
  Tally tally{setup.topology};
  for (const int rank : tree.bottom_up()) {
    const int blocks = kBranching == Branching::kBinomial ? tree.weight(rank) : 1;
    if constexpr (kFlow == Flow::kUp) {
      tally.add_link(rank, tree.parent(rank), blocks);
    } else {
      tally.add_link(tree.parent(rank), rank, blocks);
    }
  }
  return tally.cost(1, depth(setup.topology, tree), bytes);
}

void reduce(const Setup& setup, int rank, const PlanWriter& plan) {
  const SpanningTree tree = rooted_tree(setup, Branching::kBinary);
  plan.add_lone_step({}, input_and_children(tree, rank, setup.route()),
                     {rank == setup.root ? output() : setup.route().to(tree.parent(rank))});
}

void broadcast(const Setup& setup, int rank, const PlanWriter& plan) {
  const SpanningTree tree = rooted_tree(setup, Branching::kBinary);
  if (rank == setup.root) {
    plan.add_lone_step({}, {input()}, to_children(tree, rank, setup.route()));
    plan.add_lone_step({}, {input()}, {output()});
  } else {
    plan.add_lone_step({}, {setup.route().from(tree.parent(rank))}, children_and_output(tree, rank, setup.route()));
  }
}

// In gather and scatter, an edge carries the blocks below it in the order of SpanningTree::subtree(). The root has a
// channel for each child. Every other rank has just one, since all its steps use the link of its parent.

void gather(const Setup& setup, int rank, const PlanWriter& plan) {
  const SpanningTree tree = rooted_tree(setup, Branching::kBinomial);
  const auto onward = [&](int block) {
    return rank == setup.root ? output(block) : setup.route().to(tree.parent(rank));
  };
  plan.add_lone_step({.block = rank}, {input()}, {onward(rank)});
  for (const int child : tree.children(rank)) {
    if (rank == setup.root) plan.add_channel();
    for (const int block : tree.subtree(child)) {
      plan.add_step({.block = block}, {setup.route().from(child)}, {onward(block)});
    }
  }
}

void scatter(const Setup& setup, int rank, const PlanWriter& plan) {
  const SpanningTree tree = rooted_tree(setup, Branching::kBinomial);
  const auto origin = [&](int block) {
    return rank == setup.root ? input(block) : setup.route().from(tree.parent(rank));
  };
  plan.add_lone_step({.block = rank}, {origin(rank)}, {output()});
  for (const int child : tree.children(rank)) {
    if (rank == setup.root) plan.add_channel();
    for (const int block : tree.subtree(child)) {
      plan.add_step({.block = block}, {origin(block)}, {setup.route().to(child)});
    }
  }
}

constexpr Schedule kDoubleTree{all_reduce_cost<2>, all_reduce<2>};
constexpr Schedule kSingleTree{all_reduce_cost<1>, all_reduce<1>};
constexpr Schedule kReduce{rooted_cost<Branching::kBinary, Flow::kUp>, reduce};
constexpr Schedule kBroadcast{rooted_cost<Branching::kBinary, Flow::kDown>, broadcast};
constexpr Schedule kGather{rooted_cost<Branching::kBinomial, Flow::kUp>, gather};
constexpr Schedule kScatter{rooted_cost<Branching::kBinomial, Flow::kDown>, scatter};

constexpr auto kVariants = std::to_array<Variant>({
    {"all_reduce", "pipelined", kDoubleTree, kBulk},
    {"all_reduce", "flagged", kDoubleTree, kFlagged},
    {"barrier", "pipelined", kSingleTree, kBulk},
    {"barrier", "flagged", kSingleTree, kFlagged},
    {"reduce", "pipelined", kReduce, kBulk},
    {"reduce", "flagged", kReduce, kFlagged},
    {"broadcast", "pipelined", kBroadcast, kBulk},
    {"broadcast", "flagged", kBroadcast, kFlagged},
    {"gather", "pipelined", kGather, kBulk},
    {"scatter", "pipelined", kScatter, kBulk},
});

}  // namespace
}  // namespace tutti::algos::tree

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  using namespace tutti::algos;
  static Module module{"tree", tree::kVariants, kBulkAndFlaggedKernels, nullptr, TUTTI_VERSION};
  return module.table();
}
