#include "doctor/pairs.hpp"

#include <algorithm>
#include <map>

namespace tutti::tools::doctor {
namespace {

using Machines = std::vector<std::vector<int>>;  // Each one's ranks.

int tournament_rounds(int players) { return players < 2 ? 0 : players - 1 + (players % 2); }

/// The circle method for a round-robin tournament.
int opponent(int player, int players, int round) {
  const int circle = tournament_rounds(players);
  if (round >= circle) return kIdle;
  if (player == circle) return round;
  if (player == round) return circle < players ? circle : kIdle;
  return ((2 * round) - player + circle) % circle;
}

Partners round_within(const Machines& machines, std::size_t rank_count, int round) {
  Partners partners(rank_count, kIdle);
  for (const std::vector<int>& ranks : machines) {
    const auto count = static_cast<int>(ranks.size());
    for (int index = 0; index < count; ++index) {
      if (const int other = opponent(index, count, round); other != kIdle) partners[ranks[index]] = ranks[other];
    }
  }
  return partners;
}

/// Machines meet in a tournament, once for each shift between their ranks. The shift changes with every round, so that
/// even a few rounds try links along the rails and across them.
Partners round_between(const Machines& machines, std::size_t rank_count, int widest, int round) {
  Partners partners(rank_count, kIdle);
  const auto count = static_cast<int>(machines.size());
  const int meeting = round % tournament_rounds(count);
  const int shift = meeting + (round / tournament_rounds(count));
  for (int machine = 0; machine < count; ++machine) {
    const int other = opponent(machine, count, meeting);
    for (std::size_t index = 0; other > machine && index < machines[machine].size(); ++index) {
      const std::size_t facing = (index + shift) % widest;
      if (facing >= machines[other].size()) continue;
      partners[machines[machine][index]] = machines[other][facing];
      partners[machines[other][facing]] = machines[machine][index];
    }
  }
  return partners;
}

}  // namespace

std::vector<Partners> plan_rounds(std::span<const int> machine_of, int limit) {
  std::map<int, std::vector<int>> by_machine;
  for (int rank = 0; rank < std::ssize(machine_of); ++rank) by_machine[machine_of[rank]].push_back(rank);
  Machines machines;
  int widest = 0;
  for (const auto& [machine, ranks] : by_machine) {
    machines.push_back(ranks);
    widest = std::max(widest, static_cast<int>(ranks.size()));
  }
  const int between = tournament_rounds(static_cast<int>(machines.size())) * widest;
  std::vector<Partners> rounds;
  for (int round = 0; round < limit; ++round) {
    if (round < between) rounds.push_back(round_between(machines, machine_of.size(), widest, round));
    if (round < tournament_rounds(widest)) rounds.push_back(round_within(machines, machine_of.size(), round));
  }
  return rounds;
}

}  // namespace tutti::tools::doctor
