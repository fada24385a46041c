#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <vector>

#include "transport/topology/topology.hpp"

namespace tutti::core {

/// What a sample should keep of a full topology. Machines are runs of islands, and islands are runs of ranks.
struct TopologyForm {
  explicit TopologyForm(const tutti_topology_t& topology);

  const tutti_topology_t& full;
  std::vector<std::int32_t> machine_start;  ///< Each machine's first island, and then the number of islands.
  std::vector<std::int32_t> special_ranks;  ///< Those in unusual places, the most important to keep first.
  std::int32_t most_islands = 0;            ///< On one machine.
  std::int32_t largest_island = 0;
  bool even = true;  ///< All machines have equally many islands, and all islands equally many ranks.
};

/// Some of a communicator's ranks, renumbered in rising order, as a module would see a smaller one of the same form.
/// As far as `most_ranks` allows, it keeps the root, both kinds of home and uneven islands. Each count (of machines,
/// of their islands and of those islands' ranks) stays a power of two, or even, or odd, and islands are cut last.
class SampleTopology {
 public:
  SampleTopology(const TopologyForm& form, std::int32_t full_root, std::int32_t most_ranks);
  SampleTopology(SampleTopology&&) = delete;

  [[nodiscard]] const tutti_topology_t& view() const { return view_; }
  [[nodiscard]] std::int32_t root() const { return root_; }
  /// The number that a rank of the sample has in the full topology.
  [[nodiscard]] std::int32_t full_rank(std::int32_t rank) const { return full_ranks_[rank]; }

 private:
  const tutti_topology_t& full_;
  std::vector<std::int32_t> full_ranks_;
  transport::TopologyTables tables_;
  std::int32_t root_ = 0;
  tutti_topology_t view_{};
};

}  // namespace tutti::core
