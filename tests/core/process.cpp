// The process belongs to the caller: its float modes, forks, exits and stops.
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "tests/support/failure_checks.hpp"
#include "tests/support/leaks.hpp"
#include "tests/support/scratch_folder.hpp"

using namespace tutti::test;

namespace {

World host_processes() { return {.ranks = 2, .gpu = false, .processes = true, .machines = 1}; }

/// Of a communicator that an exit handler destroys, or nobody.
tutti_comm_t* lasting_comm = nullptr;

void expect_clean_end(pid_t child) {
  int status = -1;
  expect(waitpid(child, &status, 0) == child && status == 0, "a clean end of the child");
}

std::uint32_t reduce_bits(const Comm& comm, std::uint32_t bits, tutti_op_t op, bool with_request) {
  tutti_request_t* request = nullptr;
  expect_ok(tutti_all_reduce(comm, &bits, &bits, 1, TUTTI_F32, op, nullptr, with_request ? &request : nullptr));
  while (with_request && tutti_request_test(request) == TUTTI_IN_PROGRESS) usleep(1000);  // The progress thread folds.
  if (with_request) expect_ok(tutti_request_wait(request));
  return bits;
}

/// Stops all ranks' processes for `milliseconds`, from a process of its own.
pid_t suspend_ranks(int ranks, int milliseconds) {
  const pid_t scheduler = fork();
  if (scheduler != 0) return scheduler;
  for (const int signal : {SIGSTOP, SIGCONT}) {
    for (int rank = 0; rank < ranks; ++rank) kill(static_cast<pid_t>(Rank::shared(rank)), signal);
    if (signal == SIGSTOP) sleep_ms(milliseconds);
  }
  _exit(0);
}

}  // namespace

TEST_SUITE_BEGIN("process");

TEST_CASE("a rank's float modes change no result and stay as they were") {
  run_ranks({.ranks = 2, .gpu = false, .processes = false}, [](const Rank& rank) {
    if (rank.index == 1) {
      std::fesetround(FE_UPWARD);
      feenableexcept(FE_INVALID);
#ifdef __x86_64__
      constexpr unsigned kSubnormalsAreZero = 0x8040;  // As -ffast-math sets them.
      _mm_setcsr(_mm_getcsr() | kSubnormalsAreZero);
#endif
    }
    const Comm comm{rank};
    const auto pick = [&](std::uint32_t first, std::uint32_t second) { return rank.index == 0 ? first : second; };
    for (const bool with_request : {false, true}) {
      expect(reduce_bits(comm, pick(0x100, 0x200), TUTTI_SUM, with_request) == 0x300, "the sum of subnormals");
      expect(reduce_bits(comm, 0x00c00000, TUTTI_AVG, with_request) == 0x00c00000, "an average by way of subnormals");
      expect(reduce_bits(comm, pick(0x3f800000, 0x30800000), TUTTI_SUM, with_request) == 0x3f800000,
             "1 + 2^-30 to be 1");
      expect((reduce_bits(comm, pick(0x7f800000, 0xff800000), TUTTI_SUM, with_request) & 0x7fffffffU) > 0x7f800000,
             "NaN from opposite infinities, and no trap");
    }
    expect(std::fegetround() == (rank.index == 1 ? FE_UPWARD : FE_TONEAREST), "the caller's rounding");
  });
}

TEST_CASE("an exit handler may make calls and destroy the communicator after an error") {
  World world = host_processes();
  world.exits = true;
  run_ranks(world, [](const Rank& rank) {
    const auto clean_up = [] {
      int value = 0;
      const bool refused =
          tutti_send(lasting_comm, &value, 1, TUTTI_I32, 99, nullptr, nullptr) == TUTTI_ERROR_INVALID_ARGUMENT &&
          std::string_view{tutti_last_error()}.find("peer is 99") != std::string_view::npos;
      if (!refused || tutti_barrier(lasting_comm, nullptr, nullptr) != TUTTI_OK ||
          tutti_comm_destroy(lasting_comm) != TUTTI_OK)
        _exit(3);
    };
    expect(std::atexit(clean_up) == 0, "an exit handler");
    lasting_comm = Comm{rank}.release();
    expect_error(tutti_barrier(nullptr, nullptr, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"null"});
  });
}

TEST_CASE("a rank that exits after its last call fails no peer's call") {
  for (const int machines : {1, 2}) {
    run_ranks({.ranks = 2, .gpu = false, .processes = true, .machines = machines, .exits = true}, [](const Rank& rank) {
      Comm comm{rank};
      std::vector<int> data(1000, rank.index == 0 ? 7 : 0);
      if (rank.index == 0) {
        Rank::shared(0) = getpid();
        expect_ok(tutti_send(comm, data.data(), data.size(), TUTTI_I32, 1, nullptr, nullptr));
        lasting_comm = comm.release();
        if (rank.world.machines > 1) excuse_leaks_at_exit();
        return;
      }
      while (Rank::shared(0) == 0 || kill(static_cast<pid_t>(Rank::shared(0)), 0) == 0) sleep_ms(1);
      sleep_ms(200);
      expect_ok(tutti_recv(comm, data.data(), data.size(), TUTTI_I32, 0, nullptr, nullptr));
      expect(data == std::vector(1000, 7), "what was sent");
      // A call that does need the rank finds it lost.
      expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 0"});
      std::int32_t lost = -1;
      std::int32_t count = 0;
      expect_ok(tutti_comm_lost_ranks(comm, &lost, 1, &count));
      expect(count == 1 && lost == 0, "rank 0 among the lost");
    });
  }
}

TEST_CASE("a forked child cannot use or harm its parent's communicator and trace") {
  run_ranks(host_processes(), [](const Rank& rank) {
    const ScratchFolder folder;
    const std::string pattern = folder.path() + "/trace-%r";
    Comm comm{rank, {.settings = {{"TUTTI_TRACE", pattern.c_str()}}}};
    Checker checker{rank, comm, 4096};
    checker.check({.count = 100});
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      const bool refused = tutti_barrier(comm, nullptr, nullptr) == TUTTI_ERROR_INVALID_ARGUMENT &&
                           tutti_comm_abort(comm) == TUTTI_ERROR_INVALID_ARGUMENT &&
                           std::string_view{tutti_last_error()}.find("forked") != std::string_view::npos;
      const int status = refused && tutti_comm_destroy(comm) == TUTTI_OK ? 0 : 1;
      kSanitized ? _exit(status) : std::exit(status);  // A sanitizer's checks at exit need the parent's threads.
    }
    expect_clean_end(child);
    rank.barrier();
    checker.check({.count = 100, .seed = 1});
    const std::string file = folder.path() + "/trace-" + std::to_string(rank.index);
    const auto trace = nlohmann::json::parse(std::ifstream{file});
    expect(trace.at("traceEvents").size() == 3, "the rank's name and two calls, though the communicator still lives");
  });
}

TEST_CASE("a forked child that lives on does not hide its parent's death") {
  World world = host_processes();
  world.mortal = 1;
  run_ranks(world, [](const Rank& rank) {
    const Comm comm{rank};
    expect_ok(tutti_barrier(comm, nullptr, nullptr));
    rank.barrier();
    const std::int64_t start = now_ms();
    if (rank.index == 1 && fork() == 0) {
      while (Rank::shared(0) == 0 && now_ms() - start < 2 * kPromptMs) sleep_ms(5);
      _exit(0);
    }
    if (rank.index == 1) kill(getpid(), SIGKILL);
    expect_sticky_failure(comm, start, TUTTI_ERROR_PEER_LOST, {"rank 1"});
    Rank::shared(0) = 1;
  });
}

TEST_SUITE_END();

TEST_CASE("time for which the whole job was stopped is no stall" * doctest::test_suite("suspension")) {
  for (const int machines : {1, 2}) {
    run_ranks({.ranks = 2, .processes = true, .machines = machines}, [](const Rank& rank) {
      const int timeout_ms = scaled(2000, 1000, 1000);
      const Comm comm{rank, {.timeout_ms = timeout_ms}};
      Checker checker{rank, comm, 4096};
      checker.check({.count = 100});
      const Trial trial = checker.prepare({.count = 100, .seed = 1});
      Rank::shared(rank.index) = getpid();
      rank.barrier();
      if (rank.index == 0) {
        sleep_ms(100);
        expect_clean_end(suspend_ranks(rank.size, timeout_ms + 500));
        sleep_ms(200);
      }
      expect_ok(checker.run(trial, Mode::kStream));
      trial.verify();
      rank.barrier();
      if (rank.index == 1 && rank.world.machines == 1)
        expect_error(checker.run(trial, Mode::kStream), TUTTI_ERROR_TIMEOUT, {"rank 0"});
      rank.barrier();
    });
  }
}
