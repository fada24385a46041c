#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <vector>

namespace tutti::core {

/// What a sample should keep of a job's topology. Machines are runs of islands, and islands are runs of ranks.
struct TopologyForm {
  explicit TopologyForm(const tutti_topology_t& topology);

  const tutti_topology_t& job;
  std::vector<std::int32_t> machine_start;  ///< Each machine's first island, and then the number of islands.
  std::vector<std::int32_t> landmarks;      ///< A rank in each unusual place, the most telling first.
  std::int32_t most_islands = 0;            ///< On one machine.
  std::int32_t largest_island = 0;
  bool even = true;  ///< All machines have equally many islands, and all islands equally many ranks.
};

/// Some of a job's ranks, renumbered in rising order, as a module would see a smaller job of the same form.
/// As far as `most_ranks` allows, it keeps the root, both kinds of home and uneven islands. Each count (of machines,
/// of their islands and of those islands' ranks) stays a power of two, or even, or odd, and islands are cut last.
class SampleTopology {
 public:
  SampleTopology(const TopologyForm& form, std::int32_t job_root, std::int32_t most_ranks);
  SampleTopology(const SampleTopology&) = delete;
  SampleTopology& operator=(const SampleTopology&) = delete;

  [[nodiscard]] const tutti_topology_t& view() const { return view_; }
  [[nodiscard]] std::int32_t root() const { return root_; }
  [[nodiscard]] std::int32_t job_rank(std::int32_t rank) const { return job_ranks_[rank]; }

 private:
  /// The place of `job_rank` among `job_ranks_`.
  [[nodiscard]] std::int32_t sample_rank(std::int32_t job_rank) const;
  void number_machines();

  const tutti_topology_t& job_;
  std::vector<std::int32_t> job_ranks_;
  std::vector<std::int32_t> order_, position_, island_start_{0}, island_of_, machine_of_;
  std::int32_t root_ = 0;
  tutti_topology_t view_{};
};

}  // namespace tutti::core
