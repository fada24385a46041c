// Short sends and receives travel as flagged lines, whichever kernel each end runs.
#include "tests/native/native.hpp"

using namespace tutti::test;

TEST_SUITE_BEGIN("short-transfers");

TEST_CASE("an all-to-all of short transfers needs no scheduler") {
  for (const int ranks : scaled<std::vector<int>>({3}, {3}, {3, 10})) {
    run_native(ranks, [](const Rank& rank) {
      const Comm comm{rank};
      Checker checker{rank, comm, 1 << 17};
      const std::optional<int> before = launches_of("tutti_short_transfers");
      const std::vector<std::size_t> sizes{1, 7, 128, 1024, 1025, 4095, 4096, 12};
      for (const std::size_t bytes : sizes) {
        Transfers all;
        for (int pair = 0; pair < rank.size * rank.size; ++pair)
          all.push_back({pair / rank.size, pair % rank.size, pair == 1 ? 0 : bytes});
        check_transfers(checker, comm, all, bytes, Mode::kStream);
      }
      expect(!before || launches_of("tutti_short_transfers") == *before + std::ssize(sizes),
             "the kernel for short transfers");
    });
  }
}

TEST_CASE("short and long transfers mix on one link, in any kernel") {
  run_native(3, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4 << 20};
    for (std::uint64_t seed = 0; seed < scaled(25U, 100U, 400U); ++seed) {
      Random random{seed};
      Transfers some(1 + random.below(5));
      for (Transfer& each : some)
        each = {random.below(3), random.below(3), random.size(random.one_in(4) ? 700'000 : 4200)};
      check_transfers(checker, comm, some, seed, static_cast<Mode>((seed + rank.index) % 3));
    }
  });
}

TEST_CASE("a short send waits for room when its receiver is late") {
  run_native(2, [](const Rank& rank) {
    constexpr std::size_t kMessages = 9;
    const Comm comm{rank};
    const Stream stream;
    Buffer buffer{Memory::kDevice, kMessages * sizeof(int)};
    const std::vector<int> sent{1, 2, 3, 4, 5, 6, 7, 8, 9};
    buffer.store(rank.index == 0 ? sent : std::vector<int>(kMessages));
    if (rank.index == 1) sleep_ms(100);
    const tutti_options_t options{.struct_size = sizeof options, .stream = stream.get()};
    for (std::size_t i = 0; i < kMessages; ++i) {
      std::byte* const data = buffer.data() + (i * sizeof(int));
      expect_ok(rank.index == 0 ? tutti_send(comm, data, 1, TUTTI_I32, 1, &options, nullptr)
                                : tutti_recv(comm, data, 1, TUTTI_I32, 0, &options, nullptr));
    }
    expect_ok(tutti_comm_flush(comm));
    expect(buffer.load<int>(kMessages) == sent, "every message, in order");
    rank.barrier();
  });
}

TEST_SUITE_END();
