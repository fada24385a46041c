#include <cstdint>

#include "tests/support/scripted_module.hpp"

namespace tutti::test {
namespace {

using RunScript = std::function<void(const algos::PlanWriter& plan, int rank, int ranks)>;

/// On four ranks.
Outcome verdict_on_runs(const char* collective, RunScript script,
                        tutti_shape_t shape = {.scratch_slots = 4, .longest_run = 4}) {
  ScriptedModule module{"planted", collective};
  module.estimate.shape = shape;
  module.write_plan = std::move(script);
  return ScriptedMachine{{.rank_count = 4}, {&module}}.verify(float_call(collective, 1024, TUTTI_FACT_ZERO_COPY));
}

/// The last round of an all-gather, and what a test may spoil in it.
struct LastRound {
  int sent_stride = 2;
  int received_stride = 2;
  int received_run = 2;
  bool own_channel = false;
  bool receives_first = false;
};

Outcome all_gather_with(const LastRound& last) {
  return verdict_on_runs("all_gather", [=](const algos::PlanWriter& plan, int rank, int /*ranks*/) {
    const algos::Route route;
    const int opposite = (rank + 2) % 4;
    const int next = (rank + 1) % 4;
    plan.add_lone_step({}, {algos::input()}, {algos::output(rank), route.to(opposite)});
    plan.add_step({}, {route.from(opposite)}, {algos::output(opposite)});
    const auto receive = [&] {
      plan.add_step({.run = last.received_run}, {route.from(next)}, {algos::output(next, last.received_stride)});
    };
    if (last.own_channel) plan.add_channel();
    if (last.receives_first) receive();
    plan.add_step({.run = 2}, {algos::output(rank, last.sent_stride)}, {route.to((rank + 3) % 4)});
    if (!last.receives_first) receive();
  });
}

TEST_CASE("the verifier follows each block of a run") {
  CHECK(all_gather_with({}).text == "");
  CHECK(all_gather_with({.sent_stride = -2}).text == "");
  expect_error(all_gather_with({.sent_stride = 4}), TUTTI_ERROR_MODULE, {"wrong result", "not that of rank"});
  expect_error(all_gather_with({.received_run = 3}), TUTTI_ERROR_MODULE, {"place 0 of the run", "place 2 uses too"});
  expect_error(all_gather_with({.received_run = 1}), TUTTI_ERROR_MODULE, {"sends a run of 2 blocks", "one of 1"});
  expect_error(all_gather_with({.received_stride = 1}), TUTTI_ERROR_MODULE, {"wrong result"});
  expect_error(all_gather_with({.own_channel = true}), TUTTI_ERROR_MODULE, {"a race"});
  expect_error(all_gather_with({.receives_first = true}), TUTTI_ERROR_MODULE, {"a deadlock"});
}

TEST_CASE("the verifier holds a weight against every block of a run") {
  const auto with_weight = [](int weight) {
    return verdict_on_runs("reduce_scatter", [=](const algos::PlanWriter& plan, int rank, int /*ranks*/) {
      const algos::Route route;
      const int opposite = (rank + 2) % 4;
      plan.add_lone_step({.run = 2}, {algos::input((rank + 1) % 4, 2)}, {route.to((rank + 1) % 4)});
      plan.add_step({.run = 2}, {algos::input(rank, 2), route.from((rank + 3) % 4, weight)}, {algos::scratch_tile(0)});
      plan.add_step({}, {algos::scratch_tile(1)}, {route.to(opposite)});
      plan.add_step({}, {algos::scratch_tile(0, 0, 2), route.from(opposite, 2)}, {algos::output()});
    });
  };
  CHECK(with_weight(1).text == "");
  expect_error(with_weight(2), TUTTI_ERROR_MODULE, {"a wrong weight"});
}

TEST_CASE("a run that leaves its buffer or overlaps itself is refused") {
  const auto refused = [](const char* phrase, algos::Piece piece, tutti_operand_t from, tutti_operand_t to) {
    const auto script = [&](const algos::PlanWriter& plan, int /*rank*/, int /*ranks*/) {
      plan.add_lone_step({.run = 3}, {algos::input()}, {algos::scratch_tile(0)});
      plan.add_step(piece, {from}, {to});
    };
    expect_error(verdict_on_runs("reduce_scatter", script), TUTTI_ERROR_MODULE, {"channel 0, step 1", phrase});
  };
  refused("`longest_run` is 4", {.run = 5}, algos::input(), algos::scratch_tile(0));
  refused("exceeds the output", {.run = 2}, algos::input(), algos::output());
  refused("tile 4 is out of range", {.run = 3, .width = 2}, algos::input(), algos::scratch_tile(1, 3));
  refused("tile -1 is out of range", {.run = 2}, algos::input(), algos::scratch_tile(0, -1));
  refused("tile 3 is read before it is written", {.run = 2}, algos::scratch_tile(2), algos::scratch_tile(0));
  refused("place 0 of the run writes scratch tile 1", {.run = 2}, algos::scratch_tile(0), algos::scratch_tile(1));
}

TEST_CASE("a variant whose runs cannot be moved is declined, with the reason") {
  const auto declined = [](const char* phrase, const char* collective, tutti_shape_t shape) {
    expect_error(verdict_on_runs(
                     collective, [](const algos::PlanWriter&, int, int) {}, shape),
                 TUTTI_ERROR_UNSUPPORTED, {phrase});
  };
  declined("bulk wire alone", "all_gather", {.wires = 1U << TUTTI_WIRE_PULL, .longest_run = 2});
  declined("blocks differ in length", "all_gather_v", {.longest_run = 2});
  declined("does not fit", "all_gather", {.longest_run = 1U << 20U});
  declined("does not fit", "all_gather", {.longest_run = UINT64_MAX});
  declined("scratch", "all_gather", {.scratch_slots = (2 * TUTTI_MAX_SCRATCH_SLOTS) + 1, .longest_run = 2});
}

}  // namespace
}  // namespace tutti::test
