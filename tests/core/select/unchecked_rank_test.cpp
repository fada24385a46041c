#include <doctest/doctest.h>

#include "algos/common/plan_writer.hpp"
#include "base/error.hpp"
#include "core/select/model.hpp"

namespace tutti::core {
namespace {

constexpr int kUncheckedRank = 500;

/// A broadcast along the ranks from rank 0, in which one rank of a large job writes to a block that is not there.
const char* plan_with_one_slip(void* /*user_data*/, uint32_t /*variant*/, const tutti_topology_t* topology,
                               const tutti_shape_t* /*shape*/, int32_t /*root*/, int32_t rank,
                               tutti_plan_builder_t* builder) {
  constexpr algos::Route kRoute{};
  algos::Operands destinations{algos::output(rank == kUncheckedRank ? 1 : 0)};
  if (rank + 1 < topology->rank_count) destinations.push_back(kRoute.to(rank + 1));
  algos::PlanWriter{*builder}.add_lone_step({}, {rank == 0 ? algos::input() : kRoute.from(rank - 1)}, destinations);
  return nullptr;
}

TEST_CASE("a malformed plan that no other rank has seen is no mere refusal, since they will wait for this rank") {
  const tutti_variant_t variant{sizeof variant, 0, "chain", "broadcast"};
  const tutti_module_t table{
      .struct_size = sizeof table,
      .abi_version = TUTTI_MODULE_ABI,
      .name = "slip",
      .variants = &variant,
      .variant_count = 1,
      .estimate = [](void*, uint32_t, const tutti_topology_t*, const tutti_call_facts_t*, tutti_estimate_t*) {},
      .plan = plan_with_one_slip};
  Registry registry;
  registry.add_table(&table);
  const Model model{transport::Topology::describe({.rank_count = 1000}, {}), registry.modules(), {}, 0, ""};
  const Candidate choice =
      model.choose({sizeof(tutti_call_facts_t), 0, "broadcast", 16, TUTTI_F32, 4, TUTTI_NO_OP}, {});
  CHECK(model.plan(choice, 0, kUncheckedRank - 1).steps.size() == 1);
  tutti_status_t status = TUTTI_OK;
  try {
    static_cast<void>(model.plan(choice, 0, kUncheckedRank));
  } catch (const Error& error) {
    status = error.status();
    CHECK(std::string{error.what()}.find("rank 500, channel 0, step 0") != std::string::npos);
  }
  CHECK(status == TUTTI_ERROR_MISMATCH);
}

}  // namespace
}  // namespace tutti::core
