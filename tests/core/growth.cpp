// Growth by an id, and its place among the collectives.
#include <doctest/doctest.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <thread>

#include "tests/core/growing_job.hpp"

using namespace tutti::test;

namespace {

tutti_status_t try_growth(const Comm& comm, const tutti_id_t* id, std::int32_t count,
                          const tutti_comm_config_t* config = nullptr) {
  tutti_comm_t* child = comm;
  const tutti_status_t status = tutti_comm_grow(comm, id, count, config, &child);
  expect(status != TUTTI_OK && child == nullptr, "no child");
  return status;
}

}  // namespace

TEST_SUITE_BEGIN("growth");

TEST_CASE("newcomers that hold an id follow the members, which keep their ranks and their communicator") {
  for (const int members : {1, 3}) {
    run_ranks({members + 2}, [members](const Rank& rank) {
      const GrowingJob job{rank, members};
      const tutti_id_t id = Comm::share_id(rank);
      if (job.is_newcomer()) {
        tutti_comm_t* handle = nullptr;
        expect_ok(Comm::create(id, rank, {}, &handle));
        return expect_working(rank, Comm{handle}, rank.index, rank.size, 2);
      }
      const Comm parent = job.start();
      expect_working(rank, grown(parent, rank.index == members - 1 ? &id : nullptr, 2), rank.index, rank.size, 2);
      expect_working(rank, parent, rank.index, members, 0);
    });
  }
}

TEST_CASE("a growth with a bad argument sends nothing") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    if (rank.index == 0) {
      const tutti_id_t damaged{{1, 2, 3}};
      const tutti_param_t typo{"TUTTI_LOBY", "x"};
      const tutti_comm_config_t misspelt{.struct_size = sizeof misspelt, .settings = &typo, .setting_count = 1};
      const tutti_comm_config_t at_once{.struct_size = sizeof at_once, .flags = TUTTI_NONBLOCKING};
      for (const std::int32_t count : {0, -1, TUTTI_MAX_RANKS - 1, INT32_MAX})
        expect_error(try_growth(comm, nullptr, count), TUTTI_ERROR_INVALID_ARGUMENT, {"count", "65534"});
      expect_error(try_growth(comm, &damaged, 1), TUTTI_ERROR_INVALID_ARGUMENT, {"damaged"});
      expect_error(try_growth(comm, nullptr, 1, &misspelt), TUTTI_ERROR_INVALID_ARGUMENT, {"TUTTI_LOBBY"});
      expect_error(try_growth(comm, nullptr, 1, &at_once), TUTTI_ERROR_UNSUPPORTED, {"TUTTI_NONBLOCKING"});
      expect_error(tutti_comm_grow(comm, nullptr, 1, nullptr, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"child"});
      expect_error(tutti_comm_newcomers(comm, nullptr, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"count"});
    }
    expect_working(rank, comm, rank.index, 2, 0);
  });
}

TEST_CASE("members that differ in the count or the id are named, and the newcomer hears of it") {
  for (const bool in_count : {true, false}) {
    run_ranks({3}, [in_count](const Rank& rank) {
      const GrowingJob job{rank, 2};
      const tutti_id_t id = Comm::share_id(rank);
      const tutti_id_t other = in_count ? id : Comm::share_id(rank);
      const char* const text =
          in_count ? "rank 0 grows by 1, but rank 1 by 2" : "ranks 0 and 1 grow with different ids";
      if (job.is_newcomer()) {
        tutti_comm_t* handle = nullptr;
        expect_error(Comm::create(id, rank, {}, &handle), TUTTI_ERROR_MISMATCH, {text});
        return rank.barrier();
      }
      const Comm parent = job.start();
      expect_error(try_growth(parent, rank.index == 0 ? &id : &other, in_count ? 1 + rank.index : 1),
                   TUTTI_ERROR_MISMATCH, {text});
      rank.barrier();
      expect_working(rank, recovered(parent), rank.index, 2, 0);
    });
  }
}

TEST_CASE("a growth and a count of newcomers pass for no other call") {
  for (const int pairing : {0, 1, 2}) {
    run_ranks({2}, [pairing](const Rank& rank) {
      const Comm comm{rank};
      tutti_comm_t* child = nullptr;
      std::int32_t number = 0;
      tutti_status_t status = TUTTI_OK;
      if (rank.index == 0) {
        status = pairing == 2 ? tutti_comm_newcomers(comm, &number, nullptr) : try_growth(comm, nullptr, 1);
      } else if (pairing == 0) {
        status = tutti_comm_split(comm, 0, 0, nullptr, &child);
      } else {
        status = tutti_all_reduce(comm, &number, &number, 1, TUTTI_I32, TUTTI_SUM, nullptr, nullptr);
      }
      expect_error(status, TUTTI_ERROR_MISMATCH, {});
      expect_sticky_failure(comm, now_ms(), TUTTI_ERROR_MISMATCH,
                            {pairing == 2 ? "comm_newcomers #1" : "grow #1", pairing == 0 ? "split" : "all_reduce"});
      rank.barrier();
    });
  }
}

TEST_CASE("a newcomer with an id and another setting is named to all, and the members go on") {
  run_ranks({3}, [](const Rank& rank) {
    const GrowingJob job{rank, 2};
    const tutti_id_t id = Comm::share_id(rank);
    const char* const text = "TUTTI_REPRODUCIBLE is off on rank 0, but on on rank 2";
    if (job.is_newcomer()) {
      tutti_comm_t* handle = nullptr;
      return expect_error(Comm::create(id, rank, {.settings = {{"TUTTI_REPRODUCIBLE", "on"}}}, &handle),
                          TUTTI_ERROR_MISMATCH, {text});
    }
    const Comm parent = job.start();
    expect_error(try_growth(parent, &id, 1), TUTTI_ERROR_MISMATCH, {text});
    expect_working(rank, recovered(parent), rank.index, 2, 0);
  });
}

TEST_CASE("the wait for a newcomer that never comes ends with the timeout or an abort") {
  for (const bool aborts : {true, false}) {
    run_ranks({2}, [aborts](const Rank& rank) {
      const Comm comm{rank};
      const tutti_id_t id = Comm::share_id(rank);
      const tutti_comm_config_t config{.struct_size = sizeof config, .timeout_ms = aborts ? 0 : 400};
      const std::jthread aborter{[&] {
        sleep_ms(100);
        if (aborts && rank.index == 1) tutti_comm_abort(comm);
      }};
      expect_error(try_growth(comm, &id, 1, &config), aborts ? TUTTI_ERROR_ABORTED : TUTTI_ERROR_TIMEOUT,
                   {aborts ? "rank 1 aborted" : "rank 2"});
      rank.barrier();
    });
  }
}

TEST_CASE("a member that is dead before a growth is named to the newcomer that holds the id") {
  run_ranks({.ranks = 3, .processes = true, .mortal = 1}, [](const Rank& rank) {
    const GrowingJob job{rank, 2};
    const tutti_id_t id = Comm::share_id(rank);
    const std::optional<Comm> parent = job.is_newcomer() ? std::nullopt : std::optional{job.start()};
    rank.barrier();
    if (rank.index == 1) kill(getpid(), SIGKILL);
    tutti_comm_t* handle = nullptr;
    expect_error(parent ? try_growth(*parent, &id, 1) : Comm::create(id, rank, {}, &handle), TUTTI_ERROR_PEER_LOST,
                 {"rank 1"});
    rank.barrier();
  });
}

TEST_SUITE_END();
