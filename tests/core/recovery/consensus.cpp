// The consensus alone, in simulated time.
#include <doctest/doctest.h>

#include <initializer_list>
#include <string>
#include <utility>

#include "tests/core/recovery/simulation.hpp"

using namespace tutti::test;
using tutti::core::RankSet;

namespace {

constexpr int kSilence = Simulation::kSilence;

RankSet set_of(std::initializer_list<int> ranks) {
  RankSet set;
  for (const int rank : ranks) set.insert(rank);
  return set;
}

RankSet some_of(int ranks, int count, Random& random) {
  RankSet set;
  while (set.count() < count) set.insert(random.below(ranks));
  return set;
}

void enter_all(Simulation& world, int ranks, int spread, Random& random) {
  for (int rank = 0; rank < ranks; ++rank) world.at(random.below(spread), [&world, rank] { world.enter(rank); });
}

void check_decision(const Simulation& world, const RankSet& knowers, const RankSet& members) {
  const auto decisions = world.decisions();
  REQUIRE(decisions.size() == 1);
  CHECK(decisions[0].members.ranks() == members.ranks());
  for (const int rank : knowers.ranks()) {
    CAPTURE(rank);
    CHECK(world.of(rank).decision().has_value());
  }
}

/// Everything at once, with no promise that a majority is left. Gives the number of different decisions.
std::size_t run_storm(std::uint64_t seed, bool renounces) {
  Random random{seed};
  const int ranks = 2 + random.below(8);
  Simulation world{{.ranks = ranks,
                    .fan_out = 2 + random.below(3),
                    .loss_percent = random.below(30),
                    .longest_delay = random.one_in(4) ? 700 : 20,
                    .child_failure_percent = random.below(2) * 10,
                    .lateness = 2 * kSilence,
                    .retries = true,
                    .renounces = renounces,
                    .departs = random.one_in(2)},
                   seed};
  enter_all(world, ranks, random.one_in(4) ? 3 * kSilence : 50, random);
  for (int fault = random.below(7); fault > 0; --fault) {
    const int time = random.one_in(2) ? random.below(150) : random.below(3 * kSilence);
    const int rank = random.below(ranks);
    const RankSet side = some_of(ranks, random.below(ranks), random);
    world.at(time, [&world, &random, rank, side] {
      const int kind = random.below(4);
      if (kind == 0) world.kill(rank);
      if (kind == 1) world.stop(rank, random.below(3 * kSilence));
      if (kind > 1) world.partition(side, random.one_in(3));
    });
  }
  // The worst moment: few know the decision, and the ranks that have voted for it die or are cut off.
  world.on_decision([&](int first) {
    world.partition(random.one_in(2) ? set_of({first}) : some_of(ranks, random.below(ranks), random));
    for (const int member : world.decisions()[0].members.ranks()) {
      if (member != first && random.one_in(2)) world.at(world.now(), [&world, member] { world.kill(member); });
    }
  });
  world.run(6 * kSilence);
  const auto decisions = world.decisions();
  for (const auto& decision : decisions) CHECK(world.was_made_by_all(decision));
  return decisions.size();
}

}  // namespace

TEST_SUITE_BEGIN("consensus");

TEST_CASE("half of the ranks are a majority only with the lowest") {
  using tutti::core::is_majority;
  CHECK(is_majority(set_of({1, 70}), set_of({1, 2, 3, 70})));
  CHECK_FALSE(is_majority(set_of({2, 3}), set_of({1, 2, 3, 70})));
  CHECK(is_majority(set_of({2, 3}), set_of({1, 2, 3})));
  CHECK_FALSE(is_majority(set_of({0, 4, 1}), set_of({1, 2, 3})));
}

TEST_CASE("no mix of faults leads to two decisions or to a child that a member lacks") {
  const int seeds = scaled(30, 100, 20'000);
  int decided = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    const std::size_t decisions = run_storm(seed, true);
    REQUIRE(decisions <= 1);
    decided += static_cast<int>(decisions);
  }
  CHECK(decided > seeds / 2);
}

TEST_CASE("those faults do lead to two decisions if ranks do not renounce each other") {
  int seed = 0;
  while (seed < 1000 && run_storm(seed, false) <= 1) ++seed;
  CHECK(seed < 1000);
}

TEST_CASE("survivors of any deaths decide without waiting for a silent rank") {
  for (int seed = 0; seed < scaled(20, 100, 5000); ++seed) {
    CAPTURE(seed);
    Random random{static_cast<std::uint64_t>(seed)};
    const int ranks = 1 + random.below(20);
    Simulation world{{.ranks = ranks, .fan_out = 2 + random.below(7)}, random.bits()};
    const RankSet victims = some_of(ranks, random.below(ranks), random);
    RankSet early;
    for (const int rank : victims.ranks()) {
      const int time = random.one_in(2) ? 0 : random.below(100);
      if (time == 0) early.insert(rank);
      world.at(time, [&world, rank] { world.kill(rank); });
    }
    enter_all(world, ranks, 20, random);
    world.run(kSilence - 1);
    const RankSet survivors = RankSet::all(ranks) - victims;
    REQUIRE(world.decisions().size() == 1);
    const RankSet members = world.decisions()[0].members;
    check_decision(world, survivors, members | survivors);
    CHECK((members & early).empty());
  }
}

TEST_CASE("only the majority side of a partition goes on although messages are lost") {
  for (int seed = 0; seed < scaled(5, 25, 2000); ++seed) {
    CAPTURE(seed);
    Random random{static_cast<std::uint64_t>(seed)};
    const int ranks = 2 + random.below(11);
    Simulation world{{.ranks = ranks, .fan_out = 3 + random.below(6), .loss_percent = 3, .longest_delay = 10},
                     random.bits()};
    const RankSet side = some_of(ranks, 1 + random.below(ranks - 1), random);
    const bool side_wins = 2 * side.count() > ranks || (2 * side.count() == ranks && side.contains(0));
    const RankSet winners = side_wins ? side : RankSet::all(ranks) - side;
    world.partition(side, random.one_in(3));
    enter_all(world, ranks, 20, random);
    world.run(10 * kSilence);
    check_decision(world, winners, winners);
    for (const int rank : (RankSet::all(ranks) - winners).ranks()) CHECK(world.of(rank).error().has_value());
  }
}

TEST_CASE("a rank that runs is awaited for longer than one that is stopped and both learn that they are out") {
  for (const auto& [arrival, is_member] : {std::pair{3 * kSilence, true}, std::pair{6 * kSilence, false}}) {
    Simulation world{{.ranks = 5, .lateness = 5 * kSilence}, 1};
    world.stop(0, 8 * kSilence);
    for (int rank = 0; rank < 5; ++rank) world.at(rank == 3 ? arrival : 0, [&world, rank] { world.enter(rank); });
    world.run(10 * kSilence);
    check_decision(world, RankSet::all(5), is_member ? set_of({1, 2, 3, 4}) : set_of({1, 2, 4}));
  }
}

TEST_CASE("a rank that dies at any moment of a ballot delays no decision") {
  for (int time = 0; time < 60; ++time) {
    CAPTURE(time);
    Random random{1};
    Simulation world{{.ranks = 6, .fan_out = 2, .longest_delay = 4}, 1};
    enter_all(world, 6, 1, random);
    world.at(time + 20, [&world] { world.kill(2); });
    world.run(kSilence - 1);
    for (const int rank : {0, 1, 3, 4, 5}) CHECK(world.of(rank).decision().has_value());
  }
}

TEST_CASE("ranks do not wait for late ones that could give them no majority") {
  Simulation world{{.ranks = 5}, 1};
  world.partition(set_of({0, 1}));
  world.at(0, [&world] { world.enter(0); });
  world.run(2 * kSilence);
  CHECK(world.of(0).error().has_value());
}

TEST_CASE("a child that can never be made ends every call with the cause") {
  Random random{1};
  Simulation world{{.ranks = 12, .child_failure_percent = 100}, 1};
  enter_all(world, 12, 20, random);
  world.run(kSilence);
  CHECK(world.decisions().empty());
  for (int rank = 0; rank < 12; ++rank)
    CHECK(std::string{world.of(rank).error().value_or(tutti::Error{TUTTI_OK, ""}).what()} == "no child");
}

TEST_CASE("a large job decides with few connections for each rank although the top of its tree is stopped") {
  const int ranks = scaled(64, 200, 4096);
  Random random{1};
  Simulation world{{.ranks = ranks}, 1};
  const RankSet stopped = RankSet::all(ranks / 4);
  for (const int rank : stopped.ranks()) world.stop(rank, 100 * kSilence);
  enter_all(world, ranks, 20, random);
  world.run(3 * kSilence);
  check_decision(world, RankSet::all(ranks) - stopped, RankSet::all(ranks) - stopped);
  MESSAGE(ranks << " ranks: " << world.messages() / ranks << " messages a rank, and at most "
                << world.most_connections() << " peers");
  CHECK(world.most_connections() <= 128);
  CHECK(world.messages() <= 100LL * ranks);
}

TEST_SUITE_END();
