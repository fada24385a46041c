// These run under the script with-machines.
#include <doctest/doctest.h>
#include <unistd.h>

#include <csignal>

#include "tests/core/recovery/ranks.hpp"
#include "tests/support/machines.hpp"

using namespace tutti::test;

namespace {

World on_namespaces(int ranks) {
  return {.ranks = ranks, .gpu = false, .processes = true, .machines = 1, .exits = true};
}

/// Between two barriers, moves the machines from `first` up to that bridge.
void move_machines(const Rank& rank, int first, int bridge) {
  rank.barrier();
  for (int machine = first; machine < kNamespaces && rank.index == rank.size - 1; ++machine)
    move_to_bridge(machine, bridge);
  rank.barrier();
}

void expect_no_majority(const Comm& comm, Where where = Where::current()) {
  tutti_comm_t* child = nullptr;
  const tutti_status_t status = tutti_comm_recover(comm, nullptr, &child);
  const Comm owned{child};
  expect_error(status, TUTTI_ERROR_PEER_LOST, {}, where);
}

}  // namespace

TEST_SUITE_BEGIN("partitions");

TEST_CASE("six ranks go on when a machine with two drops off the network") {
  run_ranks(on_namespaces(8), [](const Rank& rank) {
    enter_machine(rank.index / 2);
    const Comm comm{rank, {.timeout_ms = 3000, .settings = {kShortSilence}}};
    Checker{rank, comm, 4096}.check({.count = 100});
    move_machines(rank, 3, 1);
    expect(tutti_barrier(comm, nullptr, nullptr) != TUTTI_OK, "the partition to end the call");
    if (rank.index < 6) {
      expect_recovery(rank, comm, {6, 7});
    } else {
      expect_no_majority(comm);
      expect_words(tutti_last_error(), {"ranks [6, 7]", "no majority of the 8"});
    }
    move_machines(rank, 3, 0);
  });
}

TEST_CASE("the lost ranks are all those of a machine that drops off the network, so a shrink without them succeeds") {
  run_ranks(on_namespaces(8), [](const Rank& rank) {
    enter_machine(rank.index / 2);
    const Comm comm{rank, {.timeout_ms = 4000, .settings = {{"TUTTI_SILENCE_MS", "2000"}}}};
    Checker{rank, comm, 4096}.check({.count = 100});
    move_machines(rank, 3, 1);
    if (rank.index < 6) {
      expect(tutti_barrier(comm, nullptr, nullptr) != TUTTI_OK, "the partition to end the call");
      const std::vector<std::int32_t> lost = lost_ranks_of(comm);
      expect(lost == std::vector{6, 7}, "both ranks of the machine");
      tutti_comm_t* handle = nullptr;
      expect_ok(tutti_comm_shrink(comm, lost.data(), 2, nullptr, &handle));
      const Comm survivors{handle};
      Checker{rank, survivors, 4096}.check({.count = 100});
    }
    move_machines(rank, 3, 0);
  });
}

TEST_CASE("of two halves the one with rank 0 goes on and the other stays out when it finds that one gone") {
  run_ranks(on_namespaces(4), [](const Rank& rank) {
    enter_machine(rank.index);
    const Comm comm{rank, {.settings = {kShortSilence}}};
    move_machines(rank, 2, 1);
    if (rank.index < 2) {
      expect_recovery(rank, comm, {2, 3});
      _exit(0);
    }
    expect_no_majority(comm);
    move_machines(rank, 2, 0);
    // Now the first half's machines refuse calls, or deliver the ends of its connections.
    expect_no_majority(comm);
  });
}

TEST_CASE("the last rank goes on when it has seen the others die on other machines") {
  run_ranks(on_namespaces(2), [](const Rank& rank) {
    enter_machine(rank.index);
    const Comm comm{rank};
    rank.barrier();
    if (rank.index == 0) _exit(0);
    while (tutti_comm_status(comm, nullptr, 0) == TUTTI_OK) sleep_ms(1);
    expect_recovery(rank, comm, {0});
  });
}

TEST_SUITE_END();
