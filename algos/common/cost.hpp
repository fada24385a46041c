/// @file
/// Counts a schedule's hops and bytes by link class, which the library turns into a predicted time.
#pragma once

#include <tutti/module.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "ranks.hpp"

namespace tutti::algos {

/// An amount, such as hops or bytes, for each tutti_link_class.
class PerClass {
 public:
  PerClass() = default;
  PerClass(int link_class, double amount) { add(link_class, amount); }

  void add(int link_class, double amount) { amounts_[static_cast<std::size_t>(link_class)] += amount; }
  /// Keeps the larger of the two amounts, in each class.
  void keep_max(const PerClass& other) {
    for (std::size_t c = 0; c < amounts_.size(); ++c) amounts_[c] = std::max(amounts_[c], other.amounts_[c]);
  }
  /// 1 for each class that has any amount.
  [[nodiscard]] PerClass present() const {
    PerClass result = *this;
    for (double& amount : result.amounts_) amount = amount > 0 ? 1 : 0;
    return result;
  }
  /// `slots` has TUTTI_LINK_CLASS_SLOTS elements.
  void copy_to(double* slots) const { std::copy(amounts_.begin(), amounts_.end(), slots); }

  friend PerClass operator+(PerClass left, const PerClass& right) {
    for (std::size_t c = 0; c < left.amounts_.size(); ++c) left.amounts_[c] += right.amounts_[c];
    return left;
  }
  friend PerClass operator*(PerClass left, double factor) {
    for (double& amount : left.amounts_) amount *= factor;
    return left;
  }

 private:
  std::array<double, TUTTI_LINK_CLASS_SLOTS> amounts_{};
};

/// What a schedule would cost for one call. Module turns it into a tutti_estimate_t.
struct Cost {
  const char* declined = nullptr;  ///< Why it cannot serve the call, as static text; or null.
  int parts = 1;                   ///< Each block is cut into this many.
  int links = 0;                   ///< The most that a rank receives on. Up to 4 get larger slots; 0 states no limit.
  int messages = 0;                ///< That the busiest rank sends or receives, for one tile.
  PerClass hops;                   ///< On the longest chain of messages.
  PerClass bytes;                  ///< That the busiest rank sends or receives.
  int scratch = 0;                 ///< Tiles that a plan keeps there.
  int longest_run = 0;             ///< The most blocks in one step, if the schedule has runs.
};

/// The tutti_link_class of what joins two ranks.
[[nodiscard]] inline int link_class(const tutti_topology_t& topology, int from, int to) {
  return topology.link_class(&topology, from, to);
}

/// The links that join each of `ranks` to the next.
[[nodiscard]] inline PerClass chain_links(const tutti_topology_t& topology, std::span<const int> ranks) {
  PerClass links;
  for (std::size_t i = 1; i < ranks.size(); ++i) links.add(link_class(topology, ranks[i - 1], ranks[i]), 1);
  return links;
}

/// The links of that chain, and the one from the last rank back to the first.
[[nodiscard]] inline PerClass ring_links(const tutti_topology_t& topology, std::span<const int> ranks) {
  return chain_links(topology, ranks) + PerClass{link_class(topology, ranks.back(), ranks.front()), 1};
}

/// The links from `rank` to all others.
[[nodiscard]] inline PerClass peers_of(const tutti_topology_t& topology, int rank) {
  PerClass peers;
  for (int peer = 0; peer < topology.rank_count; ++peer) {
    if (peer != rank) peers.add(link_class(topology, rank, peer), 1);
  }
  return peers;
}

/// The most peers of each class that a rank has. Asking every rank would take quadratic time, so this asks one in the
/// largest island, which has the most near peers, and one in the smallest, which has the most far ones.
[[nodiscard]] inline PerClass most_peers(const tutti_topology_t& topology) {
  const auto [smallest, largest] = island_extremes(topology);
  PerClass peers = peers_of(topology, topology.order[topology.island_start[largest]]);
  peers.keep_max(peers_of(topology, topology.order[topology.island_start[smallest + 1] - 1]));
  return peers;
}

}  // namespace tutti::algos
