#include <doctest/doctest.h>

#include "tests/support/checker.hpp"

using namespace tutti::test;

TEST_SUITE_BEGIN("property");

TEST_CASE("every variant of every collective agrees with the reference") {
  for (const int ranks : scaled<std::vector<int>>({3}, {1, 2, 5}, {1, 2, 3, 8})) {
    run_ranks({ranks}, [](const Rank& rank) {
      const Comm comm{rank};
      const auto count = scaled<std::size_t>(1201, 9001, 70001);
      Checker checker{rank, comm, 4 * count * rank.size, window_memory(rank.world)};
      for (int i = 0; i < kCollectiveCount; ++i) {
        Call call{.collective = static_cast<Collective>(i), .count = count, .seed = std::uint64_t{100} * i};
        if (has_root(call.collective)) call.root = i % rank.size;
        checker.check_every_variant(call);
        call.count = 5;
        call.in_place = call.misaligned = true;
        checker.check_every_variant(call);
        call.count = 0;
        checker.check_every_variant(call);
      }
    });
  }
}

TEST_CASE("every type and op agrees with the reference with and without a prescale factor") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 16};
    Random random{1};
    for (tutti_dtype_t dtype = 0; dtype < kTypeCount; ++dtype) {
      for (tutti_op_t op = 0; op < kOpCount && makes_sense(dtype, op); ++op) {
        for (const bool prescale : {false, true}) {
          if (prescale && op >= TUTTI_AND) continue;
          Call call{.count = 601, .dtype = dtype, .op = op, .prescale = prescale, .seed = random.below(100000U)};
          call.misaligned = random.one_in(2);
          if (effort() == Effort::kFull) {
            checker.check_every_variant(call);
            continue;
          }
          const std::vector<std::string> variants = checker.variants(call);
          call.algorithm = variants[random.below(variants.size())];
          checker.check(call);
        }
      }
    }
  });
}

TEST_CASE("random calls agree with the reference over random rank counts") {
  Random worlds{2};
  for (std::uint64_t seed = 1; seed <= scaled(3U, 8U, 10U); ++seed) {
    run_ranks({2 + worlds.below(scaled(4, 7, 7))}, [seed](const Rank& rank) {
      const auto most_bytes = scaled<std::size_t>(32 << 10, 256 << 10, 2 << 20);
      Random random{seed};
      const Comm comm{rank, {.max_channels = random.below(4U)}};
      Checker checker{rank, comm, most_bytes * rank.size,
                      seed % 2 == 0 ? window_memory(rank.world) : home_memory(rank.world)};
      for (int i = 0; i < scaled(25, 80, 250); ++i) {
        Call call = random_call(seed * 1000 + i, rank.size, most_bytes, true);
        const std::vector<std::string> variants = checker.variants(call);
        if (!random.one_in(5)) call.algorithm = variants[random.below(variants.size())];
        checker.check(call);
      }
    });
  }
}

TEST_SUITE_END();

TEST_CASE("32 ranks run every collective" * doctest::test_suite("many-ranks")) {
  if (gpu_by_default() && processes_by_default()) return skip("32 CUDA processes are too slow to start");
  run_ranks({32}, [](const Rank& rank) {
    const Comm comm{rank};
    const auto count = scaled<std::size_t>(67, 1031, 9001);
    Checker checker{rank, comm, 4 * count * rank.size};
    for (int i = 0; i < kCollectiveCount; ++i) {
      Call call{.collective = static_cast<Collective>(i),
                .count = count,
                .mode = Mode::kStream,
                .seed = std::uint64_t{100} * i};
      if (has_root(call.collective)) call.root = 2 * i + 1;
      if (effort() == Effort::kFull) {
        checker.check_every_variant(call);
      } else {
        checker.check(call);
      }
    }
  });
}

// Small enough for compute-sanitizer, and for processes that take turns on a GPU.
TEST_CASE("the generic kernel runs every all-reduce variant on odd counts" * doctest::test_suite("smoke")) {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 18};
    checker.check_every_variant({.count = 20011, .dtype = TUTTI_I32, .op = TUTTI_MAX, .misaligned = true});
    expect(comm.last_call().kernel == std::string_view{rank.world.gpu ? "tutti_generic" : ""}, "the generic kernel");
    checker.check_every_variant({.count = 7, .dtype = TUTTI_I8, .op = TUTTI_AVG, .in_place = true, .seed = 100});
  });
}

TEST_CASE("each collective runs with the automatic choice" * doctest::test_suite("smoke")) {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 20};
    for (int i = 0; i < kCollectiveCount; ++i) {
      for (const std::size_t count : {3, 100003}) {
        checker.check({.collective = static_cast<Collective>(i),
                       .count = count,
                       .mode = static_cast<Mode>(i % 3),
                       .seed = count + i});
      }
    }
  });
}
