#include <doctest/doctest.h>

#include "tests/support/exchange.hpp"

using namespace tutti::test;

namespace {

constexpr int kKindCount = 6;  // All but the windows.
Memory kind_at(int index) { return static_cast<Memory>(index % kKindCount); }

enum class Homes : std::uint8_t { kGpu, kHost, kMixed };
CommOptions placed(Homes homes, const Rank& rank) {
  return {.on_host = homes == Homes::kHost || (homes == Homes::kMixed && rank.index % 2 == 1)};
}

}  // namespace

TEST_SUITE_BEGIN("memory");

TEST_CASE("reduce and all-reduce are right for every pair of memory kinds and every variant") {
  run_ranks({.ranks = scaled(2, 4, 4), .gpu = true}, [](const Rank& rank) {
    const Comm comm{rank};
    Random random{12045};
    for (int pair = 0; pair < kKindCount * kKindCount; ++pair) {
      // Each rank uses every pair, while its peers use others.
      Checker checker{rank, comm, 1 << 15, kind_at(pair + rank.index), kind_at(pair / kKindCount + 2 * rank.index)};
      for (const Collective collective : {Collective::kReduce, Collective::kAllReduce}) {
        Call call{.collective = collective, .root = has_root(collective) ? pair % rank.size : 0};
        for (const std::string& variant : checker.variants(call)) {
          for (const Mode mode : {Mode::kBlocking, pair % 2 == 0 ? Mode::kRequest : Mode::kStream}) {
            if (effort() != Effort::kFull && !random.one_in(8)) continue;
            call.algorithm = variant;
            call.mode = mode;
            call.count = random.one_in(2) ? 1 : 5003;
            call.seed = random.below(100000U);
            checker.check(call);
          }
        }
      }
    }
  });
}

TEST_CASE("any call takes any memory on GPU ranks and host ranks and both together") {
  for (const Homes homes : {Homes::kGpu, Homes::kHost, Homes::kMixed}) {
    run_ranks({.ranks = 4, .gpu = true}, [homes](const Rank& rank) {
      const auto most_bytes = scaled<std::size_t>(20'000, 300'000, 1'000'000);
      const Comm comm{rank, placed(homes, rank)};
      expect(comm.info().home == (placed(homes, rank).on_host ? TUTTI_HOME_HOST : TUTTI_HOME_DEVICE),
             "the home asked for");
      Random random{static_cast<std::uint64_t>(homes)};
      for (int round = 0; round < kKindCount; ++round) {
        Checker checker{rank, comm, most_bytes * rank.size, kind_at(round + rank.index),
                        kind_at(5 * round + 2 * rank.index)};
        for (int i = 0; i < scaled(4, 10, 20); ++i) {
          Call call = random_call(random.below(100000U), rank.size, most_bytes, true);
          const std::vector<std::string> variants = checker.variants(call);
          // A request launches at once, so it must not be made while a host rank still frees the last buffers.
          if (i == 0) call.mode = Mode::kStream;
          call.algorithm = variants[random.below(variants.size())];
          checker.check(call);
        }
        check_transfers(checker, comm, {{0, 1, most_bytes}, {1, 2, 5}, {3, 3, 999}, {2, 0, 4096}, {3, 1, 0}}, round,
                        static_cast<Mode>(round % 3));
      }
    });
  }
}

TEST_CASE("CPU ranks fold one float in device memory with every variant") {
  run_ranks({.ranks = 4, .gpu = true}, [](const Rank& rank) {
    const Comm comm{rank, {.on_host = true}};
    Checker checker{rank, comm, 4, Memory::kDevice};
    for (const Mode mode : {Mode::kBlocking, Mode::kRequest}) {
      checker.check_every_variant({.collective = Collective::kReduce, .count = 1, .mode = mode});
      checker.check_every_variant({.count = 1, .mode = mode, .seed = 100});
    }
  });
}

TEST_CASE("large pageable buffers pass through a GPU rank") {
  run_ranks({.ranks = 2, .gpu = true}, [](const Rank& rank) {
    const auto count = scaled<std::size_t>(300'007, 3'000'017, 20'000'003);
    const Comm comm{rank};
    Checker checker{rank, comm, 4 * count, Memory::kPageable};
    checker.check({.count = count, .misaligned = true});
    checker.check({.count = count, .in_place = true, .mode = Mode::kStream, .seed = 1});
  });
}

TEST_SUITE_END();
