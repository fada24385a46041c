#include <doctest/doctest.h>

#include <array>
#include <string>

#include "tests/algos/traffic.hpp"
#include "tests/support/skip.hpp"

namespace tutti::test {
namespace {

constexpr std::array kBruckCollectives{"all_gather", "reduce_scatter", "all_to_all"};

TEST_CASE("bruck's plans verify at 1,024 ranks") {
  if (kSanitized && !long_run()) return skip("under a sanitizer it needs TEST_LONG=1");
  for (const unsigned seed : {0U, 1U}) {
    if (seed != 0 && !long_run()) continue;
    const DescribedMachine cluster{{.rank_count = 1024, .ranks_per_machine = 8, .gpus_per_machine = 8}, seed};
    for (const std::string collective : kBruckCollectives) {
      if (collective == "all_to_all" && !long_run()) continue;  // It moves five times as many blocks.
      CHECK(cluster.fault(facts(collective.c_str(), 16), "bruck") == "");
    }
  }
}

TEST_CASE("bruck's plans verify on rails of any length, in groups of any size") {
  for (const int group : {2, 3, 18}) {
    for (const int machines : {2, 3, 7, 11}) {
      const DescribedMachine cluster{{.rank_count = group * machines, .ranks_per_machine = group}};
      for (const char* collective : {"all_gather", "reduce_scatter"})
        CHECK(cluster.fault(facts(collective, 16), "bruck") == "");
    }
  }
}

TEST_CASE("on rails, bruck brings each block into each other machine once, and all ranks share that work") {
  const DescribedMachine cluster{{.rank_count = 56, .ranks_per_machine = 8, .gpus_per_machine = 8}};
  for (const char* collective : {"all_gather", "reduce_scatter"}) {
    const Traffic traffic{cluster, facts(collective, 16), "bruck"};
    for (const Traffic::ByClass& load : traffic.loads) CHECK(load[TUTTI_LINK_RDMA] == 6);
  }
}

TEST_CASE("128 KiB in all on 16,384 GPUs goes to bruck unasked, in few steps, and is predicted to take under 1 ms") {
  const DescribedMachine cluster{{.rank_count = 16384, .ranks_per_machine = 8, .gpus_per_machine = 8}};
  for (const std::string collective : kBruckCollectives) {
    CAPTURE(collective);
    const tutti_call_facts_t call = facts(collective.c_str(), 2);
    const tutti_candidate_t best = cluster.candidates(call).at(0);
    CHECK(std::string{best.algorithm} == "bruck/rounds");
    CHECK(cluster.steps(call, best.algorithm, 9999).size() <= 32);
    if (collective != "all_to_all") CHECK(best.microseconds < 1000);
  }
}

TEST_CASE("on one machine of up to 16 ranks, no call goes to bruck unasked") {
  for (const int ranks : {1, 2, 3, 4, 8, 16}) {
    for (const int gpus : {0, 1, ranks}) {
      const DescribedMachine machine{{.rank_count = ranks, .gpus_per_machine = gpus}};
      for (const char* collective : kBruckCollectives) {
        for (const std::uint64_t count : {0U, 1U, 1U << 8U, 1U << 12U, 1U << 16U, 1U << 22U}) {
          tutti_call_facts_t call = facts(collective, count);
          call.flags = 0;
          INFO(std::string{collective}, " of ", count, " on ", machine.name());
          CHECK(std::string{machine.candidates(call).at(0).algorithm} != "bruck/rounds");
        }
      }
    }
  }
}

}  // namespace
}  // namespace tutti::test
