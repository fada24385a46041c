// Works inside each island first, so that the slow links between islands carry each byte as seldom as they can.
#include "algos/common/module.hpp"
#include "algos/hierarchical/block_rails.hpp"
#include "algos/hierarchical/rail_tree.hpp"
#include "algos/hierarchical/rails.hpp"
#include "algos/hierarchical/relays.hpp"
#include "algos/kernels.hpp"

namespace tutti::algos::hierarchical {
namespace {

const char* decline_rule(const tutti_topology_t& topology, const tutti_call_facts_t& /*call*/) {
  if (topology.island_count == 1) return "all ranks are in one island";
  if (largest_island_size(topology) > kMostLinks) return "an island has more than 256 ranks";
  return nullptr;
}

constexpr auto kVariants = std::to_array<Variant>({
    {"all_reduce", "exchange", {exchange_cost, all_reduce_by_exchange}, kBulk},
    {"all_reduce", "pipelined", {ring_cost, all_reduce_by_ring}, kBulk},
    {"broadcast", "pipelined", {broadcast_cost, broadcast}, kBulk},
    {"reduce", "pipelined", {reduce_cost, reduce}, kBulk},
    {"all_gather", "relayed", {relay_cost, all_gather}, kBulk},
    {"all_gather_v", "relayed", {relay_cost, all_gather}, kBulk},
    {"reduce_scatter", "relayed", {relay_cost, reduce_scatter}, kBulk},
    {"reduce_scatter_v", "relayed", {relay_cost, reduce_scatter}, kBulk},
    {"all_gather", "pipelined", {block_ring_cost, all_gather_by_ring}, kBulk},
    {"all_gather_v", "pipelined", {block_ring_cost, all_gather_by_ring}, kBulk},
    {"reduce_scatter", "pipelined", {block_ring_cost, reduce_scatter_by_ring}, kBulk},
    {"reduce_scatter_v", "pipelined", {block_ring_cost, reduce_scatter_by_ring}, kBulk},
    {"all_reduce", "tree", {tree_cost, all_reduce_by_tree}, kBulk},
});

}  // namespace
}  // namespace tutti::algos::hierarchical

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  using namespace tutti::algos;
  static Module module{"hierarchical", hierarchical::kVariants, kBulkKernels, hierarchical::decline_rule,
                       TUTTI_VERSION};
  return module.table();
}
