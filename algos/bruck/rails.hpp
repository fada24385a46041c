/// @file
/// Who exchanges which blocks in a logarithmic all-gather or reduce-scatter.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "algos/common/cost.hpp"

namespace tutti::algos::bruck {

/// The slowest link between any two ranks whose numbers are `distance` apart, modulo their count.
[[nodiscard]] inline int slowest_link(const tutti_topology_t& topology, int distance) {
  int slowest = 0;
  for (int rank = 0; rank < topology.rank_count && slowest != topology.outer_class; ++rank)
    slowest = std::max(slowest, link_class(topology, rank, (rank + distance) % topology.rank_count));
  return slowest;
}

/// 1, 2, 4 and so on, below `members`: how far a message goes in each round.
[[nodiscard]] inline std::vector<int> distances_among(int members) {
  std::vector<int> distances;
  for (int distance = 1; distance < members; distance *= 2) distances.push_back(distance);
  return distances;
}

/// The ranks as a table. A row is a *group* of consecutive ranks in one island, and a column is a *rail*. Only a rail's
/// own blocks travel along it, so each block enters each other group once.
struct Rails {
  static constexpr int kLargestGroup = 16;

  /// Takes the largest groups that fit. They are single ranks on one island, and where islands' ranks are scattered.
  explicit Rails(const tutti_topology_t& topology) : ranks{topology.rank_count} {
    int common = ranks;  // Divides every rank at which the island changes.
    for (int rank = 1; rank < ranks && common > 1; ++rank) {
      if (topology.island_of[rank] != topology.island_of[rank - 1]) common = std::gcd(common, rank);
    }
    group = common == ranks ? 1 : std::min(common, kLargestGroup);
    while (common % group != 0) --group;
    length = ranks / group;
  }

  /// The rank that is `distance` places further along the rail of `rank`.
  [[nodiscard]] int ahead(int rank, int distance) const { return wrap(rank + (distance * group), ranks); }

  /// The other ranks of a rank's group.
  [[nodiscard]] std::vector<int> neighbours(int rank) const {
    std::vector<int> found;
    for (int i = 1; i < group; ++i) found.push_back((rank / group * group) + ((rank + i) % group));
    return found;
  }

  /// The blocks that a rank sends in the round of `distance`: one for each odd multiple of that below `length`.
  [[nodiscard]] int blocks(int distance) const { return (length + distance - 1) / (2 * distance); }

  /// In a reduce-scatter, how many groups' inputs the last of those blocks holds. The others hold `distance`.
  [[nodiscard]] int groups_in_last(int distance) const {
    return std::min(distance, length - (distance * ((2 * blocks(distance)) - 1)));
  }

  int ranks;
  int group = 1;   ///< Its ranks.
  int length = 1;  ///< Of a rail.
};

}  // namespace tutti::algos::bruck
