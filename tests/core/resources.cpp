#include <doctest/doctest.h>
#include <fmt/core.h>

#include <ctime>
#include <deque>
#include <filesystem>
#include <fstream>

#include "tests/support/failure_checks.hpp"

using namespace tutti::test;

namespace {

std::int64_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator{folder}, std::filesystem::directory_iterator{});
}

struct Usage {
  std::int64_t threads = entries_in("/proc/self/task");
  std::int64_t descriptors = entries_in("/proc/self/fd");
  std::int64_t resident_kib = 0;

  Usage() {
    std::ifstream{"/proc/self/statm"} >> resident_kib >> resident_kib;
    resident_kib *= 4;
  }
  [[nodiscard]] std::string text() const {
    return fmt::format("{} threads, {} descriptors, {} KiB", threads, descriptors, resident_kib);
  }
};

Usage settled_usage(const Rank& rank) {
  rank.barrier();
  sleep_ms(100);  // A rendezvous closes a moment after its last rank has joined.
  const Usage usage;
  rank.barrier();
  return usage;
}

void expect_flat(const Rank& rank, const Usage& before, Where where = Where::current()) {
  const Usage after = settled_usage(rank);
  const std::string change = fmt::format("flat use: {} before, {} after", before.text(), after.text());
  if (long_run()) fmt::print("rank {}: {}\n", rank.index, change);
  expect(after.threads <= before.threads && after.descriptors <= before.descriptors, change, where);
  // Sanitizers hold on to freed memory.
  if (!kSanitized) expect(after.resident_kib <= before.resident_kib + 1024, change, where);
}

/// Memory with no name cannot outlive its process, however that ends.
void expect_no_named_shared_memory() {
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    expect(line.find("/dev/shm/") == std::string::npos || line.ends_with("(deleted)"), line);
  }
}

constexpr World kOneRankEach{.ranks = 2, .gpu = false, .processes = true, .machines = 1, .seconds = 900};

}  // namespace

TEST_SUITE_BEGIN("resources");

TEST_CASE("a soak of mixed calls leaves memory and threads and descriptors flat") {
  run_ranks(kOneRankEach, [](const Rank& rank) {
    constexpr int kKinds = 50;
    const Comm comm{rank};
    std::deque<Checker> checkers;
    std::vector<Call> calls;
    std::vector<Trial> trials;
    for (int i = 0; i < kKinds; ++i) {
      Call& call = calls.emplace_back(random_call(i, rank.size, 2048, false));
      call.in_place = false;
      if (i % 10 != 0) call.mode = Mode::kBlocking;
      trials.push_back(checkers.emplace_back(rank, comm, 4096).prepare(call));
    }
    Checker spare{rank, comm, 4096};
    const auto run_rounds = [&](int rounds) {
      for (int round = 0; round < rounds; ++round) {
        for (int i = 0; i < kKinds; ++i) {
          if (round % 100 == 0) trials[i].refill(round);
          expect_ok(checkers[i].run(trials[i], calls[i].mode));
          if (round % 100 == 0) trials[i].verify();
        }
        check_transfers(spare, comm, {{0, 1, 100}, {1, 0, 3000}}, round, Mode::kBlocking);
      }
    };
    run_rounds(scaled(10, 40, 400));
    const Usage before = settled_usage(rank);
    run_rounds(long_run() ? 1'000'000 / kKinds : scaled(20, 200, 200));
    expect_flat(rank, before);
    expect_no_named_shared_memory();
  });
}

TEST_CASE("cycles of create and destroy leave memory and threads and descriptors flat") {
  run_ranks(kOneRankEach, [](const Rank& rank) {
    const auto run_cycles = [&](int cycles) {
      for (int cycle = 0; cycle < cycles; ++cycle) {
        const Comm comm{rank};
        Checker checker{rank, comm, 4096, cycle % 2 == 0 ? Memory::kPageable : Memory::kHostWindow};
        checker.check(random_call(cycle, rank.size, 2048, false));
      }
    };
    run_cycles(scaled(4, 20, 50));
    const Usage before = settled_usage(rank);
    run_cycles(long_run() ? 1000 : scaled(10, 50, 50));
    expect_flat(rank, before);
  });
}

TEST_CASE("an idle communicator uses under one percent of a core") {
  if (kSanitized) return skip("it would time the sanitizer");
  for (const int machines : {1, 2}) {
    run_ranks({.ranks = 2, .processes = true, .machines = machines}, [](const Rank& rank) {
      const Comm comm{rank};
      Checker{rank, comm, 4096}.check({.count = 1000, .mode = Mode::kRequest});
      sleep_ms(600);
      const std::clock_t before = std::clock();
      sleep_ms(1000);
      const double percent = 100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
      if (long_run()) fmt::print("rank {}: idle at {:.3f}% of a core\n", rank.index, percent);
      expect(percent < 1, fmt::format("under 1% of a core, not {:.2f}%", percent));
      rank.barrier();
    });
  }
}

TEST_SUITE_END();
