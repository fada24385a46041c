#include <cmath>
#include <cstddef>
#include <numeric>

#include "tests/support/scripted_module.hpp"

namespace tutti::test {
namespace {

/// Two algorithms that cross: one has few hops, the other few bytes.
struct Rivals {
  Rivals() {
    quick.estimate.hops[TUTTI_LINK_SHARED_MEMORY] = 1;
    quick.bytes_per_block_byte = 8;
    wide.estimate.hops[TUTTI_LINK_SHARED_MEMORY] = 6;
    wide.bytes_per_block_byte = 2;
  }
  [[nodiscard]] ScriptedMachine machine(const std::vector<tutti_param_t>& settings = {}) const {
    return {{.rank_count = 2}, {&quick, &wide}, settings};
  }

  ScriptedModule quick{"quick"};
  ScriptedModule wide{"wide"};
  tutti_call_facts_t small = float_call("all_reduce", 4);
  tutti_call_facts_t large = float_call("all_reduce", 1U << 24U);
};

TEST_CASE_FIXTURE(Rivals, "estimates alone decide, and candidates come cheapest first") {
  CHECK(machine().choice(small) == "quick/only");
  CHECK(machine().choice(large) == "wide/only");
  const auto rows = machine().candidates(large);
  REQUIRE(rows.size() == 2);
  CHECK(rows[0].chosen == 1);
  CHECK(rows[0].microseconds < rows[1].microseconds);
}

TEST_CASE_FIXTURE(Rivals, "a named algorithm runs or fails, unless it is only preferred") {
  CHECK(machine().choice(small, "wide") == "wide/only");
  CHECK(machine().choice(large, "quick/only") == "quick/only");
  wide.estimate.declined = "it is tired";
  CHECK(machine().choice(large, "wide") == "none");
  CHECK(machine().choice(large, "wide", TUTTI_PREFER) == "quick/only");
  expect_error(machine().verify(large, "wide"), TUTTI_ERROR_UNSUPPORTED, {"wide/only: it is tired", "TUTTI_PREFER"});
  expect_error(machine().verify(float_call("gather"), "wide"), TUTTI_ERROR_UNSUPPORTED, {"does not serve"});
  expect_error(machine().verify(float_call("gather")), TUTTI_ERROR_UNSUPPORTED, {"no loaded module"});
  expect_error(machine().verify(large, "wi"), TUTTI_ERROR_INVALID_ARGUMENT, {"\"wi\"", "quick/only", "wide/only"});
}

TEST_CASE_FIXTURE(Rivals, "TUTTI_ALGORITHM is a default, and must be known") {
  CHECK(machine({{"TUTTI_ALGORITHM", "wide"}}).choice(small) == "wide/only");
  CHECK(machine({{"TUTTI_ALGORITHM", "wide"}}).choice(large, "quick") == "quick/only");
  wide.estimate.declined = "it is tired";
  CHECK(machine({{"TUTTI_ALGORITHM", "wide"}}).choice(large) == "quick/only");
  expect_error(machine({{"TUTTI_ALGORITHM", "narrow"}}).creation(), TUTTI_ERROR_INVALID_ARGUMENT,
               {"TUTTI_ALGORITHM", "narrow", "wide/only"});
}

TEST_CASE_FIXTURE(Rivals, "a lossy algorithm never runs unasked") {
  wide.variant.flags = TUTTI_VARIANT_LOSSY;
  CHECK(machine().choice(large) == "quick/only");
  CHECK(machine().choice(large, "wide") == "wide/only");
  CHECK(machine().choice(large, nullptr, TUTTI_ALLOW_LOSSY) == "wide/only");
  CHECK(machine({{"TUTTI_ALLOW_LOSSY", "1"}}).choice(large) == "wide/only");
}

TEST_CASE_FIXTURE(Rivals, "TUTTI_REPRODUCIBLE restricts only float reductions") {
  quick.variant.flags = TUTTI_VARIANT_REPRODUCIBLE;
  CHECK(machine().choice(large, nullptr, TUTTI_REPRODUCIBLE) == "quick/only");
  CHECK(machine({{"TUTTI_REPRODUCIBLE", "1"}}).choice(large) == "quick/only");
  large.dtype = TUTTI_I32;
  CHECK(machine().choice(large, nullptr, TUTTI_REPRODUCIBLE) == "wide/only");
}

TEST_CASE("the core declines what it cannot run, and says why") {
  struct Unfit {
    const char* phrase;
    tutti_shape_t shape;
    uint32_t variant_flags = 0;
    uint32_t fact_flags = 0;
    int gpus = 0;
    const char* collective = "all_reduce";
  };
  const std::vector<Unfit> cases{
      {"needs windows", {.wires = 1U << TUTTI_WIRE_PUSH}},
      {"prescale", {.wires = 1U << TUTTI_WIRE_PULL}, 0, TUTTI_FACT_ZERO_COPY | TUTTI_FACT_PRESCALE},
      {"unknown wire", {.wires = 16}},
      {"scratch", {.scratch_slots = TUTTI_MAX_SCRATCH_SLOTS + 1}},
      {"parts", {.parts = ~0U}},
      {"`wire_bytes`", {.wire_bytes = 2}},
      {"does not fit", {.granule = 1U << 30U}},
      {"differ in length", {.parts = 2}, 0, 0, 0, "all_gather_v"},
      {"`host_step`", {}, TUTTI_VARIANT_OWN_STEPS},
      {"no kernel", {}, TUTTI_VARIANT_OWN_STEPS, 0, 2},
      {"bulk wire", {.wires = 1U << TUTTI_WIRE_FLAGGED}, TUTTI_VARIANT_OWN_STEPS},
  };
  for (const Unfit& unfit : cases) {
    ScriptedModule module{"unfit", unfit.collective};
    module.variant.flags = unfit.variant_flags;
    module.estimate.shape = unfit.shape;
    const ScriptedMachine machine{{.rank_count = 2, .gpus_per_machine = unfit.gpus}, {&module}};
    expect_error(machine.verify(float_call(unfit.collective, 1024, unfit.fact_flags)), TUTTI_ERROR_UNSUPPORTED,
                 {unfit.phrase});
  }
}

TEST_CASE_FIXTURE(Rivals, "an estimate that is not a number cannot win") {
  for (const double figure : {std::nan(""), -1.0, HUGE_VAL}) {
    quick.estimate.messages = figure;
    CHECK(machine().choice(small) == "wide/only");
  }
}

TEST_CASE_FIXTURE(Rivals, "a call that makes no sense is refused by name") {
  const auto expect_refusal = [&](const tutti_call_facts_t& call, const char* phrase) {
    expect_error(machine().verify(call), TUTTI_ERROR_INVALID_ARGUMENT, {phrase});
  };
  expect_refusal(float_call("all_sort"), "all_reduce");
  expect_refusal(float_call(nullptr), "call.collective");
  expect_refusal(float_call("all_gather", uint64_t{1} << 60U), "overflows");
  expect_refusal({.struct_size = sizeof small, .collective = "reduce", .root = 2}, "root 2");
  expect_refusal({.struct_size = sizeof small, .collective = "reduce", .dtype = 14}, "type 14");
  expect_refusal({.struct_size = sizeof small, .collective = "reduce", .dtype = TUTTI_F32, .op = TUTTI_XOR}, "xor");
}

TEST_CASE_FIXTURE(Rivals, "candidates are written at the caller's stride") {
  struct OlderCandidate {
    uint32_t struct_size;
    uint32_t chosen;
    const char* algorithm;
  };
  std::vector<OlderCandidate> rows(3, {sizeof(OlderCandidate), 7, nullptr});
  const ScriptedMachine model = machine();
  uint32_t count = 0;
  REQUIRE(tutti_model_candidates(model.get(), &large, nullptr, reinterpret_cast<tutti_candidate_t*>(rows.data()), 3,
                                 &count) == TUTTI_OK);
  CHECK(count == 2);
  CHECK(std::string{rows[1].algorithm} == "quick/only");
  CHECK(rows[2].chosen == 7);
}

TEST_CASE("a cap on blocks lowers the channels and raises the price") {
  const ScriptedMachine machine{{.rank_count = 4, .gpus_per_machine = 4}, {}};
  tutti_call_facts_t call = float_call("all_reduce", 1U << 24U);
  const tutti_candidate_t uncapped = machine.candidates(call).front();
  call.max_blocks = 2;
  const tutti_candidate_t capped = machine.candidates(call).front();
  CHECK(capped.channels == 2);
  CHECK(uncapped.channels > 2);
  CHECK(capped.microseconds > uncapped.microseconds);
}

TEST_CASE("a small all-reduce on 16,384 ranks gets a logarithmic algorithm") {
  const ScriptedMachine machine{{.rank_count = 16384, .ranks_per_machine = 8, .gpus_per_machine = 8}, {}};
  const tutti_estimate_t best = machine.candidates(float_call("all_reduce", 256)).front().estimate;
  CHECK(std::accumulate(std::begin(best.hops), std::end(best.hops), 0.0) <= 4 * 14);
  CHECK(best.messages <= 4 * 14);
}

}  // namespace
}  // namespace tutti::test
