#include <doctest/doctest.h>

#include "tests/support/checker.hpp"

using namespace tutti::test;

TEST_SUITE_BEGIN("all-reduce");

TEST_CASE("all-reduce is exact for every rank count and variant from no elements up") {
  for (const int ranks : {1, 2, 3, 5, 8}) {
    run_ranks({ranks}, [](const Rank& rank) {
      using Counts = std::vector<std::size_t>;
      const Counts counts = scaled(Counts{0, 7, 4099}, Counts{0, 1, 7, 1000, 65537},
                                   Counts{0, 1, 2, 7, 8, 255, 1024, 4099, 65537, 262144, 1000003});
      const Comm comm{rank};
      Checker checker{rank, comm, 4 * counts.back()};
      std::uint64_t seed = 0;
      for (const std::size_t count : counts) {
        for (const bool in_place : {false, true}) {
          checker.check_every_variant({.count = count, .in_place = in_place, .seed = seed += 100});
          if (effort() == Effort::kLight && count != 7) continue;
          checker.check_every_variant({.count = count, .in_place = in_place, .misaligned = true, .seed = seed += 100});
        }
      }
    });
  }
}

TEST_CASE("all-reduce through windows is exact for every variant") {
  for (const int ranks : {2, 5}) {
    run_ranks({ranks}, [](const Rank& rank) {
      const Comm comm{rank};
      const auto count = scaled<std::size_t>(9001, 100003, 3000017);
      Checker checker{rank, comm, 4 * count, window_memory(rank.world)};
      checker.check_every_variant({.count = 0});
      checker.check_every_variant({.count = 3, .in_place = true, .misaligned = true, .seed = 100});
      checker.check_every_variant({.count = count, .misaligned = true, .mode = Mode::kStream, .seed = 200});
      checker.check_every_variant({.count = count / 64 * 64, .in_place = true, .seed = 300});
      if (rank.world.machines == 1 && comm.info().sharing != TUTTI_SHARING_PHASES) {
        checker.check({.count = count, .algorithm = "direct/zero_copy", .seed = 400});
      }
    });
  }
}

TEST_CASE("links keep working when their counters pass 2^31 and 2^32") {
  for (const char* start : {"2147483645", "4294967293"}) {
    run_ranks({3}, [start](const Rank& rank) {
      const Comm comm{rank, {.settings = {{"TUTTI_COUNTER_START", start}}}};
      Checker checker{rank, comm, 1 << 20};
      for (std::uint64_t round = 0; round < 4; ++round) {
        checker.check_every_variant({.count = round == 1 ? scaled(20011U, 200003U, 200003U) : 33, .seed = 100 * round});
      }
    });
  }
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("large");

TEST_CASE("all-reduce of a large buffer is exact for every rank count and variant") {
  for (const int ranks : {1, 2, 3, 5, 8}) {
    run_ranks({ranks}, [](const Rank& rank) {
      const auto bytes = scaled<std::size_t>(256 << 10, 4 << 20, 256 << 20);
      const Comm comm{rank};
      Checker checker{rank, comm, bytes, window_memory(rank.world)};
      Call call{.count = bytes / 4};
      for (const std::string& variant : checker.variants(call)) {
        // Each variant runs in every form at some rank count; threads and processes take opposite ones.
        const std::uint64_t form = ++call.seed + rank.size + (rank.world.processes ? 1 : 0);
        call.algorithm = variant;
        call.in_place = form % 2 == 0;
        call.misaligned = form % 3 == 0;
        call.count = bytes / 4 - (call.misaligned ? 1 : 0);
        checker.check(call);
      }
    });
  }
}

TEST_CASE("all-reduce is exact when each rank's pointers are off by another number of elements") {
  run_ranks({8}, [](const Rank& rank) {
    const auto count = scaled<std::size_t>(105'565, 10'556'587, 10'556'587);
    const Comm comm{rank};
    Checker checker{rank, comm, 4 * count};
    checker.check({.count = count, .misaligned = true});
    if (effort() == Effort::kFull) checker.check_every_variant({.count = count, .misaligned = true, .seed = 1});
  });
}

TEST_CASE("all-gather of more than 2^31 bytes a rank is exact") {
  if (effort() != Effort::kFull) return skip("it needs 8 GiB; set TEST_LONG=1");
  run_ranks({2}, [](const Rank& rank) {
    constexpr std::size_t kBytes = (std::size_t{1} << 31U) + 64;
    const Comm comm{rank};
    Buffer buffer{home_memory(rank.world), 2 * kBytes};
    const Call call{.collective = Collective::kAllGather, .count = kBytes, .dtype = TUTTI_U8, .in_place = true};
    const Trial trial{call, rank.index, rank.size, buffer, buffer};
    expect_ok(trial.start(comm, default_options(), nullptr));
    trial.verify();
  });
}

TEST_SUITE_END();
