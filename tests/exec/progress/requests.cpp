#include <doctest/doctest.h>

#include <deque>

#include "tests/support/exchange.hpp"

using namespace tutti::test;

TEST_SUITE_BEGIN("requests");

TEST_CASE("a request returns before its peers call and then progresses by itself") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 2 << 20};
    const Trial trial = checker.prepare({.count = scaled(30011U, 500009U, 500009U)});
    tutti_request_t* request = nullptr;
    std::atomic<int> notified = 0;
    if (rank.index != 0) rank.barrier();
    expect_ok(trial.start(comm, default_options(), &request));
    if (rank.index == 0) {
      expect(tutti_request_test(request) == TUTTI_IN_PROGRESS, "no result before the other ranks call");
      rank.barrier();
    }
    const tutti_notify_fn count_up = [](void* counter, tutti_status_t status) {
      *static_cast<std::atomic<int>*>(counter) += status == TUTTI_OK ? 1 : 100;
    };
    expect_ok(tutti_request_notify(request, count_up, &notified));
    while (notified == 0) sleep_ms(1);  // No call into the library.
    trial.verify();
    expect_ok(tutti_request_test(request));
    expect_ok(tutti_request_wait(request));
    expect(notified == 1, "one notification of success");
  });
}

TEST_CASE("requests in flight run in call order and may be waited for in any") {
  run_ranks({3}, [](const Rank& rank) {
    constexpr int kCalls = 10;
    constexpr std::size_t kBytes = 20'000;
    const Comm comm{rank};
    std::deque<Checker> checkers;
    std::vector<Trial> trials;
    trials.reserve(kCalls);
    std::array<tutti_request_t*, kCalls> requests{};
    for (int i = 0; i < kCalls; ++i) {
      trials.push_back(
          checkers.emplace_back(rank, comm, kBytes * rank.size).prepare(random_call(i, rank.size, kBytes, false)));
    }
    for (int i = 0; i < kCalls; ++i) expect_ok(trials[i].start(comm, default_options(), &requests.at(i)));
    for (int i = 0; i < kCalls; ++i) {
      const int chosen = (3 * i + rank.index) % kCalls;
      expect_ok(tutti_request_wait(requests.at(chosen)));
      trials[chosen].verify();
    }
  });
}

TEST_CASE("a pending receive does not hold up collectives or other transfers") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    Buffer message{home_memory(rank.world), 4};
    message.store<int>({rank.index + 40});
    tutti_request_t* request = nullptr;
    if (rank.index == 0) expect_ok(tutti_recv(comm, message.data(), 1, TUTTI_I32, 1, nullptr, &request));
    checker.check({.count = 100});
    check_transfers(checker, comm, {{2, 0, 77}, {0, 1, 5}}, 1, Mode::kBlocking);
    if (rank.index == 1) expect_ok(tutti_send(comm, message.data(), 1, TUTTI_I32, 0, nullptr, nullptr));
    if (rank.index == 0) expect_ok(tutti_request_wait(request));
    expect(message.load<int>(1)[0] == (rank.index == 2 ? 42 : 41), "rank 1's number on rank 0");
  });
}

TEST_CASE("a barrier completes only once every rank has started it") {
  run_ranks({5}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 0};
    Call call{.collective = Collective::kBarrier};
    int round = 0;
    for (const std::string& variant : checker.variants(call)) {
      call.algorithm = variant;
      checker.check(call);  // Connecting the links makes ranks wait by itself.
      if (rank.index == ++round % rank.size) sleep_ms(20);
      ++Rank::shared(round);
      checker.check(call);
      expect(Rank::shared(round) == rank.size, "all ranks to have arrived");
    }
  });
}

TEST_SUITE_END();
