// What a job does with a module whose plan is wrong.
#include <doctest/doctest.h>

#include "algos/common/plan_writer.hpp"
#include "tests/support/checker.hpp"
#include "tests/support/scripted_module.hpp"

namespace tutti::test {
namespace {

/// An all-reduce through rank 0 that leaves out the last rank. Its estimate is empty, so it underbids all others.
const tutti_module_t* slipshod_module() {
  static const tutti_variant_t variant{sizeof variant, 0, "bulk", "all_reduce"};
  static const tutti_module_t table{
      .struct_size = sizeof table,
      .abi_version = TUTTI_MODULE_ABI,
      .name = "slipshod",
      .variants = &variant,
      .variant_count = 1,
      .estimate = [](void*, uint32_t, const tutti_topology_t*, const tutti_call_facts_t*, tutti_estimate_t*) {},
      .plan = [](void*, uint32_t, const tutti_topology_t* topology, const tutti_shape_t*, int32_t, int32_t rank,
                 tutti_plan_builder_t* builder) -> const char* {
        write_star(algos::PlanWriter{*builder}, rank, topology->rank_count, topology->rank_count - 1);
        return nullptr;
      }};
  return &table;
}

TEST_CASE("a wrong module never runs, and a call that insists on it leaves the communicator usable") {
  run_ranks({4}, [](const Rank& rank) {
    tutti_registry_t* registry = nullptr;
    expect_ok(tutti_registry_create(0, &registry));
    expect_ok(tutti_registry_add_module(registry, slipshod_module()));
    const Comm comm{rank, {.registry = registry}};
    expect_ok(tutti_registry_destroy(registry));
    Checker checker{rank, comm, 4096};
    checker.check({.count = 100});
    // Only one rank insists, so anything that its call sent or counted would upset the next.
    if (rank.index == 1) {
      const Trial insisting = checker.prepare({.count = 100, .algorithm = "slipshod"});
      expect_error(checker.run(insisting, Mode::kBlocking), TUTTI_ERROR_UNSUPPORTED,
                   {"slipshod/bulk", "lacks the input of rank 3"});
    }
    checker.check({.count = 200});
  });
}

}  // namespace
}  // namespace tutti::test
