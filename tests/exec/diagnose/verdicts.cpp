// The reasoning about stalls and stragglers, on made-up jobs that no test could run.
#include <doctest/doctest.h>

#include <algorithm>
#include <functional>
#include <random>
#include <tuple>
#include <vector>

#include "exec/diagnose/note_sampler.hpp"
#include "exec/diagnose/stall_search.hpp"
#include "exec/diagnose/stragglers.hpp"

namespace tutti::exec {
namespace {

using namespace std::chrono_literals;

/// In each step all ranks wait for the last to arrive: each for a random peer, or in a `ring` for the one before it.
std::vector<WaitHistory> lockstep(int ranks, int steps, bool ring,
                                  const std::function<Clock::duration(int, int)>& delay_of) {
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp): the test repeats.
  std::vector<std::vector<WaitHistory::Wait>> waits(ranks);
  Clock::time_point now;
  for (int step = 0; step < steps; ++step) {
    std::vector<Clock::duration> delays;
    delays.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) delays.push_back(delay_of(rank, step));
    const Clock::duration last = std::ranges::max(delays);
    for (int rank = 0; rank < ranks; ++rank) {
      const std::uint64_t peer = (rank + ranks - 1 - (ring ? 0 : random() % (ranks - 1))) % ranks;
      if (delays[rank] < last) waits[rank].push_back({peer + 1, now + delays[rank], now + last});
    }
    now += last + 100us;
  }
  std::vector<WaitHistory> histories;
  for (int rank = 0; rank < ranks; ++rank) {
    histories.push_back(WaitHistory::of(rank + 1, waits[rank], now));
    histories.back().align(0, 0);
  }
  return histories;
}

std::vector<std::size_t> named(const std::vector<WaitHistory>& histories) {
  std::vector<std::size_t> ranks;
  for (const Straggler& straggler : find_stragglers(histories)) ranks.push_back(straggler.index);
  std::ranges::sort(ranks);
  return ranks;
}

TEST_CASE("a rank that is a millisecond late is found among 256, in a ring or where all wait for all") {
  for (const bool ring : {true, false}) {
    const auto found = find_stragglers(lockstep(256, 120, ring, [](int rank, int) { return rank == 77 ? 1ms : 0ms; }));
    REQUIRE(found.size() == 1);
    CHECK(found[0].index == 77);
    CHECK(found[0].late_milliseconds == doctest::Approx(1));
    CHECK(found[0].lost_share == doctest::Approx(1 / 1.1));
  }
}

TEST_CASE("all the ranks of a slow machine are named") {
  CHECK(named(lockstep(16, 200, false, [](int rank, int) { return rank / 2 == 3 ? 5ms : 0ms; })) ==
        std::vector<std::size_t>{6, 7});
}

TEST_CASE("a rank that is late once a step is found among many short waits") {
  const auto delay_of = [](int rank, int call) -> Clock::duration {
    if (call % 100 == 0) return rank == 2 ? 200ms : 0ms;
    return call % 4 == rank ? 400us : 0us;
  };
  CHECK(named(lockstep(4, 2000, true, delay_of)) == std::vector<std::size_t>{2});
}

TEST_CASE("chance and one long delay make nobody a straggler") {
  std::mt19937 random{2};  // NOLINT(bugprone-random-generator-seed, cert-msc32-c, cert-msc51-cpp): the test repeats.
  int wrong = 0;
  for (int job = 0; job < 500; ++job) {
    const auto delay_of = [&](int rank, int step) {
      return (rank == 0 && step == 90 ? 10s : 0s) + (random() % 20'000 * 1us);
    };
    wrong += named(lockstep(2 + (job % 3), 100, true,
                            [&](int rank, int step) { return Clock::duration{delay_of(rank, step)}; }))
                     .empty()
                 ? 0
                 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("a clock that is off, or waits that go uncounted, do not make a rank a straggler") {
  std::vector<WaitHistory> histories = lockstep(4, 100, true, [](int rank, int) { return rank == 0 ? 5ms : 0ms; });
  histories[1].align(3'600'000'000'000, 3'600'000'000'000);
  histories[1].align(-1'000'000, 1'000'000);
  histories[2] = {.key = 3, .is_whole = false};
  CHECK(named(histories) == std::vector<std::size_t>{0});
}

TEST_CASE("a search follows a ring of thousands to its end, and tells it briefly") {
  constexpr int kRanks = 2000;
  const auto state_of = [](int rank) {
    const auto name = [](int of) { return RankName{static_cast<std::uint64_t>(of) + 1, of, 100 + of, {}, "node"}; };
    CommState comm{.identity = 1, .rank = rank, .collectives = rank == 0 ? 6U : 7U, .latest = "barrier"};
    // Each also waits for room at the next rank, so that there are cycles everywhere.
    for (const int peer : {rank + 1, rank - 1}) {
      if (rank != 0 && peer < kRanks)
        comm.waits.push_back({.peer = peer, .call = "all_reduce", .sequence = 7, .peer_name = name(peer)});
    }
    return RankState{name(rank), {comm}};
  };
  const RankState own = state_of(kRanks - 2);
  const Clock::time_point now;
  StallSearch search{own, 1, own.communicators[0].waits[0], 0, now};
  while (!search.verdict(now)) {
    const std::vector<StallSearch::Question> questions = search.take_questions();
    REQUIRE(!questions.empty());
    for (const auto& [number, route] : questions) search.hear(number, state_of(route.back().to), {}, now);
  }
  const StallSearch::Verdict verdict = search.verdict(now).value_or(StallSearch::Verdict{});
  CHECK(verdict.culprit.value_or(RankName{}).describe() == "job rank 0, process 100 on node");
  CHECK(verdict.story.size() < 600);
}

TEST_CASE("notes of a graph's replays count as a wait each, and those of one long wait as one") {
  WaitTimes times{4};
  NoteSampler sampler{times, 4};
  Clock::time_point now = Clock::now();
  std::uint64_t serial = 0;
  const auto note = [&](std::uint64_t call, std::uint64_t peer, Clock::duration idle) {
    sampler.look(
        0,
        {.serial = ++serial, .call = call, .peer = peer, .idle_nanoseconds = static_cast<std::uint64_t>(idle.count())},
        now);
  };
  for (int replay = 0; replay < 10; ++replay) now += 3ms, note(1, 2, 2ms);
  for (int step = 1; step <= 10; ++step) now += 10ms, note(2, step % 2 == 0 ? 3 : 1, step * 10ms);
  note(3, 4, 1ms);  // No such rank.
  REQUIRE(times.open_waits().size() == 1);
  CHECK(times.open_waits()[0].awaited().size() == 2);
  sampler.expire(now + 1s);
  CHECK(times.open_waits().empty());
  const std::vector<PeerWaits> totals = times.totals();
  REQUIRE(totals.size() == 2);
  CHECK(std::tuple{totals[0].peer, totals[0].waits, totals[0].nanoseconds} == std::tuple{2, 10U, 20'000'000U});
  CHECK(std::tuple{totals[1].peer, totals[1].waits, totals[1].nanoseconds} == std::tuple{3, 1U, 100'000'000U});
}

}  // namespace
}  // namespace tutti::exec
