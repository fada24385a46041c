// What a rank has cached must never change what it does.
#include <doctest/doctest.h>

#include "tests/support/checker.hpp"

using namespace tutti::test;

namespace {

/// An all-gather of two ranks whose shapes differ only in their granule, and whose plan takes its links from that.
void estimate_by_granule(void* /*user*/, std::uint32_t /*variant*/, const tutti_topology_t* topology,
                         const tutti_call_facts_t* call, tutti_estimate_t* estimate) {
  estimate->shape.granule = call->count % 2 == 0 ? 2 : 1;
  std::span{estimate->hops}[topology->outer_class] = 1;
  if (topology->rank_count != 2) estimate->declined = "it is for two ranks";
}

const char* plan_by_granule(void* /*user*/, std::uint32_t /*variant*/, const tutti_topology_t* /*topology*/,
                            const tutti_shape_t* shape, std::int32_t /*root*/, std::int32_t rank,
                            tutti_plan_builder_t* builder) {
  const tutti_operand_t link{
      .kind = TUTTI_OPERAND_LINK, .tag = static_cast<std::uint16_t>(shape->granule), .index = 1 - rank};
  const auto add = [&](const tutti_operand_t& from, const tutti_operand_t& to) {
    const tutti_step_t step{
        .struct_size = sizeof step, .source_count = 1, .destination_count = 1, .sources = &from, .destinations = &to};
    builder->add_channel(builder);
    builder->add_step(builder, &step);
  };
  add({.kind = TUTTI_OPERAND_INPUT}, link);
  add({.kind = TUTTI_OPERAND_INPUT}, {.kind = TUTTI_OPERAND_OUTPUT, .index = rank});
  add(link, {.kind = TUTTI_OPERAND_OUTPUT, .index = 1 - rank});
  return nullptr;
}

}  // namespace

TEST_CASE("shapes that differ only in their granule get plans of their own" * doctest::test_suite("communicators")) {
  run_ranks({2}, [](const Rank& rank) {
    static const tutti_variant_t kVariant{.struct_size = sizeof kVariant, .name = "only", .collective = "all_gather"};
    tutti_module_t module{.struct_size = sizeof module, .abi_version = TUTTI_MODULE_ABI};
    module.name = "grains";
    module.variants = &kVariant;
    module.variant_count = 1;
    module.estimate = estimate_by_granule;
    module.plan = plan_by_granule;
    tutti_registry_t* registry = nullptr;
    expect_ok(tutti_registry_create(0, &registry));
    expect_ok(tutti_registry_add_module(registry, &module));
    const Comm comm{rank, {.timeout_ms = 5000, .registry = registry}};
    expect_ok(tutti_registry_destroy(registry));
    Checker checker{rank, comm, 4096};
    if (rank.index == 0) {
      // A discarded call leaves a plan behind that the other rank has not made.
      tutti_options_t options = group_options();
      expect_ok(checker.prepare({.collective = Collective::kAllGather, .count = 2, .algorithm = "grains"})
                    .start(comm, options, nullptr));
      expect_ok(tutti_group_discard(options.group));
    }
    checker.check({.collective = Collective::kAllGather, .count = 3, .algorithm = "grains"});
    checker.check({.collective = Collective::kAllGather, .count = 2, .algorithm = "grains"});
  });
}
