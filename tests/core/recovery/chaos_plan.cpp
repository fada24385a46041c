#include <fmt/core.h>

#include <bit>
#include <span>
#include <string_view>

#include "tests/core/recovery/chaos.hpp"

namespace tutti::test::chaos {
namespace {

int pick(Workers among, Random& random) {
  for (int skipped = random.below(std::popcount(among)); skipped > 0; --skipped) among &= among - 1;
  return std::countr_zero(among);
}

Workers pick_some(Workers among, int count, Random& random) {
  Workers picked = 0;
  while (std::popcount(picked) < count) picked |= only(pick(among & ~picked, random));
  return picked;
}

Workers some_machines(Workers founders, Random& random) {
  while (true) {
    const Workers machines = random.below(only(kNamespaces));
    Workers cut = 0;
    for (int worker = 0; worker < kWorkers; ++worker)
      cut |= (machines & only(machine_of(worker))) != 0 ? only(worker) : 0;
    if ((founders & cut) != 0 && (founders & ~cut) != 0) return cut;
  }
}

}  // namespace

Plan Plan::of(std::uint64_t seed, int round, bool with_partitions) {
  Random random{(seed << 32U) + static_cast<std::uint64_t>(round)};
  Plan plan{.round = round, .timeout_ms = 30'000, .silence_ms = 10'000};
  plan.founders = pick_some(only(kWorkers) - 1, 8 + random.below(kWorkers - 7), random);
  Workers unharmed = plan.founders;
  const auto add = [&](Kind kind, Moment moment) {
    // The lowest rank leads recoveries and holds rendezvous, so it is hit most.
    const int victim = random.one_in(3) ? std::countr_zero(unharmed) : pick(unharmed, random);
    const Workers cut_off = kind == Kind::kPartition ? some_machines(plan.founders, random) : only(victim);
    if (kind != Kind::kPartition) unharmed &= ~only(victim);
    const double delay_ms = static_cast<double>(random.size(moment == Moment::kCalls ? 5000 : 300'000)) / 1000;
    plan.faults.at(plan.fault_count++) = {kind, moment, victim, delay_ms, cut_off};
  };
  const auto add_kills = [&](int count, Moment moment) {
    for (; count > 0; --count) add(Kind::kKill, moment);
  };

  // Rounds take their kinds in turn, so that a short run has them all.
  constexpr std::string_view kTurns = "rgpskrkgrk";
  const char turn = kTurns[static_cast<std::size_t>(round) % kTurns.size()];
  if (turn == 'k') {
    add_kills(1 + random.below(3), Moment::kCalls);
  } else if (turn == 'g') {
    plan.newcomers = pick_some(plan.founders, 1 + random.below(3), random);
    plan.founders &= ~plan.newcomers;
    plan.has_lobby = round % std::ssize(kTurns) < std::ssize(kTurns) / 2;
    if (!plan.has_lobby)
      plan.timeout_ms = 5000;  // Only that tells a newcomer that has died on its way from a late one.
    add_kills(1, Moment::kGrowth);
    unharmed &= plan.founders;
    if (random.one_in(3)) add_kills(1, Moment::kRecovery);
  } else if (turn == 'r') {
    add_kills(1, Moment::kCalls);
    add_kills(1 + random.below(2), Moment::kRecovery);
  } else {
    const Kind outage = turn == 'p' && with_partitions ? Kind::kPartition : Kind::kStop;
    const bool follows_kill = random.one_in(3);
    if (follows_kill) add_kills(1, Moment::kCalls);
    add(outage, follows_kill ? Moment::kRecovery : Moment::kCalls);
    if (!follows_kill && random.one_in(3)) add(random.one_in(2) ? Kind::kKill : Kind::kStop, Moment::kRecovery);
    plan.silence_ms = 500;
    plan.has_alarm = round < 10 || !random.one_in(10);
    if (!plan.has_alarm) plan.timeout_ms = 2000;
    if (random.one_in(4)) plan.outage_ms = random.below(2 * plan.silence_ms);
    plan.retries = random.one_in(2);
  }
  return plan;
}

Workers Plan::hit_by(Fault::Kind kind) const {
  Workers hit = 0;
  for (const Fault& fault : std::span{faults}.first(fault_count)) hit |= fault.kind == kind ? fault.cut_off : 0;
  return hit;
}

std::string Plan::describe() const {
  constexpr std::array kKinds{"kill", "stop", "partition"};
  constexpr std::array kMoments{"calls", "recovery", "growth"};
  std::string text =
      fmt::format("round {}: founders {:04x}, newcomers {:04x}, lobby {}, outage {} ms, alarm {}, retries {}", round,
                  founders, newcomers, has_lobby, outage_ms, has_alarm, retries);
  for (const Fault& fault : std::span{faults}.first(fault_count)) {
    text += fmt::format("; {} {:04x} after {} ms of {}", kKinds.at(static_cast<std::size_t>(fault.kind)), fault.cut_off,
                        fault.delay_ms, kMoments.at(static_cast<std::size_t>(fault.moment)));
  }
  return text;
}

}  // namespace tutti::test::chaos
