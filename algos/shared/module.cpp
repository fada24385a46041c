// Native variants for the host ranks of one machine. It uses nothing that a vendor's module cannot.
#include <array>
#include <cmath>
#include <new>
#include <string_view>

#include "rounds.hpp"

namespace tutti::algos::shared {
namespace {

using enum Parts;
constexpr Flow kAllReduce{kWhole, kWhole, true};
constexpr Flow kSlicedAllReduce{.given = kSlices, .taken = kSlices, .folds = true, .shares_results = true};
constexpr Flow kReduce{.given = kWhole, .taken = kWhole, .folds = true, .to_root = true};
constexpr Flow kReduceScatter{kBlocks, kWhole, true};
constexpr Flow kAllGather{kWhole, kBlocks};
constexpr Flow kBroadcast{.given = kWhole, .taken = kWhole, .from_root = true};
constexpr Flow kGather{.given = kWhole, .taken = kBlocks, .to_root = true};
constexpr Flow kScatter{.given = kBlocks, .taken = kWhole, .from_root = true};
constexpr Flow kAllToAll{kBlocks, kBlocks};

struct Variant {
  const char* name;
  const char* collective;
  Flow flow;
  bool reads;
  std::int32_t (*advance)(Progress&, tutti_host_run_t&);
};
template <Flow kFlow>
constexpr Variant copying(const char* collective) {
  return {kFlow.shares_results ? "two_shot" : "one_shot", collective, kFlow, false, advance<TwoCopies<kFlow>>};
}
template <Flow kFlow>
constexpr Variant reading(const char* collective) {
  return {"one_copy", collective, kFlow, true, advance_reading<kFlow>};
}

constexpr std::array kVariants{copying<kAllReduce>("all_reduce"),
                               copying<kSlicedAllReduce>("all_reduce"),
                               copying<kAllReduce>("barrier"),
                               copying<kReduce>("reduce"),
                               copying<kReduceScatter>("reduce_scatter"),
                               copying<kReduceScatter>("reduce_scatter_v"),
                               copying<kAllGather>("all_gather"),
                               copying<kAllGather>("all_gather_v"),
                               copying<kBroadcast>("broadcast"),
                               copying<kGather>("gather"),
                               copying<kScatter>("scatter"),
                               copying<kAllToAll>("all_to_all"),
                               copying<kAllToAll>("all_to_all_v"),
                               reading<kSlicedAllReduce>("all_reduce"),
                               reading<kReduceScatter>("reduce_scatter"),
                               reading<kAllGather>("all_gather"),
                               reading<kBroadcast>("broadcast"),
                               reading<kAllToAll>("all_to_all"),
                               reading<kAllToAll>("all_to_all_v")};

constexpr auto kRows = [] {
  std::array<tutti_variant_t, kVariants.size()> rows{};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    constexpr std::uint32_t kFlags = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_ON_HOST | TUTTI_VARIANT_REPRODUCIBLE;
    rows[i] = {sizeof(tutti_variant_t), kFlags | (kVariants[i].reads ? TUTTI_VARIANT_PEER_SEND : 0), kVariants[i].name,
               kVariants[i].collective};
  }
  return rows;
}();

/// What a byte that is read through the kernel counts for, where a plain such read counts 1.
double cost_of_reading(const Flow& flow, double ranks, bool has_zero_copy_rival) {
  // A fold passes over its pieces again. It must never win unasked, since it cannot start again if a read is refused.
  if (flow.folds) return 8;
  // Those who read a root take turns in the kernel, and it copies nothing beside them.
  if (flow.from_root) return ranks + 1;
  return has_zero_copy_rival ? 3 : 1;  // A plan makes the same one copy without the kernel.
}

void estimate(void* /*user_data*/, std::uint32_t index, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  // An all-to-all-v's counts differ among ranks, so selection may not see them.
  constexpr double kAssumedBlockBytes = 16 << 10;
  const Variant& variant = kVariants.at(index);
  const Flow& flow = variant.flow;
  const double ranks = topology->rank_count;
  const bool has_count = std::string_view{variant.collective} != "all_to_all_v";
  const double block = has_count ? static_cast<double>(call->count) * call->element_bytes : kAssumedBlockBytes;
  const double part = flow.given == kSlices ? block / ranks : block;
  const auto piece = static_cast<double>(piece_bytes(static_cast<std::uint32_t>(ranks), flow.given == kWhole));
  const double written = flow.given == kWhole ? part : part * (flow.shares_results ? ranks : ranks - 1);
  const double read = part * (flow.from_root ? 1 : ranks - 1) * (flow.shares_results ? 2 : 1);
  // The busiest rank's copies. A root's run beside its peers', from the second round on.
  const double copies =
      flow.from_root || flow.to_root ? std::max(written, read) + std::min(part, piece) : written + read;
  // A fold also passes over the rank's own part, which is in its cache.
  constexpr double kShareOfOwnBytes = 0.05;
  const double copied = copies + (flow.folds ? part * kShareOfOwnBytes : 0);
  const bool has_zero_copy_rival = has_count && (call->flags & TUTTI_FACT_ZERO_COPY) != 0;
  const double fetched = read * cost_of_reading(flow, ranks, has_zero_copy_rival);
  const double rounds = variant.reads ? 2 : std::max(std::ceil(part / piece), 1.0);

  answer->shape.wires = 1U << (variant.reads ? TUTTI_WIRE_PULL : TUTTI_WIRE_BULK);
  // Results wait for a flag, and then for their own cache lines.
  answer->hops[TUTTI_LINK_SHARED_MEMORY] = rounds + (flow.shares_results ? 2 : 0);
  answer->bytes[TUTTI_LINK_SHARED_MEMORY] = variant.reads ? fetched : copied;
  answer->messages =
      (ranks - 1) * (variant.reads ? (flow.shares_results ? 2 : 1) : answer->hops[TUTTI_LINK_SHARED_MEMORY]);
}

const char* create(void* /*user_data*/, const tutti_topology_t* /*topology*/, std::int32_t /*rank*/, void** state) {
  *state = new (std::nothrow) Progress;
  return *state != nullptr ? nullptr : "out of memory";
}

void destroy(void* /*user_data*/, void* state) { delete static_cast<Progress*>(state); }

std::int32_t advance_call(void* /*user_data*/, void* state, tutti_host_run_t* run) {
  Progress& progress = *static_cast<Progress*>(state);
  Board& board = progress.board;
  if (run->stage == TUTTI_RUN_IS_CANCELLED) [[unlikely]] {
    if (board.is_open()) board.withdrawal(board.rank) = 1;
    return TUTTI_RUN_DONE;
  }
  if (!board.is_open() && board.open(*run) != TUTTI_RUN_DONE) [[unlikely]]
    return TUTTI_RUN_FAILED;
  return kVariants[run->call->variant].advance(progress, *run);
}

constexpr tutti_module_t kModule{.struct_size = sizeof(tutti_module_t),
                                 .abi_version = TUTTI_MODULE_ABI,
                                 .version = TUTTI_VERSION,
                                 .name = "shared",
                                 .variants = kRows.data(),
                                 .variant_count = kRows.size(),
                                 .estimate = estimate,
                                 .state_create = create,
                                 .state_destroy = destroy,
                                 .advance = advance_call};

}  // namespace
}  // namespace tutti::algos::shared

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) { return &tutti::algos::shared::kModule; }
