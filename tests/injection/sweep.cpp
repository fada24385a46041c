// Fails the nth allocation, system call or driver call of one rank, for each n of a job's life. By default it takes a
// seeded sample; TEST_LONG=1 takes every n, and TEST_NTH=n only that one.
#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <list>
#include <new>
#include <numeric>
#include <random>
#include <thread>
#include <utility>

#include "tests/injection/lifecycle.hpp"
#include "tests/support/skip.hpp"

using namespace tutti::test;

namespace {

/// The processes of one run.
class Run {
 public:
  explicit Run(const Injection& injection)
      : injection_{injection},
        record_{*new(mmap(nullptr, sizeof(LifecycleRecord), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
                    LifecycleRecord{}} {
    constexpr unsigned kHangSeconds = 90;
    std::fflush(nullptr);
    for (int rank = 0; rank < kLifecycleRanks; ++rank) {
      processes_.at(rank) = fork();
      if (processes_.at(rank) != 0) continue;
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (const int number : {SIGILL, SIGFPE, SIGTERM, SIGABRT, SIGSEGV}) std::signal(number, SIG_DFL);  // doctest's.
      alarm(kHangSeconds);
      run_lifecycle(injection, rank, record_);
      std::exit(EXIT_SUCCESS);  // Not _exit: the sanitizers look for leaks here.
    }
  }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { munmap(&record_, sizeof record_); }

  [[nodiscard]] bool has_ended() {
    for (int rank = 0; rank < kLifecycleRanks; ++rank) {
      pid_t& process = processes_.at(rank);
      if (process != 0 && waitpid(process, &statuses_.at(rank), WNOHANG) != 0) process = 0;
    }
    return std::ranges::count(processes_, 0) == kLifecycleRanks;
  }

  /// `clean` is the same run without a fault.
  void check(const Run& clean) const {
    for (int rank = 0; rank < kLifecycleRanks; ++rank) {
      const LifecycleRecord::OfRank& own = record_.ranks.at(rank);
      std::string complaint = own.complaint.data();
      if (own.descriptors > clean.record_.ranks.at(rank).descriptors) complaint += " A descriptor is left.";
      if (own.had_error && !was_injected() && statuses_.at(injection_.victim) == 0)
        complaint += " An error came with no fault.";
      if (statuses_.at(rank) != 0)
        complaint += fmt::format(" Its process ended with wait status {}.", statuses_.at(rank));
      if (!complaint.empty()) {
        FAIL_CHECK(fmt::format("rank {}, when operation {} ({}) of rank {} fails: {}", rank, injection_.nth,
                               of_victim().fault.data(), injection_.victim, complaint));
      }
    }
  }

  [[nodiscard]] std::uint64_t nth() const { return injection_.nth; }
  [[nodiscard]] bool was_injected() const { return of_victim().fault[0] != '\0'; }
  [[nodiscard]] bool had_error() const {
    return std::ranges::any_of(record_.ranks, &LifecycleRecord::OfRank::had_error);
  }
  [[nodiscard]] const LifecycleRecord::OfRank& of_victim() const { return record_.ranks.at(injection_.victim); }

 private:
  Injection injection_;
  LifecycleRecord& record_;
  std::array<pid_t, kLifecycleRanks> processes_{};
  std::array<int, kLifecycleRanks> statuses_{};
};

std::uint64_t number_in(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

std::vector<std::uint64_t> choose_operations(std::uint64_t count) {
  if (const std::uint64_t only = number_in("TEST_NTH", 0); only != 0) return {only};
  std::vector<std::uint64_t> chosen(count);
  std::iota(chosen.begin(), chosen.end(), 1);
  std::shuffle(chosen.begin(), chosen.end(), std::mt19937_64{number_in("TEST_SEED", 1)});
  if (!long_run()) chosen.resize(std::min(count, number_in("TEST_SAMPLE", kSanitized ? 6 : 16)));
  return chosen;
}

void sweep(Injection injection) {
  const std::chrono::milliseconds nap{2};
  Run clean{injection};
  while (!clean.has_ended()) std::this_thread::sleep_for(nap);
  clean.check(clean);
  REQUIRE(clean.of_victim().operations > 0);

  // A run mostly sleeps.
  const std::size_t side_by_side = number_in("TEST_RUNS", 4UL * std::thread::hardware_concurrency());
  std::vector<std::uint64_t> left = choose_operations(clean.of_victim().operations);
  const bool samples = !long_run() && number_in("TEST_NTH", 0) == 0;
  int injected = 0;
  int errors = 0;
  for (std::list<Run> runs; !left.empty() || !runs.empty(); std::this_thread::sleep_for(nap)) {
    for (; !left.empty() && runs.size() < side_by_side; left.pop_back()) {
      injection.nth = left.back();
      runs.emplace_back(injection);
    }
    runs.remove_if([&](Run& run) {
      if (!run.has_ended()) return false;
      run.check(clean);
      // Polls make runs differ in length, so a sample may lie past the end of its run. It is then drawn again, earlier.
      if (const std::uint64_t length = run.of_victim().operations; samples && length > 0 && run.nth() > length)
        left.push_back((run.nth() % length) + 1);
      injected += run.was_injected() ? 1 : 0;
      errors += run.had_error() ? 1 : 0;
      return true;
    });
  }
  CHECK(injected > 0);
  fmt::print("rank {}: {} of {} operations were failed; {} runs ended in errors, the others in right results\n",
             injection.victim, injected, clean.of_victim().operations, errors);
}

/// Rank 0 holds each rendezvous and the root of the control tree. Rank 2 is a leaf, and alone on its machine. Rank 1
/// differs only in that the split leaves it alone, so it is tried on request.
void sweep_both_ends(FaultKind kind, int machines, bool gpu) {
  if (gpu && std::getenv("TUTTI_CUDA_DRIVER") == nullptr) return skip("it needs the fake driver");
  if (number_in("TEST_VICTIM", 0) == 1) return sweep({.kind = kind, .victim = 1, .machines = machines, .gpu = gpu});
  for (const int victim : {0, 2}) {
    if (std::cmp_equal(number_in("TEST_VICTIM", victim), victim))
      sweep({.kind = kind, .victim = victim, .machines = machines, .gpu = gpu});
  }
}

}  // namespace

TEST_CASE("a failed allocation on one machine") { sweep_both_ends(FaultKind::kAllocation, 1, false); }
TEST_CASE("a failed allocation on two machines") { sweep_both_ends(FaultKind::kAllocation, 2, false); }
TEST_CASE("a failed allocation of a GPU rank") { sweep_both_ends(FaultKind::kAllocation, 1, true); }
TEST_CASE("a failed system call on one machine") { sweep_both_ends(FaultKind::kSystemCall, 1, false); }
TEST_CASE("a failed system call on two machines") { sweep_both_ends(FaultKind::kSystemCall, 2, false); }
TEST_CASE("a failed system call of a GPU rank") { sweep_both_ends(FaultKind::kSystemCall, 1, true); }
TEST_CASE("a failed driver call on one machine") { sweep_both_ends(FaultKind::kDriverCall, 1, true); }
TEST_CASE("a failed driver call on two machines") { sweep_both_ends(FaultKind::kDriverCall, 2, true); }
