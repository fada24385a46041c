// tutti_comm_recover() on real ranks, one fault at a time.
#include <doctest/doctest.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/core/recovery/ranks.hpp"
#include "tests/support/failure_checks.hpp"
#include "tests/support/log_lines.hpp"

using namespace tutti::test;

namespace {

/// Ranks of such a world may end with vanish().
World fragile_world(int ranks, int machines = 1) {
  return {.ranks = ranks, .gpu = false, .processes = true, .machines = machines, .exits = true};
}

/// To the library this is a death: it says no goodbye.
[[noreturn]] void vanish() { _exit(0); }

std::atomic<std::int64_t>& stopped_process() { return Rank::shared(0); }
std::atomic<std::int64_t>& ranks_through() { return Rank::shared(1); }

/// Stops `victim`, until `others` ranks have called wake_stopped().
void stop_rank(const Rank& rank, int victim) {
  if (rank.index == victim) stopped_process() = getpid();
  rank.barrier();
  if (rank.index == victim) raise(SIGSTOP);
  while (rank.index != victim && !is_stopped(static_cast<pid_t>(stopped_process()))) sleep_ms(1);
}

void wake_stopped(int others) {
  if (++ranks_through() == others) kill(static_cast<pid_t>(stopped_process()), SIGCONT);
}

}  // namespace

TEST_SUITE_BEGIN("recovery");

TEST_CASE("a healthy communicator recovers with all its ranks and only once") {
  for (const int ranks : {1, 3}) {
    run_ranks({ranks}, [](const Rank& rank) {
      const Comm comm{rank};
      tutti_comm_t* handle = nullptr;
      const tutti_param_t typo{"TUTTI_SILENCE", "1"};
      const tutti_comm_config_t config{.struct_size = sizeof config, .settings = &typo, .setting_count = 1};
      expect_error(tutti_comm_recover(comm, &config, &handle), TUTTI_ERROR_INVALID_ARGUMENT, {"TUTTI_SILENCE_MS"});
      expect_error(tutti_comm_recover(comm, nullptr, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"child"});
      expect_error(tutti_comm_recover(nullptr, nullptr, &handle), TUTTI_ERROR_INVALID_ARGUMENT, {"comm"});
      expect_ok(tutti_barrier(comm, nullptr, nullptr));
      rank.barrier();
      const Comm child = expect_recovery(rank, comm, {});
      expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_ABORTED, {});
      expect_error(tutti_comm_recover(comm, nullptr, &handle), TUTTI_ERROR_INVALID_ARGUMENT, {"its child"});
      rank.barrier();
    });
  }
}

TEST_CASE("survivors recover when rank 0 dies before it joins them") {
  run_ranks(fragile_world(4, 2), [](const Rank& rank) {
    const Comm comm{rank};
    rank.barrier();
    if (rank.index == 3) vanish();
    expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 3"});
    if (rank.index == 0) {
      sleep_ms(100);
      vanish();
    }
    expect_recovery(rank, comm, {0, 3});
  });
}

TEST_CASE("survivors recover when a rank dies while they make the child") {
  for (const auto& [victim, moment] :
       {std::pair{0, "meeting point at"}, {0, "joined 3 ranks"}, {2, "joined 3 ranks"}}) {
    run_ranks(fragile_world(4), [victim = victim, moment = moment](const Rank& rank) {
      const Comm comm{rank};
      rank.barrier();
      if (rank.index == 3) vanish();
      const LogListener trap{TUTTI_LOG_INFO, [&](std::int32_t /*level*/, std::string_view text) {
                               if (rank.index == victim && text.find(moment) != std::string_view::npos) vanish();
                             }};
      // Rank 0 comes first, so that it leads.
      rank.barrier();
      if (rank.index != 0) sleep_ms(100);
      expect_recovery(rank, comm, {victim, 3});
    });
  }
}

TEST_CASE("one rank goes on alone if it can prove that all others are dead") {
  for (const int machines : {1, 3}) {
    run_ranks(fragile_world(7, machines), [](const Rank& rank) {
      const Comm comm{rank};
      rank.barrier();
      if (rank.index != 6) vanish();
      expect_recovery(rank, comm, {0, 1, 2, 3, 4, 5});
    });
  }
}

TEST_CASE("a stopped rank is voted out and learns so when it wakes") {
  // Ranks 5 and 6 hear of a failure only through rank 1.
  run_ranks(fragile_world(7, 2), [](const Rank& rank) {
    Comm comm{rank, {.settings = {kShortSilence}}};
    stop_rank(rank, 1);
    if (rank.index != 1) {
      if (rank.index != 0) expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_ABORTED, {"rank 0"});
      expect_recovery(rank, comm, {1});
      comm.destroy();
      return wake_stopped(rank.size - 1);
    }
    tutti_comm_t* child = nullptr;
    expect_error(tutti_comm_recover(comm, nullptr, &child), TUTTI_ERROR_PEER_LOST, {"rank 1 was voted out"});
    expect(lost_ranks_of(comm) == std::vector{1}, "to be among the lost ranks");
  });
}

TEST_CASE("a stopped rank is among the lost ranks and a shrink does not wait for it") {
  run_ranks(fragile_world(4), [](const Rank& rank) {
    const Comm parent{rank};
    tutti_comm_t* handle = nullptr;
    tutti_comm_config_t config{.struct_size = sizeof config, .timeout_ms = kSanitized ? 3000 : 1000};
    expect_ok(tutti_comm_split(parent, 0, 0, &config, &handle));
    const Comm comm{handle};
    stop_rank(rank, 2);
    if (rank.index == 2) return;
    expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_TIMEOUT, {"rank 2"});
    const std::vector<std::int32_t> lost = lost_ranks_of(comm);
    expect(lost == std::vector{2}, "the stopped rank as the only lost one");
    config.timeout_ms = 30'000;
    expect_error(tutti_comm_shrink(comm, nullptr, 0, &config, &handle), TUTTI_ERROR_PEER_LOST,
                 {"rank 2 does not answer"});
    expect_ok(tutti_comm_shrink(comm, lost.data(), 1, &config, &handle));
    const Comm child{handle};
    Checker{rank, child, 4096}.check({.count = 100});
    wake_stopped(rank.size - 1);
  });
}

TEST_CASE("a stopped rank that a shrink has left out cannot recover alone") {
  for (const int machines : {1, 2}) {
    run_ranks(fragile_world(4, machines), [](const Rank& rank) {
      Comm comm{rank, {.settings = {kShortSilence}}};
      const std::int32_t stopped = 0;
      stop_rank(rank, stopped);
      tutti_comm_t* handle = nullptr;
      if (rank.index == stopped)
        return expect_error(tutti_comm_recover(comm, nullptr, &handle), TUTTI_ERROR_PEER_LOST, {"no majority"});
      expect_ok(tutti_comm_abort(comm));
      expect_ok(tutti_comm_shrink(comm, &stopped, 1, nullptr, &handle));
      const Comm child{handle};
      Checker{rank, child, 4096}.check({.count = 100});
      comm.destroy();
      wake_stopped(rank.size - 1);
    });
  }
}

TEST_CASE("a rank that runs is awaited for longer than a silent one") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank, {.settings = {kShortSilence}}};
    rank.barrier();
    if (rank.index == 0) sleep_ms(1.3 * kShortSilenceMs);
    expect_recovery(rank, comm, {});
  });
}

TEST_CASE("a rank without a majority may try again") {
  run_ranks(fragile_world(2), [](const Rank& rank) {
    const Comm comm{rank, {.settings = {{"TUTTI_SILENCE_MS", "200"}}}};
    stop_rank(rank, 0);
    if (rank.index == 1) {
      tutti_comm_t* child = nullptr;
      expect_error(tutti_comm_recover(comm, nullptr, &child), TUTTI_ERROR_PEER_LOST,
                   {"ranks [1]", "no majority", "[0]"});
      wake_stopped(1);
    }
    expect_recovery(rank, comm, {}, {"TUTTI_SILENCE_MS", "10000"});
  });
}

TEST_CASE("errors in making a child name ranks by the parent's numbers") {
  run_ranks({.ranks = 4, .gpu = false}, [](const Rank& rank) {
    Comm comm{rank};
    rank.barrier();
    if (rank.index == 0) return comm.destroy();
    const tutti_param_t odd{"TUTTI_REPRODUCIBLE", "on"};
    const tutti_comm_config_t config{
        .struct_size = sizeof config, .settings = &odd, .setting_count = rank.index == 3 ? 1U : 0U};
    const auto expect_both_ranks = [](tutti_status_t status) {
      expect_error(status, TUTTI_ERROR_MISMATCH, {"off on rank 1 of the parent", "on on rank 3 of the parent"});
    };
    tutti_comm_t* child = nullptr;
    const std::int32_t lost = 0;
    expect_both_ranks(tutti_comm_shrink(comm, &lost, 1, &config, &child));
    expect_both_ranks(tutti_comm_recover(comm, &config, &child));
    rank.barrier();
    expect_recovery(rank, comm, {0});
  });
}

TEST_CASE("a second death ends a shrink at once") {
  run_ranks(fragile_world(4), [](const Rank& rank) {
    const Comm comm{rank};
    rank.barrier();
    if (rank.index == 3) vanish();
    expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 3"});
    const std::vector<std::int32_t> lost = lost_ranks_of(comm);
    rank.barrier();
    if (rank.index == 2) {
      sleep_ms(100);
      vanish();
    }
    tutti_comm_t* child = nullptr;
    expect_error(tutti_comm_shrink(comm, lost.data(), 1, nullptr, &child), TUTTI_ERROR_PEER_LOST, {"rank 2"});
    expect_recovery(rank, comm, {2, 3});
  });
}

TEST_SUITE_END();
