#include <doctest/doctest.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "tests/support/failure_checks.hpp"

using namespace tutti::test;

namespace {

constexpr int kDuringTransfers = kCollectiveCount;  // Lower moments are the collectives.
constexpr int kDuringCreation = kCollectiveCount + 1;
constexpr int kDuringDestroy = kCollectiveCount + 2;
constexpr int kMomentCount = kCollectiveCount + 3;
constexpr std::size_t kKillBlockBytes = 300'000;

std::atomic<std::int64_t>& death_ms() { return Rank::shared(0); }
std::atomic<std::int64_t>& creations_failed() { return Rank::shared(1); }

std::jthread die_after(double milliseconds) {
  return std::jthread{[milliseconds] {
    sleep_ms(milliseconds);
    death_ms() = now_ms();
    kill(getpid(), SIGKILL);
  }};
}

void expect_prompt_return(Where where = Where::current()) {
  const std::int64_t elapsed = death_ms() == 0 ? 0 : now_ms() - death_ms();
  expect(elapsed <= kPromptMs, "a prompt return, not one after " + std::to_string(elapsed) + " ms", where);
}

/// Checks the data of a call that reports success.
tutti_status_t call_once(const Rank& rank, const Comm& comm, Checker& checker, int moment, std::uint64_t seed) {
  Random random{seed};
  if (moment == kDuringTransfers) {
    Transfers ring;
    for (int from = 0; from < rank.size; ++from)
      ring.push_back({from, (from + 1) % rank.size, random.size(kKillBlockBytes)});
    const Exchange exchange{ring, rank.index, seed, checker.send(), checker.recv()};
    if (const tutti_status_t status = tutti_comm_flush(comm); status != TUTTI_OK) return status;
    const tutti_options_t options = group_options();
    if (const tutti_status_t status = exchange.try_post(comm, options); status != TUTTI_OK) {
      tutti_group_discard(options.group);
      return status;
    }
    const tutti_status_t status = tutti_group_submit(options.group, nullptr);
    if (status == TUTTI_OK) exchange.verify();
    return status;
  }
  Call call{.collective = static_cast<Collective>(moment % kCollectiveCount),
            .count = random.size(kKillBlockBytes / 4),
            .seed = seed};
  if (has_root(call.collective)) call.root = random.below(rank.size);
  const std::vector<std::string> variants = checker.variants(call);
  call.algorithm = variants[random.below(variants.size())];
  const Trial trial = checker.prepare(call);
  const tutti_status_t status = checker.run(trial, static_cast<Mode>(random.below(3)));
  if (status == TUTTI_OK) {
    trial.verify();
  } else {
    trial.verify_bounds();
  }
  return status;
}

void shrink_and_check(const Rank& rank, const Comm& comm) {
  set_activity("shrink");
  const std::int32_t victim = rank.world.mortal;
  std::array<std::int32_t, 4> lost{};
  std::int32_t lost_count = 0;
  expect_ok(tutti_comm_lost_ranks(comm, lost.data(), lost.size(), &lost_count));
  expect(lost_count == 1 && lost[0] == victim, "the victim as the only lost rank");
  tutti_comm_t* handle = nullptr;
  const tutti_comm_config_t patient{.struct_size = sizeof patient, .timeout_ms = 20'000};
  expect_ok(tutti_comm_shrink(comm, &victim, 1, &patient, &handle));
  const Comm survivors{handle};
  expect(survivors.info().size == rank.size - 1, "one rank fewer");
  expect(survivors.info().rank == rank.index - (rank.index > victim ? 1 : 0), "the old order");
  Checker{rank, survivors, 40'000}.check({.count = 10'000});
}

void run_kill_trial(const Rank& rank, int moment, std::uint64_t seed) {
  const bool victim = rank.index == rank.world.mortal;
  const double chance = static_cast<double>(Random{seed}.size(1000)) / 1000;
  const tutti_id_t id = Comm::share_id(rank);
  std::jthread killer;

  set_activity("creation");
  // A rank that dies before it has reached anyone looks like a late one, so only the timeout can tell.
  const CommOptions options{.timeout_ms = moment == kDuringCreation ? 1500 : 0};
  if (victim && moment == kDuringCreation) killer = die_after(20 * chance);
  tutti_comm_t* handle = nullptr;
  tutti_status_t status = Comm::create(id, rank, options, &handle);
  Comm comm{handle};
  if (status != TUTTI_OK) {
    if (victim) return;
    expect(moment == kDuringCreation && (status == TUTTI_ERROR_PEER_LOST || status == TUTTI_ERROR_TIMEOUT),
           tutti_last_error());
    if (rank.world.mortal != 0) expect_words(tutti_last_error(), {std::to_string(rank.world.mortal)});
    expect_prompt_return();
    ++creations_failed();
    return rank.barrier();
  }

  if (moment != kDuringCreation) rank.barrier();
  std::optional<Checker> checker;
  if (moment == kDuringDestroy) {
    checker.emplace(rank, comm, 4096).check({.count = 1000});
    checker.reset();
    rank.barrier();
    set_activity("destroy");
    if (victim) killer = die_after(3 * chance);
    comm.destroy();
    return expect_prompt_return();
  }

  checker.emplace(rank, comm, kKillBlockBytes * rank.size);
  if (victim && moment != kDuringCreation) killer = die_after(40 * chance);
  for (std::uint64_t round = 0; status == TUTTI_OK; ++round)
    status = call_once(rank, comm, *checker, moment, 1000 * seed + round);
  expect_error(status, TUTTI_ERROR_PEER_LOST, {rank_name(rank.world.mortal)});
  expect_prompt_return();
  rank.barrier();
  if (creations_failed() == 0) shrink_and_check(rank, comm);
}

}  // namespace

TEST_CASE("survivors of a killed rank return promptly with its name and right data and can shrink" *
          doctest::test_suite("kills")) {
  const int trials = gpu_by_default() ? scaled(6, 20, 20) : long_run() ? 500 : scaled(8, kMomentCount, kMomentCount);
  for (int seed = 0; seed < trials; ++seed) {
    CAPTURE(seed);
    Random random{585U + seed};
    World world{.ranks = gpu_by_default() ? 3 : 3 + random.below(2), .processes = true};
    world.mortal = random.below(world.ranks);
    if (!gpu_by_default() && random.one_in(3)) world.machines = 2;
    const int moment = (kDuringCreation + 7 * seed) % kMomentCount;
    run_ranks(world, [moment, seed](const Rank& rank) { run_kill_trial(rank, moment, seed); });
  }
}
