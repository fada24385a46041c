// The check that a plan passes before it first runs.
#include <bit>

#include "tests/support/log_lines.hpp"
#include "tests/support/scripted_module.hpp"

namespace tutti::test {
namespace {

using algos::PlanWriter;

const char* star_without_last(const PlanWriter& plan, const PlanRequest& request) {
  write_star(plan, request.rank, request.topology.rank_count, request.topology.rank_count - 1);
  return nullptr;
}

const char* right_star(const PlanWriter& plan, const PlanRequest& request) {
  write_star(plan, request.rank, request.topology.rank_count);
  return nullptr;
}

/// "cheap" underbids "right", and each test gives it a plan.
struct Underbid {
  Underbid() {
    cheap.estimate.hops[TUTTI_LINK_SHARED_MEMORY] = 1;
    right.estimate.hops[TUTTI_LINK_SHARED_MEMORY] = 1000;
  }
  [[nodiscard]] ScriptedMachine machine(int ranks, int per_machine = 0) const {
    return {{.rank_count = ranks, .ranks_per_machine = per_machine}, {&cheap, &right}};
  }
  /// Why "cheap" is declined, or nothing.
  [[nodiscard]] static std::string objection(const ScriptedMachine& machine, const tutti_call_facts_t& call) {
    for (const tutti_candidate_t& bid : machine.candidates(call)) {
      if (std::string{bid.algorithm} == "cheap/only") return bid.declined != nullptr ? bid.declined : "";
    }
    return "it is no candidate";
  }
  void expect_declined(const ScriptedMachine& machine, const std::vector<std::string>& phrases) const {
    expect_error({TUTTI_OK, objection(machine, call)}, TUTTI_OK, phrases);
  }

  ScriptedModule cheap{"cheap"};
  ScriptedModule right{"right"};
  tutti_call_facts_t call = float_call("all_reduce", 16);
  LogLines warnings;
};

TEST_CASE_FIXTURE(Underbid, "a wrong plan is declined with the reason, at any size, and the next variant is chosen") {
  cheap.plan_in_full = star_without_last;
  for (const int ranks : {2, 64, 257, 65536}) {
    CAPTURE(ranks);
    const auto earlier = warnings.count({});
    const ScriptedMachine job = machine(ranks, 8);
    expect_declined(job, {"fails verification", "lacks the input of rank", ranks > 256 ? "in a sample" : "ranks"});
    CHECK(job.choice(call) == "right/only");
    CHECK(job.choice(call, "cheap") == "none");
    CHECK(job.choice(call, "cheap", TUTTI_PREFER) == "right/only");
    CHECK(warnings.count({}) == earlier + 1);
  }
  CHECK(warnings.count({"cheap/only for all_reduce is declined", "lacks the input"}) == 4);
}

TEST_CASE_FIXTURE(Underbid, "a declined plan can still be looked at and verified by name") {
  cheap.plan_in_full = star_without_last;
  const ScriptedMachine job = machine(4);
  expect_error(job.verify(call, "cheap"), TUTTI_ERROR_MODULE, {"lacks the input of rank 3"});
  CHECK(job.verify(call).text == "");
  tutti_plan_t* plan = nullptr;
  REQUIRE(tutti_model_plan(job.get(), &call, "cheap", 3, &plan) == TUTTI_OK);
  CHECK(tutti_plan_channel_count(plan) == 1);
  tutti_plan_destroy(plan);
}

TEST_CASE_FIXTURE(Underbid, "each shape is checked for itself, and once") {
  cheap.variant.flags = TUTTI_VARIANT_OWN_STEPS;  // For `wire_bytes`.
  cheap.table.host_step = [](void*, const tutti_host_step_t*) {};
  int plans = 0;
  cheap.plan_in_full = [&](const PlanWriter& plan, const PlanRequest& request) {
    ++plans;
    const tutti_shape_t& shape = request.shape;
    const bool spoilt = shape.max_links + shape.scratch_slots + shape.wire_bytes + shape.key != 0 || shape.granule > 1;
    return (spoilt || shape.wires != 1 ? star_without_last : right_star)(plan, request);
  };
  for (const int ranks : {3, 5000}) {
    const ScriptedMachine job = machine(ranks);
    for (const tutti_shape_t& shape : std::vector<tutti_shape_t>{{.parts = 2},
                                                                 {.wires = 9},
                                                                 {.max_links = 1},
                                                                 {.scratch_slots = 1},
                                                                 {.granule = 2},
                                                                 {.wire_bytes = 2},
                                                                 {.key = 1}}) {
      call.flags = TUTTI_FACT_ZERO_COPY;
      cheap.estimate.shape = {};
      CHECK(objection(job, call) == "");
      cheap.estimate.shape = shape;
      expect_declined(job, {"fails verification"});
      const int before = plans;
      ++call.count;
      expect_declined(job, {"fails verification"});
      CHECK(plans == before);
    }
  }
}

TEST_CASE_FIXTURE(Underbid, "each root is checked for itself") {
  cheap.variant.collective = "broadcast";
  cheap.plan_in_full = [](const PlanWriter& plan, const PlanRequest& request) -> const char* {
    if (request.rank != request.root) {
      plan.add_lone_step({}, {algos::Route{}.from(request.root)}, {algos::output()});
      return nullptr;
    }
    algos::Operands destinations{algos::output()};
    for (int peer = 0; peer < request.topology.rank_count; ++peer) {
      // It forgets the rank before a root that ends its island.
      const tutti_topology_t& topology = request.topology;
      const bool ends_island =
          topology.position[request.root] + 1 == topology.island_start[topology.island_of[request.root] + 1];
      if (peer != request.root && (!ends_island || peer != request.root - 1))
        destinations.push_back(algos::Route{}.to(peer));
    }
    plan.add_lone_step({}, {algos::input()}, destinations);
    return nullptr;
  };
  call = float_call("broadcast", 16);
  for (const int ranks : {24, 8000}) {
    const ScriptedMachine job = machine(ranks, 8);
    call.root = ranks - 12;
    CHECK(objection(job, call) == "");
    call.root = ranks - 9;
    expect_declined(job, {"a deadlock"});
  }
}

TEST_CASE_FIXTURE(Underbid, "a right plan for only some rank counts is never declined") {
  const auto is_square = [](int ranks) {
    int side = 1;
    while (side * side < ranks) ++side;
    return side * side == ranks;
  };
  struct Picky {
    int ranks;
    std::function<bool(int)> serves;
    bool provable;
  };
  for (const Picky& picky :
       {Picky{128, [](int ranks) { return ranks == 128; }, true},
        Picky{1024, [](int ranks) { return std::has_single_bit(static_cast<unsigned>(ranks)); }, true},
        Picky{900, is_square, true}, Picky{1000, [](int ranks) { return ranks == 1000; }, false}}) {
    CAPTURE(picky.ranks);
    cheap.adjust = [&](const tutti_topology_t& topology, const tutti_call_facts_t&, tutti_estimate_t& estimate) {
      if (!picky.serves(topology.rank_count)) estimate.declined = "not this many";
      estimate.shape.key = static_cast<uint64_t>(topology.rank_count);
    };
    cheap.plan_in_full = [](const PlanWriter& plan, const PlanRequest& request) {
      CHECK(request.shape.key == static_cast<uint64_t>(request.topology.rank_count));
      return right_star(plan, request);
    };
    CHECK(machine(picky.ranks).choice(call) == "cheap/only");
    CHECK(warnings.count({"runs unverified"}) == (picky.provable ? 0 : 1));
    cheap.plan_in_full = star_without_last;
    CHECK(machine(picky.ranks).choice(call) == (picky.provable ? "right/only" : "cheap/only"));
  }
}

TEST_CASE_FIXTURE(Underbid, "a plan that is made for the job's size is not blamed for a sample") {
  SUBCASE("it refuses other sizes") {
    cheap.plan_in_full = [](const PlanWriter& plan, const PlanRequest& request) {
      return request.topology.rank_count == 1000 ? right_star(plan, request) : "only for 1,000 ranks";
    };
  }
  SUBCASE("it takes the size for granted") {
    cheap.write_plan = [](const PlanWriter& plan, int rank, int) { write_star(plan, rank, 1000); };
  }
  static const tutti_param_t param{"ranks", "1000"};
  SUBCASE("a parameter gives the size") {
    call.params = &param;
    call.param_count = 1;
    cheap.estimate.shape.key = 1000;
    cheap.plan_in_full = [](const PlanWriter& plan, const PlanRequest& request) {
      return (request.topology.rank_count == 1000 ? right_star : star_without_last)(plan, request);
    };
  }
  CHECK(machine(1000).choice(call) == "cheap/only");
  CHECK(warnings.count({"cheap/only", "runs unverified"}) == 1);
}

TEST_CASE_FIXTURE(Underbid, "a plan that is malformed on one rank of a large job is declined") {
  int culprit = 0;
  cheap.write_plan = [&](const PlanWriter& plan, int rank, int ranks) {
    write_star(plan, rank, ranks);
    if (rank == (culprit < 0 ? ranks - 1 : culprit)) plan.add_lone_step({}, {algos::input()}, {algos::output(1)});
  };
  for (const auto& [ranks, rank] : {std::pair{200, 137}, {1000, 999}, {1000, 20}, {65536, -1}}) {
    culprit = rank;
    expect_declined(machine(ranks, 8), {"output block 1 is out of range", "on " + std::to_string(ranks) + " ranks"});
  }
}

TEST_CASE_FIXTURE(Underbid, "a module's own steps need not be folds, but must see every input") {
  cheap.variant.flags = TUTTI_VARIANT_OWN_STEPS;
  cheap.table.host_step = [](void*, const tutti_host_step_t*) {};
  cheap.write_plan = [](const PlanWriter& plan, int rank, int) {
    plan.add_lone_step({}, {algos::input()}, {algos::Route{}.to(1 - rank)});
    plan.add_step({}, {algos::input(), algos::Route{}.from(1 - rank), algos::input()}, {algos::output()});
  };
  CHECK(objection(machine(2), call) == "");
  cheap.plan_in_full = star_without_last;
  expect_declined(machine(2), {"lacks the input of rank 1"});

  // In a collective of its own, only the module knows the result. It must still finish.
  cheap.variant.collective = call.collective = "novel";
  cheap.variant.pattern = "all_reduce";
  CHECK(objection(machine(2), call) == "");
  cheap.variant.flags = 0;
  expect_declined(machine(2), {"lacks the input of rank 1"});
  cheap.variant.flags = TUTTI_VARIANT_OWN_STEPS;
  cheap.plan_in_full = [](const PlanWriter& plan, const PlanRequest& request) -> const char* {
    plan.add_lone_step({}, {algos::Route{}.from(1 - request.rank)},
                       {algos::output(), algos::Route{}.to(1 - request.rank)});
    return nullptr;
  };
  expect_declined(machine(2), {"a deadlock"});
}

TEST_CASE_FIXTURE(Underbid, "a right plan runs though its shape understates its links") {
  cheap.estimate.shape.max_links = 1;
  CHECK(machine(4).choice(call) == "cheap/only");
}

TEST_CASE_FIXTURE(Underbid, "long plans are checked on fewer ranks, with a bounded number of steps") {
  constexpr int kParts = 400;
  cheap.estimate.shape.parts = kParts;
  int steps = 0;
  int most_ranks_finished = 0;
  cheap.write_plan = [&](const PlanWriter& plan, int rank, int ranks) {
    plan.add_channel();
    for (int part = 0; part < kParts; ++part, ++steps)
      plan.add_step({.part = part}, {algos::input()}, {algos::output()});
    if (rank == ranks - 1 && ranks < 64) most_ranks_finished = std::max(most_ranks_finished, ranks);
  };
  expect_declined(machine(64), {"lacks the input", "in a sample"});
  CHECK(most_ranks_finished == 32);
  CHECK(steps < 20'000);
}

TEST_CASE_FIXTURE(Underbid, "a lack of memory in a check ends the call, and declines nothing") {
  bool short_of_memory = true;
  SUBCASE("the plan says so") {
    cheap.plan_in_full = [&](const PlanWriter& plan, const PlanRequest& request) {
      return short_of_memory ? "out of host memory" : right_star(plan, request);
    };
  }
  SUBCASE("the estimate for a sample says so") {
    cheap.adjust = [&](const tutti_topology_t& topology, const tutti_call_facts_t&, tutti_estimate_t& estimate) {
      if (short_of_memory && topology.rank_count < 1000) estimate.declined = "out of memory";
    };
  }
  const ScriptedMachine job = machine(1000);
  uint32_t count = 0;
  CHECK(tutti_model_candidates(job.get(), &call, nullptr, nullptr, 0, &count) == TUTTI_ERROR_OUT_OF_MEMORY);
  short_of_memory = false;
  CHECK(job.choice(call) == "cheap/only");
  CHECK(warnings.text() == "");
}

TEST_CASE_FIXTURE(Underbid, "an estimate far below the plan's traffic draws one warning") {
  right.bytes_per_block_byte = 3;
  call.count = 1 << 20;
  std::string phrase;
  SUBCASE("no hops") {
    cheap.estimate = {};
    phrase = "claims no hops";
  }
  SUBCASE("few bytes") {
    cheap.bytes_per_block_byte = 0.5;
    phrase = "claims 2097152 bytes where a rank's plan moves 12582912";
  }
  const ScriptedMachine job = machine(4);
  CHECK(job.choice(call) == "cheap/only");
  CHECK(job.choice(call) == "cheap/only");
  CHECK(warnings.count({"cheap/only", phrase}) == 1);
  CHECK(warnings.count({}) == 1);
}

}  // namespace
}  // namespace tutti::test
