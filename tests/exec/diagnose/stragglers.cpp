#include <doctest/doctest.h>
#include <unistd.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "tests/exec/diagnose/workload.hpp"

using namespace tutti::test;

namespace {

enum SharedValue : std::uint8_t { kStepMicroseconds, kAgreed, kRounds, kCulpritProcess };

std::vector<tutti_straggler_t> stragglers_of(const Comm& comm) {
  std::vector<tutti_straggler_t> found(16, {.struct_size = sizeof(tutti_straggler_t)});
  std::int32_t count = 0;
  expect_ok(tutti_comm_stragglers(comm, 30'000, found.data(), 16, &count));
  found.resize(count);
  return found;
}

/// A delay that stands out from what the machine's load does to a step: a millisecond, on an idle one.
double telling_delay_ms(const Rank& rank, Workload& work) {
  constexpr int kSteps = 8;
  expect_ok(work.step());
  rank.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < kSteps; ++step) expect_ok(work.step());
  rank.barrier();
  if (rank.index == 0)
    Rank::shared(kStepMicroseconds) = (std::chrono::steady_clock::now() - start) / std::chrono::microseconds{kSteps};
  rank.barrier();
  return std::max(1.0, 4e-3 * static_cast<double>(Rank::shared(kStepMicroseconds)));
}

/// Enough steps for a verdict. `delay_of` gives this rank's for each.
template <typename DelayOf>
void run_round(const Rank& rank, Workload& work, double delay_ms, const DelayOf& delay_of) {
  for (int step = 0; step < std::max(36, static_cast<int>(160 / delay_ms)); ++step) {
    if (const double delay = delay_of(step); delay != 0) sleep_ms(delay);
    expect_ok(work.step());
  }
  if (rank.world.gpu) sleep_ms(300);  // Its last waits count once their notes have stopped.
  rank.barrier();
}

/// Collective: whether `holds` on all ranks.
bool holds_on_all(const Rank& rank, bool holds) {
  if (holds) ++Rank::shared(kAgreed);
  rank.barrier();
  const bool on_all = Rank::shared(kAgreed) == rank.size;
  rank.barrier();
  Rank::shared(kAgreed) = 0;
  rank.barrier();
  return on_all;
}

}  // namespace

TEST_SUITE_BEGIN("stragglers");

TEST_CASE("every rank names the one that is always late, and none of those that it holds up") {
  int repeated = 0;
  for (const std::uint64_t seed : seeds_of_sweep(scaled(2, 5, 10))) {
    const Scenario scenario{seed};
    INFO(scenario.describe());
    run_ranks(scenario.world, [scenario](const Rank& rank) {
      Workload work{scenario, rank, 60'000};
      if (rank.index == scenario.culprit) Rank::shared(kCulpritProcess) = getpid();
      // The load may have risen since the delay was chosen. That can hide the straggler, but must not frame another.
      double delay_ms = telling_delay_ms(rank, work);
      for (int round = 1;; ++round, delay_ms *= 2) {
        run_round(rank, work, delay_ms, [&](int) { return rank.index == scenario.culprit ? delay_ms : 0; });
        const std::vector<tutti_straggler_t> found = stragglers_of(work.world());
        for (const tutti_straggler_t& each : found) {
          expect(each.rank == scenario.culprit && each.job_rank == each.rank &&
                     each.process_id == Rank::shared(kCulpritProcess),
                 fmt::format("the culprit, not rank {}", each.rank));
          expect(
              each.late_milliseconds > delay_ms / 8 && each.lost_share > 0 && each.lost_share <= 1,
              fmt::format("about {} ms, not {} and a share of {}", delay_ms, each.late_milliseconds, each.lost_share));
        }
        Rank::shared(kRounds) = round;
        if (holds_on_all(rank, !found.empty())) break;
        expect(round < 8, fmt::format("a straggler that is {} ms late", delay_ms));
      }
    });
    repeated += Rank::shared(kRounds) > 1 ? 1 : 0;
    if (long_run())
      fmt::print("{}: step {} us, {} rounds\n", scenario.describe(), Rank::shared(kStepMicroseconds).load(),
                 Rank::shared(kRounds).load());
  }
  MESSAGE(repeated, " runs needed a longer delay");
}

TEST_CASE("nobody is named when ranks are late in turn, all alike, once, or never") {
  int repeated = 0;
  for (const std::uint64_t seed : seeds_of_sweep(scaled(2, 4, 4))) {
    const Scenario scenario{seed};
    INFO(scenario.describe());
    run_ranks(scenario.world, [scenario](const Rank& rank) {
      Workload work{scenario, rank, 60'000};
      const double delay_ms = telling_delay_ms(rank, work);
      // On a busy machine the scheduler may really keep one rank late for a while, but not round after round.
      for (int round = 1;; ++round) {
        run_round(rank, work, delay_ms, [&](int step) {
          const std::array<double, 4> delays{step % rank.size == rank.index ? delay_ms : 0, delay_ms,
                                             step == 30 && rank.index == scenario.culprit ? 50 + delay_ms : 0, 0};
          return delays.at(scenario.seed % delays.size());
        });
        Rank::shared(kRounds) = round;
        if (holds_on_all(rank, stragglers_of(work.world()).empty())) break;
        expect(round < 5, "no straggler");
      }
    });
    repeated += Rank::shared(kRounds) > 1 ? 1 : 0;
    if (long_run())
      fmt::print("{}: step {} us, {} rounds\n", scenario.describe(), Rank::shared(kStepMicroseconds).load(),
                 Rank::shared(kRounds).load());
  }
  MESSAGE(repeated, " runs named a rank at first");
}

TEST_CASE("a rank's report says how long it has waited for whom") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    Buffer buffer{home_memory(rank.world), 64};
    for (int turn = 0; turn < 2; ++turn) {
      rank.barrier();
      if (rank.index == 0) Rank::shared(turn) = now_ms();
      if (rank.index == 0) expect_ok(tutti_recv(comm, buffer.data(), 8, TUTTI_U8, 2, nullptr, nullptr));
      while (rank.index == 2 && (Rank::shared(turn) == 0 || now_ms() < Rank::shared(turn) + (300L * turn))) sleep_ms(1);
      if (rank.index == 2) expect_ok(tutti_send(comm, buffer.data(), 8, TUTTI_U8, 0, nullptr, nullptr));
    }
    const auto elapsed = static_cast<double>(now_ms() - Rank::shared(0) + 1);
    for (int tries = 0; rank.index == 0; ++tries, sleep_ms(10)) {
      char* text = nullptr;
      expect_ok(tutti_describe_comm(comm, &text));
      const nlohmann::json waited = nlohmann::json::parse(text).at("waited_for");
      tutti_text_free(text);
      expect(tries < 1000, "a long wait in " + waited.dump());
      if (waited.empty() || waited[0].at("milliseconds") < 100) continue;
      expect(waited.size() == 1 && waited[0].at("rank") == 2 && waited[0].at("milliseconds") <= elapsed, waited.dump());
      break;
    }
    rank.barrier();
  });
}

TEST_CASE("asking for stragglers checks its arguments, and does without ranks that have left") {
  run_ranks({.ranks = 7, .gpu = false}, [](const Rank& rank) {
    Comm comm{rank};
    tutti_straggler_t unsized{};
    std::int32_t count = -1;
    expect_error(tutti_comm_stragglers(comm, -1, nullptr, 0, &count), TUTTI_ERROR_INVALID_ARGUMENT, {"timeout_ms"});
    expect_error(tutti_comm_stragglers(comm, 0, nullptr, -1, &count), TUTTI_ERROR_INVALID_ARGUMENT, {"capacity"});
    expect_error(tutti_comm_stragglers(comm, 0, nullptr, 1, &count), TUTTI_ERROR_INVALID_ARGUMENT, {"stragglers"});
    expect_error(tutti_comm_stragglers(comm, 0, &unsized, 1, &count), TUTTI_ERROR_INVALID_ARGUMENT, {"struct_size"});
    expect_error(tutti_comm_stragglers(comm, 0, nullptr, 0, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"count"});
    rank.barrier();
    if (rank.index == 1) comm.destroy();  // The control plane's way to ranks 5 and 6 is through it.
    rank.barrier();
    if (rank.index == 0)
      expect(stragglers_of(comm).empty() && tutti_comm_status(comm, nullptr, 0) == TUTTI_OK, "no straggler");
    rank.barrier();
  });
}

TEST_SUITE_END();
