// Short collectives as packets that carry their own flags: each rank writes to its peers, and polls its own memory. It
// is a native module, and uses nothing that a vendor's cannot.
#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

#include "parameters.hpp"

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_packet_image[];  // NOLINT(modernize-avoid-c-arrays)
#else
constexpr const char* tutti_packet_image = "";  // Only a fake driver loads it.
#endif

namespace tutti::algos::packet {
namespace {

constexpr std::int32_t kMostRanks = 64;
constexpr std::uint32_t kMostLanes = 64;
/// Plans are faster long before this.
constexpr std::uint64_t kMostBlockBytes = std::uint64_t{4} << 20U;
/// Without peer access the mailbox is host memory, and each waiting thread polls it over PCIe. With many of them, the
/// polls crowd out the data: 8 ranks took 13 µs for 1 KiB, 40 for 16 KiB, and 620 for 64 KiB.
constexpr std::uint64_t kMostBlockBytesThroughHost = std::uint64_t{8} << 10U;
/// Each further block delays a launch, so a call takes no further lane for fewer words.
constexpr std::uint32_t kUsualShare = 128;
/// But all-reduces up to this size come in hundreds, and their batch is as slow as its busiest lane.
constexpr std::uint32_t kLongestSpreadWords = 256;

enum Variant : std::uint8_t {
  kAllReduce,
  kTwoShotAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kBroadcast,
  kTwoShotBroadcast,
  kBarrier
};

constexpr std::uint32_t kLone = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_NARROWS | TUTTI_VARIANT_REPRODUCIBLE;
constexpr std::uint32_t kBatched = kLone | TUTTI_VARIANT_BATCHES;
constexpr auto kVariants = std::to_array<tutti_variant_t>({
    {sizeof(tutti_variant_t), kBatched, "one_shot", "all_reduce"},
    {sizeof(tutti_variant_t), kLone, "two_shot", "all_reduce"},
    {sizeof(tutti_variant_t), kBatched, "one_shot", "reduce_scatter"},
    {sizeof(tutti_variant_t), kBatched, "one_shot", "all_gather"},
    {sizeof(tutti_variant_t), kBatched, "one_shot", "all_to_all"},
    {sizeof(tutti_variant_t), kBatched, "one_shot", "broadcast"},
    {sizeof(tutti_variant_t), kLone, "two_shot", "broadcast"},
    {sizeof(tutti_variant_t), kBatched, "one_shot", "barrier"},
});

#define TUTTI_PACKET_ROW(name, ...) \
  tutti_kernel_t{sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_ANY, 0, nullptr, #name, tutti_packet_image},
constexpr std::array kKernels{TUTTI_PACKET_KERNELS(TUTTI_PACKET_ROW)};

/// The kernels of one form lie in this order: the first index is that of an f32 fold.
enum Kind : std::uint8_t { kOneShots = 0, kTwoShots = 3, kExchange = 6, kRelay = 7, kOwnKinds = 8 };
enum RowKind : std::uint8_t { kAnyOneShot = kOwnKinds, kAnyTwoShot, kOneShotBroadcast, kRowKinds };
enum WordKind : std::uint8_t { kScatters = kOwnKinds, kWordKinds = kScatters + 3 };
enum FoldKind : std::uint8_t { kF32, kF16, kBf16, kAnyFold, kFoldKinds };
/// Where the forms start: rows for short and long calls, words for 2, 4 and 8 ranks, batches, and wide batches.
constexpr std::uint32_t kFirstWordKernel = 2 * kRowKinds;
constexpr std::uint32_t kFirstBatchKernel = kFirstWordKernel + (3 * kWordKinds);
static_assert(kKernels.size() == kFirstBatchKernel + (2 * kFoldKinds));

std::uint32_t fold_of(const Call& call) {
  if (call.op != TUTTI_SUM && call.op != TUTTI_AVG) return kAnyFold;
  if (call.dtype == TUTTI_F32) return kF32;
  if (call.dtype == TUTTI_F16) return kF16;
  return call.dtype == TUTTI_BF16 ? kBf16 : kAnyFold;
}

constexpr bool has_two_shots(std::uint32_t variant) {
  return variant == kTwoShotAllReduce || variant == kTwoShotBroadcast;
}

std::uint32_t kind_of(std::uint32_t variant, const Call& call, bool in_words) {
  if (variant == kBroadcast) return kOneShotBroadcast;
  if (call.op == TUTTI_NO_OP) return has_two_shots(variant) ? kRelay : kExchange;
  if (fold_of(call) == kAnyFold) return has_two_shots(variant) ? kAnyTwoShot : kAnyOneShot;
  if (has_two_shots(variant)) return kTwoShots + fold_of(call);
  return (in_words && variant == kReduceScatter ? std::uint32_t{kScatters} : std::uint32_t{kOneShots}) + fold_of(call);
}

constexpr std::uint32_t divide_up(std::uint32_t value, std::uint32_t unit) { return (value + unit - 1) / unit; }

/// The most in a block that has a row for each rank.
std::uint32_t most_columns(std::uint32_t ranks) { return std::bit_floor(kMostThreads / ranks); }

/// The most words of each piece in a round. Two shots of them fill the mailbox, which is then small enough to stay in
/// L2 while its rings turn, even with eight ranks on a GPU.
std::uint32_t round_words(std::uint32_t ranks) { return std::min(kWordsInFlight * most_columns(ranks), kMostThreads); }

std::uint32_t piece_bytes(std::uint32_t variant, std::uint32_t block_bytes, std::uint32_t ranks) {
  return has_two_shots(variant) ? divide_up(divide_up(block_bytes, ranks), kWordBytes) * kWordBytes : block_bytes;
}

void estimate(void* /*user_data*/, std::uint32_t variant, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  if (topology->rank_count > kMostRanks) {
    answer->declined = "packets serve at most 64 ranks";
  } else if (call->count > kMostBlockBytes / call->element_bytes) {
    answer->declined = "packets serve blocks of at most 4 MiB";
  } else if (topology->inner_class == TUTTI_LINK_THROUGH_HOST &&
             call->count * call->element_bytes > kMostBlockBytesThroughHost) {
    answer->declined = "without peer access, packets serve blocks of at most 8 KiB";
  } else {
    const auto ranks = static_cast<std::uint32_t>(topology->rank_count);
    const std::uint32_t piece =
        piece_bytes(variant, static_cast<std::uint32_t>(call->count * call->element_bytes), ranks);
    const std::uint32_t words = divide_up(piece, kWordBytes);
    const bool spreads = variant == kAllReduce && words <= kLongestSpreadWords;
    const double shots = has_two_shots(variant) ? 2 : 1;
    answer->shape.parts = std::min(divide_up(words, spreads ? kWarp : kUsualShare), kMostLanes);
    answer->shape.wires = 1U << TUTTI_WIRE_FLAGGED;
    answer->messages = shots * (ranks - 1);
    std::span{answer->hops}[topology->inner_class] = shots;
    // Where memory is the link, the buffers use it too, and an all-to-all has a piece for each peer in both of them.
    const double traffic = variant == kAllToAll && topology->inner_class == TUTTI_LINK_SAME_GPU ? 1.2 : 1;
    std::span{answer->bytes}[topology->inner_class] = answer->messages * piece * traffic;
  }
}

/// How a call is cut up must depend on nothing but what all ranks agree on, and so not on its batch.
Call describe(const tutti_native_call_t& given) {
  const auto ranks = static_cast<std::uint32_t>(given.device.rank_count);
  const auto block_bytes = static_cast<std::uint32_t>(given.count * given.element_bytes);
  const std::uint32_t piece = piece_bytes(given.variant, block_bytes, ranks);
  const bool scatters = has_two_shots(given.variant) || given.variant == kReduceScatter || given.variant == kAllToAll;
  const bool rooted = given.variant == kBroadcast || given.variant == kTwoShotBroadcast;
  const std::uint32_t words = std::max(divide_up(piece, kWordBytes), 1U);
  constexpr std::uint32_t kWordsInLine = 8;
  // A rank that has no input may pass any pointer, whose alignment must not choose the kernel.
  return {.send = static_cast<const std::byte*>(rooted && given.root != given.device.rank ? given.recv : given.send),
          .recv = static_cast<std::byte*>(given.recv),
          .id = given.device.id,
          .signature = given.device.signature,
          .piece_bytes = static_cast<std::int32_t>(piece),
          .stride = static_cast<std::int32_t>(scatters ? piece : 0),
          .limit = static_cast<std::int32_t>(has_two_shots(given.variant) ? block_bytes : block_bytes * ranks),
          .words = words,
          .share = std::max(divide_up(divide_up(words, given.lanes), kWordsInLine) * kWordsInLine, kWarp),
          .root = static_cast<std::int8_t>(rooted ? given.root : -1),
          .dtype = static_cast<std::int8_t>(given.dtype),
          .op = static_cast<std::int8_t>(given.variant == kBarrier ? TUTTI_NO_OP : given.op)};
}

std::uint32_t lanes_of(const Call& call) { return divide_up(call.words, call.share); }

class Enqueuer {
 public:
  Enqueuer(const tutti_services_t& services, const tutti_batch_t& batch)
      : services_{services}, batch_{batch}, ranks_{static_cast<std::uint32_t>(services.topology->rank_count)} {}

  const char* run() {
    const char* fault =
        services_.mailbox(&services_, 0, std::min(services_.lanes, kMostLanes), 2 * round_words(ranks_), &mailbox_);
    for (std::span calls{batch_.calls, batch_.call_count}; fault == nullptr && !calls.empty();) {
      const auto end = calls.size() == 1
                           ? calls.begin()
                           : std::ranges::find_if_not(calls, [&](const auto* call) { return suits_a_batch(*call); });
      const auto count = std::max<std::size_t>(end - calls.begin(), 1);
      fault = count == 1 ? launch_alone(*calls.front()) : launch_together(calls.first(count));
      calls = calls.subspan(count);
    }
    return fault;
  }

 private:
  /// A peer may finish all lanes of one call before it starts the next, so a batch's lanes must all run at once.
  [[nodiscard]] bool suits_a_batch(const tutti_native_call_t& given) const {
    const Call call = describe(given);
    return call.share <= std::min(kUsualShare, mailbox_.packets) && lanes_of(call) <= batch_.blocks;
  }

  /// See words.cuh. A rank may choose by its own pointers, since all kernels send the same packets.
  [[nodiscard]] bool suits_words(std::uint32_t variant, const Lone& lone) const {
    const Call& call = lone.call;
    const std::uintptr_t places =
        reinterpret_cast<std::uintptr_t>(call.send) | reinterpret_cast<std::uintptr_t>(call.recv);
    const bool whole = places % kWordBytes == 0 && std::cmp_equal(call.limit, call.words * kWordBytes * ranks_);
    return whole && std::has_single_bit(ranks_) && ranks_ <= 8 && lone.lanes <= batch_.blocks &&
           kind_of(variant, call, false) < kOwnKinds;
  }

  [[nodiscard]] const char* launch_alone(const tutti_native_call_t& given) const {
    const Call call = describe(given);
    const bool one_row = given.variant == kBroadcast;
    const Lone lone{given.device, mailbox_, call, lanes_of(call), one_row ? mailbox_.packets : round_words(ranks_)};
    // A broadcast needs a thread for each rank.
    const std::uint32_t words = std::max(std::min({call.share, call.words, lone.round}), one_row ? ranks_ : 1);
    const std::uint32_t warps = divide_up(words, kWarp);
    if (suits_words(given.variant, lone)) {
      const std::uint32_t form = kFirstWordKernel + (ranks_ / 4 * kWordKinds);
      return launch(form + kind_of(given.variant, call, true), lone.lanes, {warps * kWarp, 1}, &lone, sizeof lone);
    }
    const std::uint32_t columns =
        std::min(warps > 1 ? warps * kWarp : std::bit_ceil(words), one_row ? kMostThreads : most_columns(ranks_));
    const bool is_short =
        std::min(call.share, call.words) <= std::min(columns, lone.round) && lone.lanes <= batch_.blocks;
    return launch((is_short ? 0 : std::uint32_t{kRowKinds}) + kind_of(given.variant, call, false),
                  std::min(lone.lanes, batch_.blocks), {columns, one_row ? 1 : ranks_}, &lone, sizeof lone);
  }

  [[nodiscard]] const char* launch_together(std::span<const tutti_native_call_t* const> calls) const {
    Batch batch{calls.front()->device, mailbox_};
    batch.device.calls = static_cast<std::uint32_t>(calls.size());
    std::uint32_t lanes = 1;
    std::uint32_t folds = 0;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const Call& call = std::span{batch.calls}[i] = describe(*calls[i]);
      lanes = std::max(lanes, lanes_of(call));
      if (call.op != TUTTI_NO_OP) folds |= 1U << fold_of(call);
    }
    const std::uint32_t fold = std::popcount(folds) > 1 ? std::uint32_t{kAnyFold} : std::bit_width(folds >> 1U);
    const bool wide = ranks_ <= kFewRanks && calls.size() > kMostThreads / kWarp;
    return launch(kFirstBatchKernel + (wide ? std::uint32_t{kFoldKinds} : 0) + fold, lanes,
                  {kWarp, (wide ? kThreadsFor<WideBatch> : kMostThreads) / kWarp}, &batch,
                  offsetof(Batch, calls) + (calls.size() * sizeof(Call)));
  }

  [[nodiscard]] const char* launch(std::uint32_t kernel, std::uint32_t blocks, std::array<std::uint32_t, 2> threads,
                                   const void* parameter, std::size_t bytes) const {
    const tutti_launch_t launch{.struct_size = sizeof launch,
                                .flags = TUTTI_LAUNCH_EARLY,
                                .kernel = kernel,
                                .grid = {blocks},
                                .block = {threads[0], threads[1]},
                                .parameter = parameter,
                                .parameter_bytes = bytes};
    return services_.launch(&services_, &launch);
  }

  const tutti_services_t& services_;
  const tutti_batch_t& batch_;
  std::uint32_t ranks_;
  tutti_mailbox_t mailbox_{};
};

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  return Enqueuer{*services, *batch}.run();
}

constexpr tutti_module_t kModule{.struct_size = sizeof(tutti_module_t),
                                 .abi_version = TUTTI_MODULE_ABI,
                                 .kernel_abi_version = TUTTI_KERNEL_ABI,
                                 .version = TUTTI_VERSION,
                                 .name = "packet",
                                 .variants = kVariants.data(),
                                 .kernels = kKernels.data(),
                                 .variant_count = kVariants.size(),
                                 .kernel_count = kKernels.size(),
                                 .estimate = estimate,
                                 .enqueue = enqueue};

}  // namespace
}  // namespace tutti::algos::packet

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) { return &tutti::algos::packet::kModule; }
