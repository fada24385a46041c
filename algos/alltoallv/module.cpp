// Each block goes straight to its owner. A channel for each peer and direction lets no block wait behind another, so
// any matrix of sizes finishes.
#include "algos/common/module.hpp"
#include "algos/kernels.hpp"

namespace tutti::algos::alltoallv {
namespace {

/// Counts differ among ranks, so selection may not see them. Blocks are priced at a size typical of expert routing.
constexpr double kAssumedBlockBytes = 256.0 * 1024;

Cost even_cost(const Setup& setup, double bytes) {
  return {.links = setup.ranks - 1,
          .messages = setup.ranks - 1,
          .hops = {setup.topology.outer_class, 1},
          .bytes = most_peers(setup.topology) * bytes};
}

Cost uneven_cost(const Setup& setup, double /*bytes*/) { return even_cost(setup, kAssumedBlockBytes); }

void exchange(const Setup& setup, int rank, const PlanWriter& plan) {
  // Peers come in rotated order, so that no one rank is everybody's first.
  for (int distance = 1; distance < setup.ranks; ++distance) {
    const int peer = wrap(rank + distance, setup.ranks);
    plan.add_lone_step({.block = peer}, {input(peer)}, {setup.route().to(peer)});
  }
  plan.add_lone_step({.block = rank}, {input(rank)}, {output(rank)});
  for (int distance = 1; distance < setup.ranks; ++distance) {
    const int peer = wrap(rank - distance, setup.ranks);
    plan.add_lone_step({.block = peer}, {setup.route().from(peer)}, {output(peer)});
  }
}

constexpr Schedule kEven{even_cost, exchange};
constexpr Schedule kUneven{uneven_cost, exchange};

constexpr auto kVariants = std::to_array<Variant>({
    {"all_to_all", "flagged", kEven, kFlagged},
    {"all_to_all", "staged", kEven, kBulk},
    {"all_to_all", "zero_copy", kEven, kPush},
    {"all_to_all_v", "staged", kUneven, kBulk},
    {"all_to_all_v", "zero_copy", kUneven, kPush},
});

}  // namespace
}  // namespace tutti::algos::alltoallv

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  using namespace tutti::algos;
  static Module module{"alltoallv", alltoallv::kVariants, kKernelsOfAllWires, nullptr, TUTTI_VERSION};
  return module.table();
}
