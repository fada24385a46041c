// Waiting blocks are a budget of the GPU, across communicators and processes.
#include <doctest/doctest.h>

#include <deque>
#include <utility>

#include "tests/exec/gpu/dynamic_trial.hpp"
#include "tests/support/driver_constants.hpp"
#include "tests/support/exchange.hpp"
#include "tests/support/log_lines.hpp"

using namespace tutti::test;

namespace {

constexpr std::size_t kWideCount = 1 << 18;

int budget_of_gpu() {
  int count = 0;
  expect_cuda(cuda().device_get_attribute(&count, tutti::device::kMultiprocessorCount, current_gpu()));
  return count * 85 / 100;
}

void require_launch_each(const Comm& comm) {
  if (comm.info().sharing != TUTTI_SHARING_SEPARATE) skip_world("it needs processes under MPS");
}

/// Whether the library has said that a launch got fewer blocks than it wanted.
bool was_narrowed(const LogLines& warnings) { return warnings.count({"runs on fewer"}) > 0; }

}  // namespace

TEST_SUITE_BEGIN("blocks");

TEST_CASE("a communicator leaves blocks to the GPU's processes that are not in it") {
  run_ranks({.ranks = 4, .gpu = true, .processes = true, .machines = 1}, [](const Rank& rank) {
    const Comm world{rank};
    require_launch_each(world);
    tutti_comm_t* handle = nullptr;
    expect_ok(tutti_comm_split(world, rank.index / 2, 0, nullptr, &handle));
    const Comm pair{handle};
    for (const Comm* comm : {&world, &pair})
      expect(std::cmp_equal(comm->info().channels, budget_of_gpu() / 4), "a quarter of the GPU's budget");
    rank.barrier();
  });
}

TEST_CASE("waiting calls of several communicators share their process's blocks") {
  run_ranks({.ranks = 2, .gpu = true, .processes = true, .machines = 1}, [](const Rank& rank) {
    constexpr int kComms = 3;
    const LogLines warnings;
    std::deque<Comm> comms;
    std::deque<Checker> checkers;
    std::vector<Trial> trials;
    for (int i = 0; i < kComms; ++i) {
      require_launch_each(comms.emplace_back(rank));
      trials.push_back(checkers.emplace_back(rank, comms.back(), 4 * kWideCount)
                           .prepare({.count = kWideCount, .algorithm = "ring", .seed = 1U + i}));
    }
    if (rank.index == 1) rank.barrier();
    for (int turn = 0; turn < kComms; ++turn) {
      const int i = rank.index == 0 ? turn : kComms - 1 - turn;  // No call may wait for another's blocks.
      expect_ok(trials[i].start(comms[i], checkers[i].options(Mode::kStream), nullptr));
    }
    if (rank.index == 0) {
      expect(was_narrowed(warnings), "a warning");
      if (const auto running = reinterpret_cast<int (*)()>(cuda_symbol("fake_running_blocks"))) {
        const int allowed = (budget_of_gpu() / 2) + kComms - 1;  // A call always gets one.
        for (const std::int64_t end = now_ms() + 5000; running() < allowed && now_ms() < end;) sleep_ms(1);
        sleep_ms(50);
        expect(running() == allowed, "the process's part of the blocks, not " + std::to_string(running()));
      }
      rank.barrier();
    }
    for (int i = 0; i < kComms; ++i) {
      expect_ok(tutti_comm_flush(comms[i]));
      trials[i].verify();
    }
  });
}

TEST_CASE("every call is right when one rank has fewer blocks for it than its peers") {
  run_ranks({.ranks = 3, .gpu = true, .processes = true, .machines = 1}, [](const Rank& rank) {
    const LogLines warnings;
    const CommOptions options{.settings = {{"TUTTI_GPU_BLOCKS", "15"}}};
    const Comm hog{rank, options};
    const Comm comm{rank, options};
    require_launch_each(comm);
    const auto count = scaled<std::size_t>(30'011, 200'003, 200'003);
    Checker hogging{rank, hog, 4 * kWideCount};
    Checker checker{rank, comm, 4 * count * rank.size, Memory::kDeviceWindow};
    DynamicTrial dynamic{Memory::kDevice, rank.index, rank.size, 20'000};
    // A receive that is pending until the end takes three of rank 0's five blocks.
    const Exchange pending{{{1, 0, 4 * kWideCount}}, rank.index, 1, hogging.send(), hogging.recv()};
    if (rank.index == 0) pending.post(hog, hogging.options(Mode::kStream));

    checker.check_every_variant({.count = count, .mode = Mode::kStream});
    for (int i = 1; i < kCollectiveCount; ++i)
      checker.check({.collective = static_cast<Collective>(i), .count = count, .mode = Mode::kStream, .seed = 1U + i});
    expect(was_narrowed(warnings) == (rank.index == 0), "fewer blocks on rank 0 alone");
    check_transfers(checker, comm, {{0, 1, 4 * count}}, 1, Mode::kStream);
    dynamic.refill(1);
    expect_ok(dynamic.start(comm, {.struct_size = sizeof(tutti_options_t), .stream = checker.stream().get()}));
    expect_ok(tutti_comm_flush(comm));
    dynamic.verify();
    Trial trial = checker.prepare({.count = count});
    const Graph graph{checker.stream(), false,
                      [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
    for (const std::uint64_t seed : {1, 2}) {
      trial.refill(seed);
      graph.launch(checker.stream());
      expect_ok(tutti_comm_flush(comm));
      trial.verify();
    }

    if (rank.index != 0) pending.post(hog, hogging.options(Mode::kStream));
    expect_ok(tutti_comm_flush(hog));
    pending.verify();
  });
}

TEST_SUITE_END();
