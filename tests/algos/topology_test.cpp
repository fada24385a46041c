#include <doctest/doctest.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "tests/algos/traffic.hpp"

namespace tutti::test {
namespace {

/// The ordered pairs of ranks in different groups that the plans join.
int crossings(const Traffic& traffic, const std::int32_t* group_of) {
  std::set<std::pair<int, int>> pairs;
  for (const Traffic::Link& link : traffic.links) {
    if (group_of[link.from] != group_of[link.to]) pairs.emplace(link.from, link.to);
  }
  return static_cast<int>(pairs.size());
}

/// Three machines of four NVLink pairs each, in shuffled rank order.
DescribedMachine shuffled_pairs() {
  return DescribedMachine{{.rank_count = 24, .ranks_per_machine = 8, .gpus_per_machine = 8, .gpus_per_group = 2}, 5};
}

TEST_CASE("a ring enters each island and each machine once") {
  const DescribedMachine machine = shuffled_pairs();
  REQUIRE(machine.topology().island_count == 12);
  for (const char* collective : {"all_reduce", "reduce_scatter", "all_gather"}) {
    const Traffic traffic{machine, facts(collective, 1000), "ring"};
    CHECK(crossings(traffic, machine.topology().island_of) == 12);
    CHECK(crossings(traffic, machine.topology().machine_of) == 3);
  }
}

TEST_CASE("long calls over NVLink choose the variant that can use registered buffers, on fewer blocks than a plan") {
  for (const int ranks : {2, 4, 8}) {
    const DescribedMachine machine{{.rank_count = ranks, .gpus_per_machine = ranks, .gpu_link = TUTTI_LINK_NVLINK}};
    for (const char* collective :
         {"all_reduce", "reduce_scatter", "all_gather", "broadcast", "all_to_all", "all_to_all_v"}) {
      for (const std::uint64_t count : {1U << 22U, 1U << 26U}) {
        tutti_call_facts_t call = facts(collective, count);
        call.flags = 0;
        const std::vector<tutti_candidate_t> candidates = machine.candidates(call);
        INFO(std::string{collective}, " of ", count, " on ", ranks,
             " ranks: ", std::string{candidates.at(0).algorithm});
        CHECK(std::string{candidates.at(0).algorithm}.starts_with("mesh/"));
        if (call.count != 0) CHECK(candidates.at(0).channels < candidates.at(1).channels);
      }
    }
  }
}

TEST_CASE("between GPUs on PCIe, plans on the flagged wire run only when named") {
  const tutti_call_facts_t call = facts("reduce", 16);
  for (const tutti_link_class link : {TUTTI_LINK_NVLINK, TUTTI_LINK_PCIE}) {
    const DescribedMachine machine{{.rank_count = 4, .gpus_per_machine = 4, .gpu_link = link}};
    const bool bids = std::ranges::any_of(machine.candidates(call), [](const tutti_candidate_t& candidate) {
      return std::string{candidate.algorithm} == "direct/one_shot";
    });
    CHECK(bids == (link == TUTTI_LINK_NVLINK));
    CHECK(machine.fault(call, "direct/one_shot").empty());
  }
}

TEST_CASE("a chain or a tree enters each other island and machine once, whatever its root") {
  const DescribedMachine machine = shuffled_pairs();
  for (const auto& [algorithm, collective] : {std::pair{"ring", "broadcast"},
                                              {"ring", "reduce"},
                                              {"tree", "broadcast"},
                                              {"tree", "reduce"},
                                              {"tree", "gather"},
                                              {"tree", "scatter"}}) {
    for (int root = 0; root < machine.ranks(); ++root) {
      const Traffic traffic{machine, facts(collective, 1000, root), algorithm};
      CHECK(crossings(traffic, machine.topology().island_of) == 11);
      CHECK(crossings(traffic, machine.topology().machine_of) == 2);
    }
  }
}

TEST_CASE("the two trees of an all-reduce give no rank more than four links") {
  for (int ranks = 2; ranks <= 33; ++ranks) {
    CAPTURE(ranks);
    CHECK(Traffic{DescribedMachine{{.rank_count = ranks}}, facts("all_reduce", 1000), "tree"}.most_incoming_links <= 4);
  }
}

TEST_CASE("a hierarchical all-reduce shares the traffic between islands equally among their ranks") {
  const DescribedMachine machine{{.rank_count = 32, .ranks_per_machine = 8, .gpus_per_machine = 8}, 6};
  const Traffic traffic{machine, facts("all_reduce", 1000), "hierarchical/pipelined"};
  for (const Traffic::ByClass& load : traffic.loads) CHECK(load[TUTTI_LINK_RDMA] == 6);  // Of 32 parts.
}

TEST_CASE("large all-reduces on two islands of 8 GPUs are hierarchical unasked") {
  const DescribedMachine machine{{.rank_count = 16, .gpus_per_machine = 16, .gpus_per_group = 8}};
  tutti_call_facts_t call = facts("all_reduce", 16U << 20U);
  call.flags = 0;
  CHECK(std::string{machine.candidates(call).at(0).algorithm}.starts_with("hierarchical/"));
}

TEST_CASE("small calls on 16,384 ranks take a logarithmic number of hops") {
  for (const int per_machine : {1, 8}) {
    const DescribedMachine cluster{
        {.rank_count = 16384, .ranks_per_machine = per_machine, .gpus_per_machine = per_machine}};
    for (const char* collective : {"all_reduce", "barrier", "broadcast", "reduce"}) {
      const tutti_candidate_t best = cluster.candidates(facts(collective, 8)).at(0);
      CAPTURE(std::string{collective});
      CHECK(std::string{best.algorithm}.starts_with("tree/"));
      CHECK(best.estimate.hops[TUTTI_LINK_RDMA] + best.estimate.hops[TUTTI_LINK_NVLINK] <= 2 * 14);
    }
  }
}

TEST_CASE("above 256 ranks, direct serves only calls that must be reproducible") {
  const DescribedMachine cluster{{.rank_count = 257, .ranks_per_machine = 8}};
  const auto is_direct = [](const tutti_candidate_t& bid) { return std::string{bid.algorithm}.starts_with("direct/"); };
  tutti_call_facts_t call = facts("all_reduce", 1000);
  const auto plain = cluster.candidates(call);
  CHECK(std::none_of(plain.begin(), plain.end(), is_direct));
  call.flags |= TUTTI_FACT_REPRODUCIBLE;
  CHECK(is_direct(cluster.candidates(call).at(0)));
}

}  // namespace
}  // namespace tutti::test
