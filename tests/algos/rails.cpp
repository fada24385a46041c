#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>

#include "tests/support/checker.hpp"

using namespace tutti::test;

namespace {

void check_on_rails(Checker& checker, Collective collective, std::size_t count,
                    const char* algorithm = "hierarchical/pipelined") {
  for (const tutti_op_t op : {TUTTI_SUM, TUTTI_AVG}) {
    checker.check({.collective = collective,
                   .count = count,
                   .op = op,
                   .algorithm = algorithm,
                   .in_place = op == TUTTI_AVG,
                   .seed = count + static_cast<std::uint64_t>(op)});
  }
}

}  // namespace

TEST_SUITE_BEGIN("rails");

TEST_CASE("rings and trees on rails are exact on enough machines that messages skip ahead") {
  run_ranks({.ranks = 12, .machines = 6}, [](const Rank& rank) {
    const std::size_t count = scaled(1001, 20'001, 100'001);
    const Comm comm{rank, {.timeout_ms = 120'000}};
    Checker checker{rank, comm, 4 * count * rank.size};
    for (const Collective collective : {Collective::kAllReduce, Collective::kAllGather, Collective::kAllGatherV,
                                        Collective::kReduceScatter, Collective::kReduceScatterV})
      check_on_rails(checker, collective, count);
    check_on_rails(checker, Collective::kAllReduce, 12 * count, "hierarchical/tree");
  });
}

TEST_CASE("an all-reduce on rails is exact on unequal islands, while one tile spreads and the next is reduced") {
  run_ranks({.ranks = 7, .machines = 4}, [](const Rank& rank) {
    constexpr std::size_t kCount = 600'001;  // With one lane, a chunk exceeds two of the longest slots.
    const Comm comm{rank, {.max_channels = 1, .timeout_ms = 120'000}};
    Checker checker{rank, comm, 4 * kCount};
    for (const std::size_t count : {std::size_t{1}, kCount}) {
      for (const char* algorithm : {"hierarchical/pipelined", "hierarchical/tree"})
        check_on_rails(checker, Collective::kAllReduce, count, algorithm);
    }
  });
}

TEST_SUITE_END();
