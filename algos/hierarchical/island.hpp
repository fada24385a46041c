#pragma once

#include "algos/common/module.hpp"

namespace tutti::algos::hierarchical {

// Two ranks of an island may need a link for each of two phases.
inline constexpr Route kFirstPhase{TUTTI_WIRE_BULK, 0};
inline constexpr Route kSecondPhase{TUTTI_WIRE_BULK, 1};

/// The most ranks that one rank is linked to in a phase; each link costs memory.
inline constexpr int kMostLinks = 256;

/// The ranks of one island, numbered from 0. In the root's island, the root is member 0.
class Island {
 public:
  /// `island` wraps around.
  Island(const Setup& setup, int island)
      : topology_{&setup.topology},
        island_{wrap(island, setup.topology.island_count)},
        size_{island_size(setup.topology, island_)},
        start_{setup.topology.island_start[island_]},
        shift_{setup.topology.island_of[setup.root] == island_ ? setup.topology.position[setup.root] - start_ : 0} {}

  [[nodiscard]] static Island of(const Setup& setup, int rank) { return {setup, setup.topology.island_of[rank]}; }

  [[nodiscard]] int index() const { return island_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int member(int number) const { return topology_->order[start_ + wrap(number + shift_, size_)]; }
  [[nodiscard]] int number_of(int rank) const { return wrap(topology_->position[rank] - start_ - shift_, size_); }

  /// The ranks of all other islands are numbered too, from the end of this one onwards.
  [[nodiscard]] int outsider_count() const { return topology_->rank_count - size_; }
  [[nodiscard]] int outsider(int number) const {
    return topology_->order[wrap(start_ + size_ + number, topology_->rank_count)];
  }
  [[nodiscard]] int number_of_outsider(int rank) const {
    return wrap(topology_->position[rank] - start_ - size_, topology_->rank_count);
  }

  /// Every member's input, as `rank` sees it.
  [[nodiscard]] Operands inputs(int rank, Route route, int block = 0) const {
    Operands sources;
    for (int number = 0; number < size_; ++number) {
      sources.push_back(member(number) == rank ? input(block) : route.from(member(number)));
    }
    return sources;
  }

  /// Links to all members but `rank` and `except`.
  [[nodiscard]] Operands to_others(int rank, Route route, int except = -1) const {
    Operands links;
    for (int distance = 1; distance < size_; ++distance) {
      if (const int other = member(number_of(rank) + distance); other != except) links.push_back(route.to(other));
    }
    return links;
  }

  /// Every member's output, as `rank` sees it.
  [[nodiscard]] Operands outputs(int rank, Route route, int block = 0) const {
    Operands destinations = to_others(rank, route);
    destinations.push_back(output(block));
    return destinations;
  }

 private:
  const tutti_topology_t* topology_;
  int island_;
  int size_;
  int start_;
  int shift_;
};

[[nodiscard]] inline int largest_island_size(const tutti_topology_t& topology) {
  return island_size(topology, island_extremes(topology).largest);
}

/// `count` hops inside an island, unless every island is a single rank.
[[nodiscard]] inline PerClass inner_hops(const Setup& setup, int count) {
  return {setup.topology.inner_class, setup.topology.island_count < setup.ranks ? static_cast<double>(count) : 0};
}

}  // namespace tutti::algos::hierarchical
