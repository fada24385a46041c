// With zero-copy, a peer works in this rank's buffers. What if it pauses there while this rank gives up?
#include <doctest/doctest.h>
#include <sys/mman.h>

#include <csignal>
#include <thread>

#include "tests/support/failure_checks.hpp"

using namespace tutti::test;

namespace {

constexpr std::size_t kLentBytes = 1 << 18;
constexpr std::size_t kTrapBytes = 1 << 16;

std::atomic<std::int64_t>& borrower_paused() { return Rank::shared(0); }
std::atomic<std::int64_t>& borrower_resumes_at() { return Rank::shared(1); }
std::atomic<std::byte*> trap = nullptr;

void pause_in_handler(int /*signal*/) {
  borrower_paused() = 1;
  while (borrower_resumes_at() == 0 || now_ms() < borrower_resumes_at()) sleep_ms(1);
  mprotect(trap, kTrapBytes, PROT_READ | PROT_WRITE);
  borrower_paused() = 0;
}

/// Rank 1 pauses in the middle of a tile that it shares with rank 0, which then aborts. `check` runs on rank 0 as
/// soon as its call has returned.
template <typename Check>
void abort_under_borrower(const Rank& rank, std::int64_t pause_ms, Check check) {
  const Comm comm{rank};
  Checker checker{rank, comm, kLentBytes, Memory::kHostWindow};
  const tutti_options_t options = [&] {
    tutti_options_t named = checker.options();
    named.algorithm = "direct/zero_copy";
    return named;
  }();
  struct sigaction before{};
  if (rank.index == 1) {
    struct sigaction pausing{};
    pausing.sa_handler = pause_in_handler;
    sigaction(SIGSEGV, &pausing, &before);
    trap = checker.recv().data() + kLentBytes - kTrapBytes;  // In the half that rank 1 folds.
    expect(mprotect(trap, kTrapBytes, PROT_NONE) == 0, "a page that stops its writer");
  }
  const std::jthread aborter{[&] {
    if (rank.index != 0) return;
    for (const std::int64_t end = now_ms() + 20'000; borrower_paused() == 0 && now_ms() < end;) sleep_ms(1);
    if (pause_ms != 0) borrower_resumes_at() = now_ms() + pause_ms;
    tutti_comm_abort(comm);
  }};
  const tutti_status_t status = tutti_all_reduce(comm, checker.send().data(), checker.recv().data(), kLentBytes / 4,
                                                 TUTTI_I32, TUTTI_SUM, &options, nullptr);
  if (rank.index == 0) {
    const bool paused = borrower_paused() != 0;
    borrower_resumes_at() = 1;
    check(comm, status, paused);
  } else {
    sigaction(SIGSEGV, &before, nullptr);
  }
  rank.barrier();
}

}  // namespace

TEST_SUITE_BEGIN("loans");

TEST_CASE("an error says which stopped rank may still use the caller's buffers") {
  run_ranks({.ranks = 2, .gpu = false, .processes = true, .machines = 1}, [](const Rank& rank) {
    abort_under_borrower(rank, 0, [](const Comm& comm, tutti_status_t status, bool paused) {
      expect(paused, "rank 1 to be paused");
      expect_error(status, TUTTI_ERROR_ABORTED, {"rank 1 stopped", "may still read or write"});
      expect_words(comm.failure_text(), {"may still read or write"});
    });
  });
}

TEST_CASE("a failed call waits for a slow rank of its own process to leave its buffers") {
  run_ranks({.ranks = 2, .gpu = false, .processes = false, .machines = 1}, [](const Rank& rank) {
    abort_under_borrower(rank, 900, [](const Comm& comm, tutti_status_t status, bool paused) {
      expect(!paused, "rank 1 to have gone on");
      expect_error(status, TUTTI_ERROR_ABORTED, {"rank 0"});
      expect(comm.failure_text().find("may still") == std::string::npos, "no warning");
    });
  });
}

TEST_SUITE_END();
