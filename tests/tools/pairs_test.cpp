#include "doctor/pairs.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <set>

using tutti::tools::doctor::kIdle;
using tutti::tools::doctor::Partners;
using tutti::tools::doctor::plan_rounds;

namespace {

/// Also checks that partners agree, and that no pair comes twice.
std::set<std::pair<int, int>> pairs_in(const std::vector<Partners>& rounds) {
  std::set<std::pair<int, int>> pairs;
  bool sound = true;
  for (const Partners& partners : rounds) {
    for (int rank = 0; rank < std::ssize(partners); ++rank) {
      const int peer = partners[rank];
      if (peer == kIdle) continue;
      sound = sound && peer != rank && partners.at(peer) == rank && (peer < rank || pairs.emplace(rank, peer).second);
    }
  }
  CHECK(sound);
  return pairs;
}

}  // namespace

TEST_CASE("in a small job every pair of ranks meets once, however the ranks lie on machines") {
  for (int ranks = 1; ranks <= 12; ++ranks) {
    for (int machines = 1; machines <= ranks; ++machines) {
      CAPTURE(ranks);
      CAPTURE(machines);
      std::vector<int> machine_of(ranks);
      for (int rank = 0; rank < ranks; ++rank) machine_of[rank] = rank % machines;
      CHECK(std::ssize(pairs_in(plan_rounds(machine_of, 32))) == ranks * (ranks - 1) / 2);
    }
  }
}

TEST_CASE("a few rounds try all links within the machines of a large job, and every rank's network") {
  constexpr int kRanks = 16384;
  std::vector<int> machine_of(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) machine_of[rank] = rank / 8;
  const std::vector<Partners> rounds = plan_rounds(machine_of, 8);
  CHECK(rounds.size() == 7 + 8);
  std::vector<int> within(kRanks);
  std::vector<int> on_rail(kRanks);
  std::vector<int> across_rails(kRanks);
  for (const auto& [low, high] : pairs_in(rounds)) {
    std::vector<int>& counts = low / 8 == high / 8 ? within : low % 8 == high % 8 ? on_rail : across_rails;
    ++counts[low];
    ++counts[high];
  }
  CHECK(std::ranges::count(within, 7) == kRanks);
  CHECK(std::ranges::count(on_rail, 1) == kRanks);
  CHECK(std::ranges::count(across_rails, 7) == kRanks);
}
