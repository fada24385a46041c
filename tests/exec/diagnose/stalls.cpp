#include <doctest/doctest.h>

#include <thread>

#include "tests/support/failure_checks.hpp"

using namespace tutti::test;

namespace {

/// Creation must fit in it too.
std::int32_t short_timeout_ms() { return scaled(2000, 1000, 1000); }

}  // namespace

TEST_SUITE_BEGIN("stalls");

TEST_CASE("a timeout names the send that was never posted and what its rank does instead") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = short_timeout_ms()}};
    Checker checker{rank, comm, 2 << 20};
    checker.check({.count = 100});
    const Trial trial = checker.prepare({.count = 100});
    rank.barrier();
    const std::int64_t start = now_ms();
    if (rank.index != 1) sleep_ms(200);  // So that the receive is the first to time out.
    const tutti_status_t status = rank.index == 1
                                      ? tutti_recv(comm, checker.recv().data(), 1597440, TUTTI_U8, 2, nullptr, nullptr)
                                      : checker.run(trial, Mode::kBlocking);
    expect_error(status, TUTTI_ERROR_TIMEOUT, {"rank 1", "1597440", "rank 2", "no send", "all-reduce"});
    expect(now_ms() - start >= short_timeout_ms() - 100, "no report before the timeout");
    expect_sticky_failure(comm, start + short_timeout_ms(), TUTTI_ERROR_TIMEOUT, {"1597440"});
    rank.barrier();
  });
}

TEST_CASE("a timeout names the rank that never made the call") {
  run_ranks({4}, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = short_timeout_ms()}};
    Checker checker{rank, comm, 4096};
    const Call call{.count = 1000, .algorithm = "ring/pipelined"};
    checker.check(call);
    if (rank.index != 2)
      expect_error(checker.run(checker.prepare(call), Mode::kStream), TUTTI_ERROR_TIMEOUT, {"rank 2"});
    rank.barrier();
    expect_sticky_failure(comm, now_ms(), TUTTI_ERROR_TIMEOUT, {"rank 2"});
    rank.barrier();
  });
}

TEST_CASE("a rank that is merely late causes no error") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = 1'800'000}};
    Checker checker{rank, comm, 4096};
    checker.check({.count = 100});
    if (rank.index == 1) sleep_ms(long_run() ? 61'000 : 1200);
    if (rank.index != 0) check_transfers(checker, comm, {{1, 2, 100}}, 1, Mode::kBlocking);
    checker.check({.count = 100, .seed = 2});
  });
}

TEST_CASE("idle time does not count against the timeout") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = short_timeout_ms()}};
    Checker checker{rank, comm, 4096};
    checker.check({.count = 100});
    sleep_ms(short_timeout_ms() + 200 + 100 * rank.index);
    checker.check({.count = 100, .seed = 1});
  });
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("aborts");

TEST_CASE("one rank aborts two stuck communicators without the other ranks") {
  run_ranks({2}, [](const Rank& rank) {
    std::array<Comm, 2> comms{Comm{rank}, Comm{rank}};
    Buffer buffer{home_memory(rank.world), 4096};
    if (rank.index == 0) {
      std::array<tutti_request_t*, 2> requests{};
      for (const int i : {0, 1}) {
        std::byte* const data = buffer.data() + 2048L * i;
        expect_ok(tutti_all_reduce(comms.at(i), data, data, 100, TUTTI_F32, TUTTI_SUM, nullptr, &requests.at(i)));
      }
      sleep_ms(50);
      const std::int64_t start = now_ms();
      for (const int i : {0, 1}) {
        expect_ok(tutti_comm_abort(comms.at(i)));
        expect_error(tutti_request_wait(requests.at(i)), TUTTI_ERROR_ABORTED, {"rank 0"});
        comms.at(i).destroy();
      }
      expect(now_ms() - start <= kPromptMs, "a prompt return");
    }
    rank.barrier();
    if (rank.index == 0) return;
    for (const Comm& comm : comms) expect_sticky_failure(comm, now_ms(), TUTTI_ERROR_ABORTED, {"rank 0"});
  });
}

TEST_CASE("abort from another thread ends waiting calls and kernels and streams on every rank") {
  for (const Mode mode : {Mode::kBlocking, Mode::kStream}) {
    run_ranks({3}, [mode](const Rank& rank) {
      const Comm comm{rank};
      Checker checker{rank, comm, 1 << 20};
      const Call call{.count = 100'000};
      checker.check(call);
      const Trial trial = checker.prepare(call);
      rank.barrier();
      const std::int64_t start = now_ms();
      const std::jthread aborter{[&] {
        sleep_ms(50);
        if (rank.index == 1) tutti_comm_abort(comm);
      }};
      if (rank.index != 2) expect_error(checker.run(trial, mode), TUTTI_ERROR_ABORTED, {"rank 1"});
      expect_sticky_failure(comm, start, TUTTI_ERROR_ABORTED, {"rank 1"});
      trial.verify_bounds();
      const Comm next{rank};
      Checker{rank, next, 1 << 20}.check(call);
    });
  }
}

TEST_CASE("destroy cancels pending calls and needs no other rank") {
  run_ranks({2}, [](const Rank& rank) {
    Comm comm{rank};
    Buffer buffer{home_memory(rank.world), 4096};
    if (rank.index == 0) {
      tutti_request_t* receive = nullptr;
      tutti_request_t* barrier = nullptr;
      expect_ok(tutti_recv(comm, buffer.data(), 100, TUTTI_U8, 1, nullptr, &receive));
      expect_ok(tutti_barrier(comm, nullptr, &barrier));
      sleep_ms(20);
      const std::int64_t start = now_ms();
      comm.destroy();
      expect(tutti_request_wait(receive) != TUTTI_OK && tutti_request_wait(barrier) != TUTTI_OK, "cancelled requests");
      expect(now_ms() - start <= kPromptMs, "a prompt return");
    }
    rank.barrier();
  });
}

TEST_CASE("a call that needs a rank which has left fails at once and names it") {
  for (const bool connected : {false, true}) {
    run_ranks({3}, [connected](const Rank& rank) {
      Comm comm{rank};
      if (connected) expect_ok(tutti_barrier(comm, nullptr, nullptr));
      if (rank.index == 2) comm.destroy();
      rank.barrier();
      const std::int64_t start = now_ms();
      if (rank.index != 2) expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 2"});
      expect(now_ms() - start <= kPromptMs, "a prompt report");
      rank.barrier();
    });
  }
}

TEST_SUITE_END();
