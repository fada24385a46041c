#include <doctest/doctest.h>

#include <deque>

#include "tests/support/exchange.hpp"

using namespace tutti::test;

namespace {

Transfers random_transfers(Random& random, int ranks, std::size_t most_bytes) {
  Transfers transfers(random.below(3 * ranks + 1));
  for (Transfer& transfer : transfers) {
    transfer = {random.below(ranks), random.below(ranks), random.size(random.one_in(8) ? most_bytes : 4096)};
  }
  return transfers;
}

Transfers around_the_ring(int ranks, std::size_t bytes) {
  Transfers transfers;
  for (int from = 0; from < ranks; ++from) transfers.push_back({from, (from + 1) % ranks, bytes});
  return transfers;
}

}  // namespace

TEST_SUITE_BEGIN("groups");

TEST_CASE("random sparse groups deliver every byte in any posting order") {
  for (const int ranks : {2, 3, 4, 8}) {
    run_ranks({ranks}, [](const Rank& rank) {
      const std::uint32_t channels = rank.size % 3;
      const auto most_bytes = scaled<std::size_t>(100'000, 1'000'000, 3'000'000);
      const Comm comm{rank, {.max_channels = channels}};
      Checker checker{rank, comm, most_bytes * 3 * rank.size};
      for (int i = 0; i < scaled(12, 250, 250); ++i) {
        const std::uint64_t seed = 1000 * rank.size + i;
        Random random{seed};
        check_transfers(checker, comm, random_transfers(random, rank.size, most_bytes), seed, static_cast<Mode>(i % 3));
      }
    });
  }
}

TEST_CASE("many chunks to one peer and to oneself match in posting order") {
  run_ranks({2}, [](const Rank& rank) {
    Transfers transfers;
    for (int i = 0; i < scaled(40, 300, 300); ++i)
      transfers.push_back({i % 5 == 0 ? 1 : 0, i % 7 == 0 ? 0 : 1, i % 4 * std::size_t{1001}});
    const Comm comm{rank};
    Checker checker{rank, comm, busiest_bytes(transfers, rank.index)};
    check_transfers(checker, comm, transfers, 1, Mode::kBlocking);
  });
}

TEST_CASE("a lone send matches a receive that comes later or sooner") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 3 << 20};
    std::uint64_t seed = 0;
    for (const std::size_t bytes : {0, 5, 3 << 20}) {
      for (const int late : {0, 1}) {
        const Exchange exchange{{{0, 1, bytes}}, rank.index, ++seed, checker.send(), checker.recv()};
        if (rank.index == late) sleep_ms(10);
        exchange.post(comm, default_options());
        exchange.verify();
      }
    }
  });
}

TEST_CASE("a group mixes collectives and transfers on several communicators in an order of each rank's own") {
  run_ranks({3}, [](const Rank& rank) {
    const auto count = scaled<std::size_t>(20011, 400009, 400009);
    const std::array<Comm, 2> comms{Comm{rank}, Comm{rank}};
    std::deque<Checker> checkers;
    for (int i = 0; i < 4; ++i) checkers.emplace_back(rank, comms[i % 2], 4 * count * rank.size);
    for (const Mode mode : {Mode::kBlocking, Mode::kStream}) {
      const Trial first = checkers[0].prepare({.count = count, .seed = 1});
      const Trial other = checkers[1].prepare({.collective = Collective::kAllToAll, .count = count, .seed = 2});
      const Trial second = checkers[2].prepare({.collective = Collective::kAllGather, .count = 9, .seed = 3});
      const Exchange ring{around_the_ring(rank.size, 4 * count), rank.index, 4, checkers[3].send(), checkers[3].recv()};
      tutti_options_t options = checkers[0].options(mode);
      expect_ok(tutti_group_create(&options.group));
      if (rank.index == 0) ring.post(comms[0], options);
      if (rank.index == 1) expect_ok(other.start(comms[1], options, nullptr));
      expect_ok(first.start(comms[0], options, nullptr));
      if (rank.index == 1) ring.post(comms[0], options);
      expect_ok(second.start(comms[0], options, nullptr));
      if (rank.index != 1) expect_ok(other.start(comms[1], options, nullptr));
      if (rank.index == 2) ring.post(comms[0], options);
      expect_ok(tutti_group_submit(options.group, nullptr));
      if (options.stream != nullptr) checkers[0].stream().synchronize();
      for (const Comm& comm : comms) expect_ok(tutti_comm_flush(comm));
      for (const Trial* trial : {&first, &other, &second}) trial->verify();
      ring.verify();
    }
  });
}

TEST_CASE("one thread drives all ranks through a group") {
  run_ranks({1}, [](const Rank& driver) {
    constexpr int kRanks = 4;
    const auto bytes = scaled<std::size_t>(30'000, 1'000'000, 1'000'000);
    const std::vector<Comm> comms = Comm::create_all(driver.world, kRanks);
    std::deque<Checker> checkers;
    for (int i = 0; i < 2 * kRanks; ++i) checkers.emplace_back(driver, comms[i % kRanks], bytes * kRanks);
    for (int round = 0; round < scaled(6, 24, 48); ++round) {
      const Call call = random_call(round, kRanks, bytes, true);
      std::vector<Trial> trials;
      std::vector<Exchange> exchanges;
      tutti_group_t* const group = group_options().group;
      for (int index = kRanks - 1; index >= 0; --index) {
        tutti_options_t options = checkers[index].options(call.mode);
        options.group = group;
        expect_ok(trials.emplace_back(checkers[index].prepare(call)).start(comms[index], options, nullptr));
        Checker& spare = checkers[kRanks + index];
        exchanges.emplace_back(around_the_ring(kRanks, bytes), index, round, spare.send(), spare.recv())
            .post(comms[index], options);
      }
      set_activity(describe(call));
      expect_ok(tutti_group_submit(group, nullptr));
      for (const Comm& comm : comms) expect_ok(tutti_comm_flush(comm));
      for (const Trial& trial : trials) trial.verify();
      for (const Exchange& exchange : exchanges) exchange.verify();
    }
  });
}

TEST_CASE("an empty group and a discarded one start nothing") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    expect_ok(tutti_group_submit(group_options().group, nullptr));
    if (rank.index == 0) {
      const tutti_options_t options = group_options();
      expect_ok(checker.prepare({.count = 9}).start(comm, options, nullptr));
      expect_ok(tutti_send(comm, checker.send().data(), 3, TUTTI_U8, 1, &options, nullptr));
      expect_ok(tutti_group_discard(options.group));
    }
    checker.check({.count = 100, .seed = 1});
    check_transfers(checker, comm, {{0, 1, 50}}, 2, Mode::kBlocking);
  });
}

TEST_SUITE_END();
