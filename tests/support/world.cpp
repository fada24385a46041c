#include "tests/support/world.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <new>
#include <thread>
#include <vector>

#include "tests/support/board.hpp"
#include "tests/support/cuda.hpp"
#include "tests/support/workers.hpp"

namespace tutti::test {
namespace {

thread_local int seat_of_thread = 0;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// A misspelt world must not pass as the default one.
bool is_second_choice(const char* name, std::string_view first, std::string_view second) {
  const std::string_view value = variable(name);
  if (value.empty() || value == first || value == second) return value == second;
  fmt::print("FAILED: {} is '{}'; it must be {} or {}\n", name, value, first, second);
  std::exit(EXIT_FAILURE);
}

bool all_gone(int ranks) {
  return std::all_of(board().seats.begin(), board().seats.begin() + ranks,
                     [](const Seat& seat) { return seat.gone.load(); });
}

void run_in_threads(Job job) {
  const World world = job.rank.world;
  std::vector<std::jthread> threads;
  for (job.rank.index = 0; job.rank.index < world.ranks; ++job.rank.index) threads.emplace_back(run_job, job);
  const std::int64_t deadline = now_ms() + 1000LL * world.seconds;
  while (!all_gone(world.ranks) && now_ms() < deadline) sleep_ms(1);
  if (all_gone(world.ranks)) return;
  // A thread cannot be killed, so a hang ends the whole run.
  for (int rank = 0; rank < world.ranks; ++rank) {
    const Seat& seat = board().seats[rank];
    fmt::print("FAILED: after {} s, rank {} {} [{}] {}\n", world.seconds, rank, seat.gone ? "has ended" : "hangs",
               seat.activity.data(), seat.failure.data());
  }
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

void report(const World& world) {
  constexpr int kFailuresShown = 3;
  std::uint64_t checks = 0;
  for (int order = 1; order <= kFailuresShown; ++order) {
    for (int rank = 0; rank < world.ranks; ++rank) {
      const Seat& seat = board().seats[rank];
      if (seat.failure_order != order) continue;
      FAIL_CHECK(fmt::format("rank {} of {} [{}] {}", rank, world.ranks, seat.activity.data(), seat.failure.data()));
    }
  }
  if (board().failures != 0) FAIL(fmt::format("{} of {} ranks failed", board().failures.load(), world.ranks));
  for (const Seat& seat : board().seats) {
    checks += seat.checks;
    if (seat.skipped[0] != '\0') return skip(seat.skipped.data());
  }
  CHECK(checks > 0);
}

}  // namespace

bool gpu_by_default() { return is_second_choice("TEST_HOME", "host", "gpu"); }
bool processes_by_default() { return is_second_choice("TEST_LAUNCH", "threads", "processes"); }
int machines_by_default() {
  const char* value = std::getenv("TEST_MACHINES");
  return value == nullptr ? 1 : std::stoi(value);
}
bool fake_driver() { return !variable("TUTTI_CUDA_DRIVER").empty(); }

Effort effort() {
  if (variable("TEST_EFFORT") == "light") return Effort::kLight;
  if (!variable("TEST_EFFORT").empty()) {
    return is_second_choice("TEST_EFFORT", "normal", "full") ? Effort::kFull : Effort::kNormal;
  }
  if (gpu_by_default()) {
    const bool take_turns = processes_by_default() && variable("CUDA_MPS_PIPE_DIRECTORY").empty();
    return fake_driver() || take_turns ? Effort::kLight : Effort::kFull;
  }
  if (kSanitized) return Effort::kLight;
  return long_run() ? Effort::kFull : Effort::kNormal;
}

Board& board() {
  static void* const memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc{};
  return *static_cast<Board*>(memory);
}

Seat& own_seat() { return board().seats[seat_of_thread]; }

void record_failure(Seat& seat, std::string_view text) {
  if (seat.failure_order != 0) return;
  store_text(seat.failure, text);
  seat.failure_order = ++board().failures;
  board().stopped = true;
}

void Rank::meet() const {
  const std::uint64_t meeting = ++own_seat().meetings;
  for (int other = 0; other < size; ++other) {
    const Seat& seat = board().seats[other];
    while (seat.meetings < meeting && !seat.gone && !board().stopped) sleep_ms(0.1);
  }
  if (!board().stopped) return;
  if (board().failures == 0) throw BodyEnded{};
  fail("another rank failed");
}

std::atomic<std::int64_t>& Rank::shared(int which) { return board().values.at(which); }

void run_job(const Job& job) {
  seat_of_thread = job.rank.index;
  try {
    if (job.rank.world.gpu) use_gpu(0);
    if (job.rank.world.mortal >= 0) job.rank.meet();
    job.invoke(job.closure.data(), job.rank);
  } catch (const BodyEnded&) {  // NOLINT(bugprone-empty-catch): the outcome is on the board.
  } catch (const std::exception& error) {
    record_failure(error.what());
  }
  own_seat().gone = true;
}

void run_world(Job job) {
  const World world = job.rank.world;
  REQUIRE(world.ranks <= kMostRanks);
  new (&board()) Board{};
  Workers& workers = Workers::instance();  // The first use forks, so it comes before any thread or CUDA call.
  if (world.processes) {
    workers.run(job);
  } else {
    run_in_threads(job);
  }
  report(world);
}

std::int64_t now_ms() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

void sleep_ms(double milliseconds) {
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>{milliseconds});
}

}  // namespace tutti::test
