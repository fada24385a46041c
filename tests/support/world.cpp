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

thread_local int rank_of_thread = 0;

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
  return std::all_of(board().records.begin(), board().records.begin() + ranks,
                     [](const RankRecord& record) { return record.gone.load(); });
}

void run_in_threads(PackedBody packed) {
  const World world = packed.rank.world;
  std::vector<std::jthread> threads;
  for (packed.rank.index = 0; packed.rank.index < world.ranks; ++packed.rank.index)
    threads.emplace_back(run_body, packed);
  const std::int64_t deadline = now_ms() + 1000LL * world.seconds;
  while (!all_gone(world.ranks) && now_ms() < deadline) sleep_ms(1);
  if (all_gone(world.ranks)) return;
  // A thread cannot be killed, so a hang ends the whole run.
  for (int rank = 0; rank < world.ranks; ++rank) {
    const RankRecord& record = board().records[rank];
    fmt::print("FAILED: after {} s, rank {} {} [{}] {}\n", world.seconds, rank, record.gone ? "has ended" : "hangs",
               record.activity.data(), record.failure.data());
  }
  std::fflush(stdout);
  std::_Exit(EXIT_FAILURE);
}

void report(const World& world) {
  constexpr int kFailuresShown = 3;
  std::uint64_t checks = 0;
  for (int order = 1; order <= kFailuresShown; ++order) {
    for (int rank = 0; rank < world.ranks; ++rank) {
      const RankRecord& record = board().records[rank];
      if (record.failure_order != order) continue;
      FAIL_CHECK(
          fmt::format("rank {} of {} [{}] {}", rank, world.ranks, record.activity.data(), record.failure.data()));
    }
  }
  if (board().failures != 0) FAIL(fmt::format("{} of {} ranks failed", board().failures.load(), world.ranks));
  for (const RankRecord& record : board().records) {
    checks += record.checks;
    if (record.skipped[0] != '\0') return skip(record.skipped.data());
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

RankRecord& own_record() { return board().records[rank_of_thread]; }

void record_failure(RankRecord& record, std::string_view text) {
  if (record.failure_order != 0) return;
  store_text(record.failure, text);
  record.failure_order = ++board().failures;
  board().stopped = true;
}

void Rank::barrier() const {
  const std::uint64_t reached = ++own_record().barriers;
  for (int other = 0; other < size; ++other) {
    const RankRecord& record = board().records[other];
    while (record.barriers < reached && !record.gone && !board().stopped) sleep_ms(0.1);
  }
  if (!board().stopped) return;
  if (board().failures == 0) throw BodyEnded{};
  fail("another rank failed");
}

std::atomic<std::int64_t>& Rank::shared(int which) { return board().values.at(which); }

void run_body(const PackedBody& packed) {
  rank_of_thread = packed.rank.index;
  try {
    if (packed.rank.world.gpu) use_gpu(0);
    if (packed.rank.world.mortal >= 0) packed.rank.barrier();
    packed.invoke(packed.closure.data(), packed.rank);
  } catch (const BodyEnded&) {  // NOLINT(bugprone-empty-catch): the outcome is on the board.
  } catch (const std::exception& error) {
    record_failure(error.what());
  }
  own_record().gone = true;
}

void run_world(PackedBody packed) {
  const World world = packed.rank.world;
  REQUIRE(world.ranks <= kMostRanks);
  new (&board()) Board{};
  Workers& workers = Workers::instance();  // The first use forks, so it comes before any thread or CUDA call.
  if (world.processes) {
    workers.run(packed);
  } else {
    run_in_threads(packed);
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
