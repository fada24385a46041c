#include "core/select/sample_topology.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <random>
#include <set>

#include "transport/topology/topology.hpp"

namespace tutti::core {
namespace {

std::set<int> island_sizes(const tutti_topology_t& topology) {
  std::set<int> sizes;
  for (int i = 0; i < topology.island_count; ++i) sizes.insert(topology.island_start[i + 1] - topology.island_start[i]);
  return sizes;
}

/// What <tutti/module.h> promises of any topology, and that it is a part of the job's.
void check_consistent(const SampleTopology& sample, const tutti_topology_t& job) {
  const tutti_topology_t& view = sample.view();
  bool right = view.island_start[0] == 0 && view.island_start[view.island_count] == view.rank_count;
  for (int position = 0; position < view.rank_count; ++position) {
    const int rank = view.order[position];
    const int island = view.island_of[rank];
    const int before = view.order[std::max(position - 1, 0)];
    const auto same = [](const std::int32_t* group_of, int a, int b) { return group_of[a] == group_of[b]; };
    right =
        right && view.position[rank] == position && view.island_start[island] <= position &&
        position < view.island_start[island + 1] && view.machine_of[rank] < view.machine_count &&
        same(view.island_of, rank, before) == same(job.island_of, sample.full_rank(rank), sample.full_rank(before)) &&
        same(view.machine_of, rank, before) == same(job.machine_of, sample.full_rank(rank), sample.full_rank(before)) &&
        view.link_class(&view, rank, before) <= view.outer_class;
  }
  CHECK(right);
}

/// 0 for the first of its island, 2 for the last, and 1 between.
int place_in_island(const tutti_topology_t& topology, int rank) {
  const std::int32_t* run = topology.island_start + topology.island_of[rank];
  return topology.position[rank] == run[0] ? 0 : (topology.position[rank] == run[1] - 1 ? 2 : 1);
}

TEST_CASE("a sample of a large topology has its form") {
  for (tutti_machine_description_t machine : std::vector<tutti_machine_description_t>{
           {.rank_count = 1024},
           {.rank_count = 1001},
           {.rank_count = 1000, .ranks_per_machine = 1},
           {.rank_count = 1024, .ranks_per_machine = 8, .gpus_per_machine = 8},
           {.rank_count = 1023, .ranks_per_machine = 8, .gpus_per_machine = 8},
           {.rank_count = 1024, .ranks_per_machine = 7},
           {.rank_count = 202, .ranks_per_machine = 102},
           {.rank_count = 720, .ranks_per_machine = 72, .gpus_per_machine = 72},
           {.rank_count = 960, .ranks_per_machine = 16, .gpus_per_machine = 16, .gpus_per_group = 4},
           {.rank_count = 700, .ranks_per_machine = 7, .gpus_per_machine = 7, .gpus_per_group = 4}}) {
    CAPTURE(machine.rank_count);
    CAPTURE(machine.ranks_per_machine);
    std::vector<std::int32_t> placement(machine.rank_count);
    std::iota(placement.begin(), placement.end(), 0);
    std::shuffle(placement.begin(), placement.end(), std::minstd_rand{1});
    machine.placement = placement.data();
    const auto topology = transport::Topology::describe(machine, {});
    const tutti_topology_t& job = topology->view();
    const TopologyForm form{job};
    for (const int root : {job.order[0], job.order[job.rank_count / 3], job.order[job.rank_count - 1]}) {
      for (const int limit : {2, 3, 7, 20, 64}) {
        const SampleTopology sample{form, root, limit};
        REQUIRE(sample.view().rank_count <= limit);
        CHECK(sample.full_rank(sample.root()) == root);
        check_consistent(sample, job);
      }
      const SampleTopology sample{form, root, 64};
      const tutti_topology_t& view = sample.view();
      CHECK(view.rank_count >= 32);
      CHECK(std::has_single_bit(unsigned(view.rank_count)) == std::has_single_bit(unsigned(job.rank_count)));
      CHECK(std::min(view.machine_count, 3) == std::min(job.machine_count, 3));
      CHECK((view.island_count > view.machine_count) == (job.island_count > job.machine_count));
      CHECK((island_sizes(view).size() > 1) == (island_sizes(job).size() > 1));
      CHECK(view.gpu_rank_count == (job.gpu_rank_count == 0 ? 0 : view.rank_count));
      CHECK(place_in_island(view, sample.root()) == place_in_island(job, root));
    }
  }
}

TEST_CASE("a sample keeps the one host rank among many GPU ranks") {
  std::vector<transport::Place> places(800);
  for (int rank = 0; rank < 800; ++rank) {
    places[rank] = {.machine = rank / 8, .process = rank, .on_gpu = rank != 333};
  }
  const transport::Topology topology{places, {}};
  const SampleTopology sample{TopologyForm{topology.view()}, 0, 64};
  check_consistent(sample, topology.view());
  CHECK(sample.view().gpu_rank_count == sample.view().rank_count - 1);
}

}  // namespace
}  // namespace tutti::core
