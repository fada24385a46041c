#pragma once

#include <tutti/module.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "algos/common/ranks.hpp"

namespace tutti::algos::tree {

enum class Branching : std::uint8_t {
  kBinary,      ///< Rooted at the first member. Odd members are leaves.
  kComplement,  ///< Its inner nodes are the leaves of kBinary, so the two trees share the load evenly.
  kBinomial,    ///< Rooted at the first member, with the fewest forwards.
};

/// A tree of trees: one over the machines, one over each machine's islands, and one over each island's ranks. So each
/// machine and each island is entered by exactly one edge.
class SpanningTree {
 public:
  static constexpr int kNoParent = -1;

  /// `order` holds all ranks, with islands and machines in runs.
  SpanningTree(const tutti_topology_t& topology, std::span<const int> order, Branching branching)
      : nodes_(order.size()), branching_{branching} {
    bottom_up_.reserve(order.size());
    std::vector<int> roots{order.begin(), order.end()};
    roots = join_runs(roots, topology.island_of);
    roots = join_runs(roots, topology.machine_of);
    join(roots);
  }

  [[nodiscard]] int parent(int rank) const { return node(rank).parent; }
  /// Ranks in the subtree of `rank`, itself included.
  [[nodiscard]] int weight(int rank) const { return node(rank).weight; }
  /// All ranks but the root, each before its parent.
  [[nodiscard]] const std::vector<int>& bottom_up() const { return bottom_up_; }

  /// Those over the slowest links come first.
  [[nodiscard]] std::vector<int> children(int rank) const {
    std::vector<int> found;
    for (int child = node(rank).first_child; child != kNoParent; child = node(child).next_sibling) {
      found.push_back(child);
    }
    return found;
  }

  /// `rank`, and then the subtree of each child in turn.
  [[nodiscard]] std::vector<int> subtree(int rank) const {
    std::vector<int> found;
    for (std::vector<int> pending{rank}; !pending.empty();) {
      found.push_back(pending.back());
      pending.pop_back();
      const std::vector<int> below = children(found.back());
      pending.insert(pending.end(), below.rbegin(), below.rend());
    }
    return found;
  }

 private:
  struct Node {
    int parent = kNoParent;
    int first_child = kNoParent;
    int next_sibling = kNoParent;
    int weight = 1;
  };

  [[nodiscard]] const Node& node(int rank) const { return nodes_[static_cast<std::size_t>(rank)]; }

  void attach(int child, int parent) {
    Node& below = nodes_[static_cast<std::size_t>(child)];
    Node& above = nodes_[static_cast<std::size_t>(parent)];
    below.parent = parent;
    below.next_sibling = above.first_child;
    above.first_child = child;
    above.weight += below.weight;
    bottom_up_.push_back(child);
  }

  /// Joins subtrees, given by their roots, and returns the new root. A member's height is its lowest set bit.
  int join(std::span<const int> members) {
    const std::size_t count = members.size();
    const auto member = [&](std::size_t index) {
      if (branching_ != Branching::kComplement) return members[index];
      // Both a mirror of an even count and a shift by one swap odd and even places.
      return members[count % 2 == 0 ? count - 1 - index : (index + 1) % count];
    };
    for (std::size_t bit = 1; bit < count; bit *= 2) {
      for (std::size_t index = bit; index < count; index += 2 * bit) {
        const bool left_child = branching_ != Branching::kBinomial && (index & (2 * bit)) == 0 && index + bit < count;
        attach(member(index), member(left_child ? index + bit : index - bit));
      }
    }
    return member(0);
  }

  std::vector<int> join_runs(std::span<const int> members, const std::int32_t* group_of) {
    std::vector<int> roots;
    for (auto first = members.begin(); first != members.end();) {
      const auto last =
          std::find_if(first, members.end(), [&](int rank) { return group_of[rank] != group_of[*first]; });
      roots.push_back(join({first, last}));
      first = last;
    }
    return roots;
  }

  std::vector<Node> nodes_;
  std::vector<int> bottom_up_;
  Branching branching_;
};

}  // namespace tutti::algos::tree
