#include <doctest/doctest.h>

#include "tests/exec/gpu/dynamic_trial.hpp"

using namespace tutti::test;

TEST_SUITE_BEGIN("dynamic");

TEST_CASE("a dynamic all-to-all-v delivers counts that only the senders know") {
  for (const int ranks : {1, 5}) {
    run_ranks({ranks}, [](const Rank& rank) {
      const Comm comm{rank};
      Checker checker{rank, comm, 4096};
      DynamicTrial dynamic{home_memory(rank.world), rank.index, rank.size, scaled(5000U, 200'000U, 200'000U)};
      for (int round = 0; round < scaled(3, 6, 10); ++round) {
        dynamic.refill(round);
        expect_ok(dynamic.start(comm, checker.options(round % 2 == 0 ? Mode::kBlocking : Mode::kStream)));
        expect_ok(tutti_comm_flush(comm));
        dynamic.verify();
        checker.check({.collective = Collective::kAllToAllV, .count = 100, .seed = 1U + round});
      }
    });
  }
}

TEST_CASE("exceeding the receive capacity is an error and never an overrun") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    DynamicTrial dynamic{home_memory(rank.world), rank.index, rank.size, 5000};
    dynamic.refill(1);
    const tutti_status_t status = dynamic.start(comm, default_options(), rank.index == 1 ? 1 : 0);
    if (rank.index == 1) {
      expect_error(status, TUTTI_ERROR_CAPACITY, {"rank 1", "capacity"});
      dynamic.verify_untouched_from(1);
    } else if (status == TUTTI_OK) {
      dynamic.verify();
    }
    expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_CAPACITY, {"rank 1"});
    rank.barrier();
  });
}

TEST_SUITE_END();
