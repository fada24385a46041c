#include <doctest/doctest.h>

#include "tests/support/checker.hpp"

using namespace tutti::test;

namespace {

constexpr std::array kCollectivesWithRuns{Collective::kAllGather, Collective::kReduceScatter, Collective::kAllToAll};

/// A slot holds less than this of each block of a run of three, so such a call takes several tiles.
constexpr std::size_t kLongCount = 9001;

void check_counts(const Rank& rank) {
  const Comm comm{rank};
  Checker checker{rank, comm, 4 * kLongCount * rank.size};
  std::uint64_t seed = 0;
  for (const Collective collective : kCollectivesWithRuns) {
    for (const std::size_t count : {std::size_t{0}, std::size_t{1}, std::size_t{37}, kLongCount}) {
      for (const bool in_place : {false, true}) {
        checker.check({.collective = collective,
                       .count = count,
                       .op = in_place ? TUTTI_AVG : TUTTI_SUM,
                       .algorithm = "bruck",
                       .in_place = in_place,
                       .misaligned = count == 37,
                       .seed = ++seed});
      }
    }
  }
}

}  // namespace

TEST_SUITE_BEGIN("runs");

TEST_CASE("runs of blocks arrive for any rank count, from no elements to several tiles") {
  for (const int ranks : scaled<std::vector<int>>({1, 2, 7}, {1, 2, 3, 7, 8, 11}, {1, 2, 3, 7, 8}))
    run_ranks({ranks}, [](const Rank& rank) { check_counts(rank); });
}

TEST_CASE("runs of blocks arrive along rails between machines") {
  run_ranks({.ranks = 6, .machines = 3}, [](const Rank& rank) { check_counts(rank); });
}

TEST_CASE("runs of blocks are folded rightly for every type, with averages and prescale factors") {
  run_ranks({7}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    std::uint64_t seed = 0;
    for (tutti_dtype_t dtype = 0; tutti_dtype_size(dtype) != 0; ++dtype) {
      Call call{.collective = Collective::kReduceScatter, .count = 13, .dtype = dtype, .algorithm = "bruck"};
      for (const tutti_op_t op : {TUTTI_SUM, TUTTI_MAX, TUTTI_AVG}) {
        call.op = op;
        call.misaligned = ++seed % 2 == 0;
        call.seed = seed;
        checker.check(call);
      }
      checker.check(
          {.collective = Collective::kAllToAll, .count = 3, .dtype = dtype, .algorithm = "bruck", .seed = seed});
    }
    expect(seed >= 30, "at least ten types");
    checker.check({.collective = Collective::kReduceScatter, .count = 13, .algorithm = "bruck", .prescale = true});
  });
}

TEST_SUITE_END();
