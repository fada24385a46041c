#include <doctest/doctest.h>

#include <string>

#include "tests/examples/examples.hpp"
#include "tests/support/checker.hpp"
#include "tests/support/described_machine.hpp"

namespace tutti::test {
namespace {

TEST_CASE("halving and doubling verify for 1 to 33 ranks") {
  const RegistryHandle registry = with_example("halving_doubling");
  for (int ranks = 1; ranks <= 33; ++ranks) {
    const DescribedMachine machine{{.rank_count = ranks, .ranks_per_machine = 5}, 1, registry.get()};
    CHECK(machine.fault(facts("all_reduce", 1000), "halving_doubling/halving") == "");
    CHECK(machine.fault(facts("all_reduce", 1000), "halving_doubling/doubling") == "");
  }
}

TEST_CASE("halving and doubling are exact for any type and op") {
  for (const int ranks : {1, 2, 6, 8}) {
    run_ranks({.ranks = ranks}, [](const Rank& rank) {
      const RegistryHandle registry = with_example("halving_doubling");
      const Comm comm{rank, {.registry = registry.get()}};
      Checker checker{rank, comm, std::size_t{4} << 20U};
      for (const char* algorithm : {"halving_doubling/halving", "halving_doubling/doubling"}) {
        checker.check({.count = 0, .algorithm = algorithm});
        checker.check({.count = 7, .dtype = TUTTI_I32, .op = TUTTI_AVG, .algorithm = algorithm});
        checker.check(
            {.count = 4099, .dtype = TUTTI_BF16, .op = TUTTI_MAX, .algorithm = algorithm, .misaligned = true});
        checker.check({.count = 200003, .algorithm = algorithm, .in_place = true});
      }
    });
  }
}

TEST_CASE("doubling wins small calls on a cluster by its estimate alone, and loses large ones") {
  const RegistryHandle registry = with_example("halving_doubling");
  const DescribedMachine cluster{{.rank_count = 512, .ranks_per_machine = 1}, 0, registry.get()};
  const auto winner = [&](std::uint64_t count) {
    return std::string{cluster.candidates(facts("all_reduce", count)).at(0).algorithm};
  };
  CHECK(winner(8) == "halving_doubling/doubling");
  CHECK(winner(1U << 26U) != "halving_doubling/doubling");
}

TEST_CASE("doubling runs unasked between two machines, where it sends the fewest slow messages") {
  run_ranks({.ranks = 4, .gpu = false, .machines = 2}, [](const Rank& rank) {
    const RegistryHandle registry = with_example("halving_doubling");
    const Comm comm{rank, {.registry = registry.get()}};
    Checker checker{rank, comm, std::size_t{4} << 20U};
    checker.check({.count = 8});
    expect_words(comm.last_call().algorithm, {"halving_doubling/doubling"});
    checker.check({.count = 200003, .algorithm = "halving_doubling/halving"});
  });
}

}  // namespace
}  // namespace tutti::test
