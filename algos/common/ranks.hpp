/// @file
/// Arithmetic on ranks and islands. An island is a set of ranks with fast links among them; see tutti_topology_t.
#pragma once

#include <tutti/module.h>

#include <algorithm>
#include <cstddef>
#include <vector>

namespace tutti::algos {

/// `index` modulo `size`, for negative indices too.
[[nodiscard]] constexpr int wrap(int index, int size) { return ((index % size) + size) % size; }

/// In ranks.
[[nodiscard]] inline int island_size(const tutti_topology_t& topology, int island) {
  return topology.island_start[island + 1] - topology.island_start[island];
}

struct IslandExtremes {
  int smallest = 0;
  int largest = 0;
};

/// The indices of the islands with the fewest and the most ranks.
[[nodiscard]] inline IslandExtremes island_extremes(const tutti_topology_t& topology) {
  IslandExtremes found;
  for (int island = 1; island < topology.island_count; ++island) {
    if (island_size(topology, island) < island_size(topology, found.smallest)) found.smallest = island;
    if (island_size(topology, island) > island_size(topology, found.largest)) found.largest = island;
  }
  return found;
}

/// All ranks, starting at `root`, with islands and machines still in runs. Rotating the topology's order would not do:
/// it splits the root's island, which a chain would then have to enter a second time.
[[nodiscard]] inline std::vector<int> order_from(const tutti_topology_t& topology, int root) {
  std::vector<int> ranks(static_cast<std::size_t>(topology.rank_count));
  std::rotate_copy(topology.order, topology.order + topology.position[root], topology.order + topology.rank_count,
                   ranks.begin());
  const auto bring_to_front = [&](const auto* group_of) {
    const auto outside = [&](int rank) { return group_of[rank] != group_of[root]; };
    const auto head_end = std::find_if(ranks.begin(), ranks.end(), outside);
    std::rotate(head_end, std::find_if_not(head_end, ranks.end(), outside), ranks.end());
  };
  bring_to_front(topology.island_of);
  bring_to_front(topology.machine_of);
  return ranks;
}

}  // namespace tutti::algos
