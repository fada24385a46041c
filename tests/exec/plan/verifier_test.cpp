#include <utility>

#include "tests/support/scripted_module.hpp"

namespace tutti::test {
namespace {

using algos::input;
using algos::Operands;
using algos::output;
using algos::PlanWriter;
using algos::Route;

constexpr Route kMain{};
constexpr Route kSide{.tag = 1};
constexpr Route kPulled{.wire = TUTTI_WIRE_PULL};
constexpr Route kPushed{.wire = TUTTI_WIRE_PUSH};
constexpr tutti_shape_t kAnyWire{.wires = 15};

constexpr tutti_operand_t scratch(int tile) { return {.kind = TUTTI_OPERAND_SCRATCH, .index = tile}; }

using Script = std::function<void(const PlanWriter& plan, int rank, int ranks)>;

Outcome verdict(Script script, int ranks = 2, const char* collective = "all_reduce", tutti_shape_t shape = {},
                uint32_t variant_flags = 0) {
  ScriptedModule module{"planted", collective};
  module.variant.flags = variant_flags;
  module.estimate.shape = shape;
  module.write_plan = std::move(script);
  return ScriptedMachine{{.rank_count = ranks}, {&module}}.verify(float_call(collective, 1024, TUTTI_FACT_ZERO_COPY));
}

void expect_fault(const Outcome& outcome, const std::vector<std::string>& phrases) {
  expect_error(outcome, TUTTI_ERROR_MODULE, phrases);
}

Operands everyone(int rank, int ranks, Route route = kMain) {
  Operands sources;
  for (int peer = 0; peer < ranks; ++peer) sources.push_back(peer == rank ? input() : route.from(peer));
  return sources;
}

Operands others(int rank, int ranks, Route route = kMain) {
  Operands links = everyone(rank, ranks, route);
  links.erase(links.begin() + rank);
  return links;
}

/// A right all-reduce, which most tests spoil in one place.
void one_shot(const PlanWriter& plan, int rank, int ranks) {
  plan.add_lone_step({}, {input()}, others(rank, ranks));
  plan.add_step({}, everyone(rank, ranks), {output()});
}

/// Reduces along the ranks in one channel, and sends the result back in another.
Script chain(int wrong_weight_at = -1) {
  return [=](const PlanWriter& plan, int rank, int ranks) {
    Operands sources{input()};
    if (rank > 0) sources.push_back(kMain.from(rank - 1, rank == wrong_weight_at ? 1 : rank));
    const bool last = rank == ranks - 1;
    plan.add_lone_step({}, sources, {last ? kSide.to(rank) : kMain.to(rank + 1)});
    Operands destinations{output()};
    if (rank > 0) destinations.push_back(kSide.to(rank - 1));
    plan.add_lone_step({}, {kSide.from(last ? rank : rank + 1)}, destinations);
  };
}

TEST_CASE("the verifier passes right plans") {
  CHECK(verdict(one_shot, 5, "all_reduce", {}, TUTTI_VARIANT_REPRODUCIBLE).text == "");
  CHECK(verdict(chain(), 200).text == "");  // In place, its channels are ordered only by long chains of messages.
}

TEST_CASE("the verifier rejects a wrong result") {
  const auto with_sources = [](const Operands& of_rank_1) {
    return verdict(
        [&](const PlanWriter& plan, int rank, int ranks) {
          plan.add_lone_step({}, {input()}, others(rank, ranks));
          plan.add_step({}, {kMain.from(1 - rank)}, {scratch(0)});
          plan.add_step({}, rank == 0 ? Operands{input(), scratch(0)} : of_rank_1, {output()});
        },
        2, "all_reduce", {.scratch_slots = 1});
  };
  CHECK(with_sources({scratch(0), input()}).text == "");
  expect_fault(with_sources({input()}), {"wrong result", "rank 1, channel 0, step 2", "lacks the input of rank 0"});
  expect_fault(with_sources({input(), input()}), {"lacks the input of rank 0", "rank 1 2 times"});
  expect_fault(with_sources({scratch(0), input(), input()}), {"twice"});
  expect_fault(with_sources({scratch(0), output()}), {"before anything writes it"});
  expect_fault(with_sources({input(), scratch(0)}), {"different bits", "rank 1, channel 0, step 2"});
  expect_fault(verdict(one_shot, 2, "all_reduce", {.parts = 2}), {"no step writes part 1 of output block 0 of rank 0"});
}

TEST_CASE("the verifier rejects misplaced blocks") {
  const auto exchange = [](int send_shift, int receive_shift) {
    return [=](const PlanWriter& plan, int rank, int ranks) {
      for (int peer = 0; peer < ranks; ++peer) {
        plan.add_lone_step({}, {input((peer + send_shift) % ranks)}, {kMain.to(peer)});
        plan.add_lone_step({}, {kMain.from(peer)}, {output((peer + (rank == 2 ? receive_shift : 0)) % ranks)});
      }
    };
  };
  CHECK(verdict(exchange(0, 0), 3, "all_to_all").text == "");
  CHECK(verdict(exchange(0, 0), 3, "all_to_all_v").text == "");
  expect_fault(verdict(exchange(1, 0), 3, "all_to_all"), {"leaves input block 1", "not block 0"});
  expect_fault(verdict(exchange(0, 1), 3, "all_to_all"), {"the input of rank 2", "not that of rank 0"});
  expect_fault(verdict(exchange(1, 0), 3, "all_to_all_v"), {"wrong length"});
}

TEST_CASE("the verifier holds weights, reproducibility and max_links against the plan") {
  expect_fault(verdict(chain(2), 4), {"wrong weight", "rank 2, channel 0, step 0", "2 ranks"});
  expect_fault(verdict(chain(), 3, "all_reduce", {}, TUTTI_VARIANT_REPRODUCIBLE), {"not reproducible"});
  expect_fault(verdict(one_shot, 6, "all_reduce", {.max_links = 4}), {"max_links"});
}

TEST_CASE("the verifier rejects a deadlock and shows its cycle") {
  expect_fault(verdict([](const PlanWriter& plan, int rank, int ranks) {
                 plan.add_lone_step({}, everyone(rank, ranks), {output()});
                 plan.add_step({}, {input()}, others(rank, ranks));
               }),
               {"deadlock", "rank 0, channel 0, step 0 waits for a message from rank 1", "rank 1, channel 0, step 0"});

  // Deeper queues would hide this one.
  expect_fault(verdict(
                   [](const PlanWriter& plan, int rank, int ranks) {
                     plan.add_channel();
                     for (const int part : {0, 1}) plan.add_step({part}, {input()}, others(rank, ranks));
                     for (const int part : {0, 1}) plan.add_step({part}, everyone(rank, ranks), {output()});
                   },
                   2, "all_reduce", {.parts = 2}),
               {"deadlock", "step 1 waits for room"});

  // An offer ends only when it has been used.
  expect_fault(verdict(
                   [](const PlanWriter& plan, int rank, int ranks) {
                     plan.add_lone_step({}, {input()}, others(rank, ranks, kPulled));
                     plan.add_step({}, everyone(rank, ranks, kPulled), {output()});
                   },
                   2, "all_reduce", kAnyWire),
               {"deadlock", "its buffer to be used"});
}

TEST_CASE("the verifier rejects links whose ends disagree") {
  const auto with_extra = [](const Operands& sources, const Operands& destinations) {
    return verdict([&](const PlanWriter& plan, int rank, int ranks) {
      one_shot(plan, rank, ranks);
      if (rank == 0) plan.add_step({}, sources, destinations);
    });
  };
  expect_fault(with_extra({output()}, {kMain.to(1)}), {"leftover message", "rank 0, channel 0, step 2"});
  expect_fault(with_extra({kSide.from(1)}, {output()}), {"deadlock", "only 0 are sent"});
  expect_fault(verdict(
                   [](const PlanWriter& plan, int rank, int ranks) {
                     plan.add_lone_step({1}, {input()}, others(rank, ranks));
                     plan.add_step({0}, everyone(rank, ranks), {output()});
                   },
                   2, "all_reduce", {.parts = 2}),
               {"wrong length", "another part"});
}

TEST_CASE("the verifier rejects a race, though some schedule gives the right result") {
  const auto relay = [](bool ordered, int ordering_part) {
    return verdict(
        [=](const PlanWriter& plan, int rank, int) {
          plan.add_channel();
          for (const int part : {0, 1}) {
            if (rank == 0) plan.add_step({part}, {input()}, {output(), kMain.to(1)});
            if (rank != 0) plan.add_step({part}, {kMain.from(rank - 1)}, {output()});
          }
          if (rank != 1) return;
          if (ordered) plan.add_step({ordering_part}, {output()}, {kSide.to(1)});
          plan.add_step({1}, {output()}, {kSide.to(1)});
          plan.add_channel();
          if (ordered) plan.add_step({ordering_part}, {kSide.from(1)}, {scratch(0)});
          plan.add_step({0}, {output()}, {kMain.to(2)});
          plan.add_step({1}, {kSide.from(1)}, {kMain.to(2)});
        },
        3, "broadcast", {.parts = 2, .scratch_slots = 1});
  };
  CHECK(relay(true, 0).text == "");
  expect_fault(relay(false, 0), {"a race", "rank 1, channel 1, step 0", "part 0 of output block 0 of rank 1"});
  // Part 1 may be empty, and then its message is never sent.
  expect_fault(relay(true, 1), {"a race", "part 0 of output block 0 of rank 1"});
}

TEST_CASE("the verifier rejects plans that are wrong only in place") {
  expect_fault(verdict([](const PlanWriter& plan, int rank, int ranks) {
                 plan.add_lone_step({}, {input()}, others(rank, ranks));
                 plan.add_lone_step({}, everyone(rank, ranks), {output()});
               }),
               {"a race in place", "input block 0"});
  expect_fault(verdict([](const PlanWriter& plan, int rank, int ranks) {
                 plan.add_lone_step({}, {input()}, others(rank, ranks));
                 plan.add_step({}, {kMain.from(1 - rank)}, {output()});
                 plan.add_step({}, rank == 0 ? Operands{input(), output()} : Operands{output(), input()}, {output()});
               }),
               {"in place", "step 2 reads", "overwritten"});
}

TEST_CASE("a zero-copy access happens in the active step") {
  // Each rank reads all inputs and writes its own output, which in place a peer may still be reading.
  expect_fault(verdict(
                   [](const PlanWriter& plan, int rank, int ranks) {
                     plan.add_lone_step({}, {input()}, others(rank, ranks, kPulled));
                     plan.add_lone_step({}, everyone(rank, ranks, kPulled), {output()});
                   },
                   2, "all_reduce", kAnyWire),
               {"a race in place"});
  // One step reads each input before it writes each output.
  CHECK(verdict(
            [](const PlanWriter& plan, int rank, int ranks) {
              if (rank == 0) {
                Operands destinations = others(0, ranks, kPushed);
                destinations.push_back(output());
                plan.add_lone_step({}, everyone(0, ranks, kPulled), destinations);
              } else {
                plan.add_lone_step({}, {input()}, {kPulled.to(0)});
                plan.add_lone_step({}, {kPushed.from(0)}, {output()});
              }
            },
            3, "all_reduce", kAnyWire)
            .text == "");
}

TEST_CASE("a barrier must hear from every rank, but may do so twice") {
  const auto dissemination = [](int rounds) {
    return [=](const PlanWriter& plan, int rank, int ranks) {
      plan.add_lone_step({}, {input()}, {output()});
      for (int distance = 1; distance < 1 << rounds; distance *= 2) {
        plan.add_step({}, {output()}, {kMain.to((rank + distance) % ranks)});
        plan.add_step({}, {output(), kMain.from((rank + ranks - distance) % ranks)}, {output()});
      }
    };
  };
  CHECK(verdict(dissemination(3), 5, "barrier").text == "");
  expect_fault(verdict(dissemination(2), 5, "barrier"), {"lacks the input of rank 1"});
}

TEST_CASE("a plan that breaks a rule on one rank is refused with its place and the rule") {
  struct BadStep {
    const char* phrase;
    Operands sources;
    Operands destinations;
    algos::Piece piece;
    const char* collective = "all_reduce";
  };
  const std::vector<BadStep> steps{
      {"no source", {}, {output()}},
      {"no destination", {input()}, {}},
      {"part 1 is out of range", {input()}, {output()}, {1}},
      {"input block 1 is out of range", {input(1)}, {output()}},
      {"output block -1 is out of range", {input()}, {output(-1)}},
      {"the input is a destination", {input()}, {input()}},
      {"kind 9", {{.kind = 9}}, {output()}},
      {"`longest_run` is 0", {input()}, {output()}, {.run = 2}},
      {"peer 2 is out of range", {input()}, {kMain.to(2)}},
      {"tag 256", {input()}, {Route{.tag = TUTTI_MAX_TAGS}.to(1)}},
      {"wire 4", {input()}, {{.kind = TUTTI_OPERAND_LINK, .wire = 4}}},
      {"flagged wire is not among", {input()}, {Route{.wire = TUTTI_WIRE_FLAGGED}.to(1)}},
      {"appears twice", {input()}, {kMain.to(1), kMain.to(1)}},
      {"with tag 1 belongs to channel 0", {input()}, {kSide.to(1)}},
      {"scratch tile 2 is out of range", {input()}, {scratch(2)}},
      {"scratch tile 0 belongs to channel 0", {input()}, {scratch(0)}},
      {"read before it is written", {scratch(1)}, {output()}},
      {"only pull links", {input()}, {kPulled.to(1), output()}},
      {"its only source", {kPushed.from(1), input()}, {output()}},
      {"folds nothing", {input(), input()}, {output()}, {}, "all_gather"},
      {"may differ in length", {input()}, {output(1)}, {}, "all_gather_v"},
      {"`block` 2 is out of range", {kMain.from(1)}, {kMain.to(1)}, {0, 2}, "all_gather_v"},
      {"its length is unknown", {kMain.from(1)}, {kMain.to(1)}, {}, "all_to_all_v"},
  };
  for (const BadStep& step : steps) {
    const auto script = [&](const PlanWriter& plan, int, int) {
      plan.add_lone_step({}, {input()}, {kSide.to(1), scratch(0)});
      plan.add_channel();  // Dropped, since it stays empty.
      plan.add_lone_step(step.piece, step.sources, step.destinations);
    };
    expect_fault(verdict(script, 2, step.collective, {.wires = 13, .scratch_slots = 2}),
                 {"planted/only", "rank 0, channel 1, step 0", step.phrase});
  }
  expect_fault(verdict([](const PlanWriter& plan, int, int) { plan.add_step({}, {input()}, {output()}); }),
               {"before add_channel"});
  expect_fault(verdict(nullptr), {"the test gave no plan"});
}

TEST_CASE("plans too large to verify are refused quickly") {
  expect_error(verdict(one_shot, 16384, "all_to_all"), TUTTI_ERROR_UNSUPPORTED, {"too large to verify"});
}

TEST_CASE("a plan comes back as it was written, with defaults filled in") {
  ScriptedModule module;
  module.write_plan = one_shot;
  const ScriptedMachine machine{{.rank_count = 3}, {&module}};
  const tutti_call_facts_t call = float_call();
  tutti_plan_t* plan = nullptr;
  expect_error(outcome_of(tutti_model_plan(machine.get(), &call, nullptr, 3, &plan)), TUTTI_ERROR_INVALID_ARGUMENT,
               {"rank 3"});
  REQUIRE(tutti_model_plan(machine.get(), &call, nullptr, 1, &plan) == TUTTI_OK);
  CHECK(tutti_plan_shape(plan)->parts == 1);
  CHECK(tutti_plan_channel_count(plan) == 1);
  const tutti_step_t& fold = *tutti_plan_step(plan, 0, 1);
  REQUIRE(fold.source_count == 3);
  CHECK(fold.sources[1].kind == TUTTI_OPERAND_INPUT);
  CHECK(fold.sources[2].index == 2);
  CHECK(fold.sources[2].weight == 1);
  CHECK(tutti_plan_step(plan, 0, 2) == nullptr);
  CHECK(tutti_plan_step(plan, 1, 0) == nullptr);
  tutti_plan_destroy(plan);
}

}  // namespace
}  // namespace tutti::test
