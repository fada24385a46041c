// Long collectives in which every rank works on its peers' buffers directly. One variant serves registered buffers,
// windows and plain memory, mixed as they come: its kernel learns which is which, and stages the rest. It is a native
// module, and uses nothing that a vendor's cannot.
#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "parameters.hpp"

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_mesh_image[];  // NOLINT(modernize-avoid-c-arrays)
#else
constexpr const char* tutti_mesh_image = "";  // Only a fake driver loads it.
#endif

namespace tutti::algos::mesh {
namespace {

/// A rank's staging memory and counters. A call's lanes share it, however few they are.
constexpr std::uint64_t kAreaBytes = std::uint64_t{16} << 20U;
/// Ranks on one GPU share its L2, so together they use no more than this. Staged pieces then seldom reach memory.
constexpr std::uint64_t kSharedAreaBytes = std::uint64_t{32} << 20U;
/// A shorter call's output may still be in L2 for the kernel that uses it.
constexpr std::uint64_t kStreamingBytes = std::uint64_t{3} << 20U;
/// A longer call waits for late peers in one small block, and leaves the multiprocessors to other kernels until all
/// have come. That adds a launch and a hop. No all-to-all-v does, since its ranks would not agree on its length.
constexpr std::uint64_t kPatientBytes = std::uint64_t{16} << 20U;
/// A call takes no further lane for fewer bytes.
constexpr std::uint64_t kLeastLaneBytes = 16 << 10;

/// More would make an all-to-all-v's steps shorter than their signals' way, and fewer would leave its start idle.
constexpr std::uint64_t kUnevenSteps = 24;
/// An all-to-all-v's counts differ among ranks, so selection may not see them. This is typical of expert routing.
constexpr double kAssumedBlockBytes = 256.0 * 1024;

enum Variant : std::uint8_t {
  kAllReduce,
  kBroadcast,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  kAllToAllV,
  kCopiedAllGather,
  kCopiedAllToAll
};

constexpr std::uint32_t kReads = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_OWN_STAGING | TUTTI_VARIANT_PEER_SEND |
                                 TUTTI_VARIANT_IN_PLACE | TUTTI_VARIANT_NARROWS | TUTTI_VARIANT_REPRODUCIBLE;
constexpr std::uint32_t kWrites = kReads | TUTTI_VARIANT_PEER_RECV;
constexpr auto kVariants = std::to_array<tutti_variant_t>({
    {sizeof(tutti_variant_t), kWrites | TUTTI_VARIANT_PRESCALES, "two_shot", "all_reduce"},
    {sizeof(tutti_variant_t), kWrites, "two_shot", "broadcast"},
    {sizeof(tutti_variant_t), kReads | TUTTI_VARIANT_PRESCALES, "one_shot", "reduce_scatter"},
    {sizeof(tutti_variant_t), kWrites, "one_shot", "all_gather"},
    {sizeof(tutti_variant_t), kWrites, "one_shot", "all_to_all"},
    {sizeof(tutti_variant_t), kWrites, "one_shot", "all_to_all_v"},
    {sizeof(tutti_variant_t), kReads, "copy_engine", "all_gather"},
    {sizeof(tutti_variant_t), kReads, "copy_engine", "all_to_all"},
});
constexpr std::array kFlows{Flow::kFoldToAll,   Flow::kRelayToAll,  Flow::kFold,        Flow::kInputToAll,
                            Flow::kPartForEach, Flow::kPartForEach, Flow::kPartForEach, Flow::kPartForEach};

#define TUTTI_MESH_ROW(name, ...) \
  tutti_kernel_t{sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_ANY, 0, nullptr, #name, tutti_mesh_image},
constexpr std::array kKernels{TUTTI_MESH_KERNELS(TUTTI_MESH_ROW) TUTTI_MESH_ROW(tutti_mesh_open)};
enum Kernel : std::uint8_t { kCopy, kF32, kF16, kBf16, kAny, kOpen };

Kernel kernel_for(const Call& call) {
  if (call.op == TUTTI_NO_OP) return kCopy;
  if (call.prescales || (call.op != TUTTI_SUM && call.op != TUTTI_AVG)) return kAny;
  if (call.dtype == TUTTI_F32) return kF32;
  if (call.dtype == TUTTI_F16) return kF16;
  return call.dtype == TUTTI_BF16 ? kBf16 : kAny;
}

constexpr bool has_two_shots(std::uint32_t variant) { return variant <= kBroadcast; }
constexpr bool uses_copy_engines(std::uint32_t variant) { return variant >= kCopiedAllGather; }
constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t unit) { return (value + unit - 1) / unit; }
std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }

bool is_private(const Buffer& buffer) {
  return !buffer.is_unused && buffer.for_peers.base == nullptr && buffer.for_peers.addresses == nullptr;
}

Span& part_of(Call& call, std::uint32_t peer, Word side) { return std::span{std::span{call.parts}[peer]}[side]; }

const char* reason_to_decline(std::uint32_t variant, const tutti_topology_t& topology, const tutti_call_facts_t& call) {
  if (std::cmp_greater(topology.rank_count, kMostRanks)) return "a mesh has at most 72 ranks";
  if (topology.inner_class == TUTTI_LINK_THROUGH_HOST) return "a mesh needs peer access";
  if ((call.flags & TUTTI_FACT_PRESCALE) != 0 && call.op != TUTTI_SUM) return "a mesh prescales only sums";
  if (uses_copy_engines(variant) && (call.flags & TUTTI_FACT_ZERO_COPY) == 0) return "copy engines need windows";
  return nullptr;
}

/// What it adds among 8 ranks; half of that even among few. Where memory is the link, a broadcast's root is also held
/// up by its own staging.
constexpr double hops_of_staging(std::uint32_t variant, bool on_one_gpu) {
  if (variant == kBroadcast && on_one_gpu) return 5.5;
  if (variant == kAllToAll) return 1.5;
  return has_two_shots(variant) ? 2.9 : 1.9;
}

void estimate(void* /*user_data*/, std::uint32_t variant, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  answer->declined = reason_to_decline(variant, *topology, *call);
  if (answer->declined != nullptr) return;
  const double ranks = topology->rank_count;
  const double block =
      variant == kAllToAllV ? kAssumedBlockBytes : static_cast<double>(call->count) * call->element_bytes;
  const double whole = has_two_shots(variant) ? block : block * ranks;
  double bytes = variant == kBroadcast ? whole : whole * (ranks - 1) / ranks * (variant == kAllReduce ? 2 : 1);
  double hops = 1.4;  // The opening's packets need no fence, and so take less than a hop.
  if (variant != kAllToAllV) {
    // Selection may not know which buffers are registered. Without windows, a call waits until it is long enough to be
    // no slower staged. Staging adds steps, but bytes only where memory itself is the link.
    const bool may_stage = (call->flags & TUTTI_FACT_ZERO_COPY) == 0;
    const bool on_one_gpu = topology->inner_class == TUTTI_LINK_SAME_GPU;
    const double crowd = std::min(ranks / 8, 1.0);
    hops += crowd + (may_stage ? hops_of_staging(variant, on_one_gpu) * (1 + crowd) / 2 : 0);
    if (may_stage && on_one_gpu) bytes *= 1.5;
  }
  // Through a PCIe root, reads and traffic among all pairs are slower than a ring's writes.
  if (topology->inner_class == TUTTI_LINK_PCIE) bytes *= 2;
  // Copy engines have been timed only within one GPU, where they are kernels. So they win only by a tuning table.
  if (uses_copy_engines(variant)) bytes *= 2, hops += ranks;
  answer->shape.parts = static_cast<std::uint32_t>(std::clamp<double>(whole / kLeastLaneBytes, 1, kMostLanes));
  if (uses_copy_engines(variant)) answer->shape.parts = 1;
  answer->shape.wires = 1U << TUTTI_WIRE_PULL;
  std::span{answer->hops}[topology->inner_class] = hops;
  std::span{answer->bytes}[topology->inner_class] = bytes;
}

/// The bytes that `peer` takes from this rank's input, or gives to its output.
tutti_extent_t extent_of(const tutti_native_call_t& given, std::uint32_t peer, bool of_input) {
  if (given.variant == kAllToAllV) return (of_input ? given.send_extents : given.recv_extents)[peer];
  const std::uint64_t block = given.count * given.element_bytes;
  if (has_two_shots(given.variant)) {
    const std::uint64_t part = divide_up(divide_up(block, given.device.rank_count), kRowBytes) * kRowBytes;
    const std::uint64_t offset = std::min(peer * part, block / kRowBytes * kRowBytes);
    return {offset, peer * part < block ? std::min(part, block - offset) : 0};
  }
  const bool gathers = given.variant == kAllGather || given.variant == kCopiedAllGather;
  const bool has_one_block = of_input ? gathers : given.variant == kReduceScatter;
  return {has_one_block ? 0 : peer * block, block};
}

/// Cuts a span into equal pieces, as many for each lane. Both ends of it get the same, from its length alone.
Span cut(const tutti_extent_t& extent, bool uneven, Call& call) {
  const std::uint64_t share = divide_up(extent.bytes, call.lanes);
  // Spans of unequal length take about equally many steps, so that the short ones never hold up the longest.
  const std::uint64_t chunks = std::max<std::uint64_t>(divide_up(share, kUnevenSteps * kCopyChunkBytes), 1);
  const std::uint64_t longest =
      std::min<std::uint64_t>(uneven ? chunks * kCopyChunkBytes : call.slot_bytes, call.slot_bytes);
  // A lone piece may fill all slots of its cell.
  const std::uint64_t pieces = share <= kSlots * longest ? 1 : divide_up(share, longest);
  const std::uint64_t piece = divide_up(divide_up(share, pieces), kRowBytes) * kRowBytes;
  call.pieces = std::max(call.pieces, static_cast<std::uint32_t>(pieces));
  call.piece_bytes = std::max(call.piece_bytes, static_cast<std::uint32_t>(piece));
  return {extent.offset, extent.bytes, piece};
}

void lay_out_staging(const tutti_topology_t& topology, const tutti_native_call_t& given, Call& call) {
  const std::uint64_t ranks = topology.rank_count;
  call.cells = call.flow == Flow::kInputToAll ? 1 : static_cast<std::uint32_t>(ranks + 1);
  std::uint64_t cell_bytes = (kAreaBytes - kCounterBytes) / call.cells;
  bool fits = false;
  // An all-to-all-v's longest block sets its number of steps, and leaves most cells nearly empty.
  if (topology.inner_class == TUTTI_LINK_SAME_GPU && given.variant != kAllToAllV) {
    // A cell that all ranks read is in both halves of L2.
    const bool fans_out = call.flow == Flow::kInputToAll || call.flow == Flow::kRelayToAll;
    const std::uint64_t in_cache = kSharedAreaBytes / ranks / (fans_out ? 2 : ranks);
    // A little more is worth it, if the call then needs no pipeline.
    const std::uint64_t roomy = in_cache * 3 / 2;
    fits = extent_of(given, 0, false).bytes + (std::uint64_t{call.lanes} * kSlots * kRowBytes) <= roomy;
    cell_bytes = std::min(cell_bytes, fits ? roomy : in_cache);
  }
  const std::uint64_t rows = std::max<std::uint64_t>(cell_bytes / call.lanes / kSlots / kRowBytes, 1);
  // A few rows more than whole chunks would cost a worker as long a wait as another chunk.
  const std::uint64_t spare = !fits && rows > kCopyRows && rows % kCopyRows < kCopyRows / 2 ? rows % kCopyRows : 0;
  call.slot_bytes = static_cast<std::uint32_t>((rows - spare) * kRowBytes);
}

void describe(const tutti_topology_t& topology, const tutti_native_call_t& given, Call& call) {
  const auto ranks = static_cast<std::uint32_t>(given.device.rank_count);
  call.device = given.device;
  call.lanes = given.lanes;
  call.root = given.root;
  call.dtype = given.dtype;
  call.op = given.op;
  call.flow = kFlows.at(given.variant);
  call.prescales = (given.flags & TUTTI_FACT_PRESCALE) != 0;
  call.words = given.variant == kAllToAllV ? kOpeningWords : (call.prescales ? kFactor : kOutput) + 1;
  call.element_bytes = given.element_bytes;
  call.reciprocal = ~std::uint64_t{0} / ranks;
  call.prescale = given.prescale;
  call.deferred_prescale = given.deferred_prescale;
  call.buffers[kInput] = {given.peer_send, address_of(given.send), false};
  call.buffers[kOutput] = {given.peer_recv, address_of(given.recv), false};
  lay_out_staging(topology, given, call);
  for (const Word side : {kInput, kOutput}) {
    Buffer& buffer = std::span{call.buffers}[side];
    std::uint64_t bytes = 0;
    for (std::uint32_t peer = 0; peer < ranks; ++peer) {
      const Span& part = part_of(call, peer, side) =
          cut(extent_of(given, peer, side == kInput), given.variant == kAllToAllV, call);
      bytes += part.bytes;
    }
    call.streams = call.streams || bytes > kStreamingBytes;
    if (bytes == 0 && given.variant == kAllToAllV) buffer.is_unused = true;
  }
  if (given.variant == kBroadcast && given.root != given.device.rank) call.buffers[kInput].is_unused = true;
  if (given.variant == kBroadcast && given.root == given.device.rank && given.send == given.recv)
    call.buffers[kOutput].is_unused = true;

  // An all-to-all writes to any output that it can reach, and guesses that those are like this rank's.
  call.deposits_early = call.flow != Flow::kInputToAll && is_private(call.buffers[kInput]) &&
                        (call.flow != Flow::kPartForEach || is_private(call.buffers[kOutput]));

  // Short equal parts each get a team of their own. Others follow each other, on as many warps as the longest can use.
  const std::uint64_t warps = std::uint64_t{call.lanes} * kWarps;
  const std::uint64_t most_chunks =
      divide_up(std::uint64_t{call.piece_bytes} * call.pieces * call.lanes, std::uint64_t{kPushRows} * kRowBytes);
  call.team = static_cast<std::uint32_t>(std::max<std::uint64_t>(
      given.variant == kAllToAllV || most_chunks > warps ? std::min(most_chunks, warps) : warps / ranks, 1));
}

const char* launch(const tutti_services_t& services, Kernel kernel, std::uint32_t blocks, bool early,
                   const void* parameter, std::size_t bytes) {
  const tutti_launch_t launch{.struct_size = sizeof launch,
                              .flags = early ? std::uint32_t{TUTTI_LAUNCH_EARLY} : 0U,
                              .kernel = kernel,
                              .grid = {blocks},
                              .block = {kernel == kOpen ? kOpeningThreads : kThreads},
                              .parameter = parameter,
                              .parameter_bytes = bytes};
  return services.launch(&services, &launch);
}

/// Only a kernel can learn where the peers' inputs lie in their windows. The copies take them to lie as this rank's
/// does, as they mostly do, and the kernel behind them fetches any that does not. A wrong guess harms nobody, since it
/// only reads the peer's window.
const char* enqueue_copies(const tutti_services_t& services, const tutti_native_call_t& given, Call& call) {
  const tutti_peer_buffer_t& window = given.peer_send;
  const auto rank = static_cast<std::uint32_t>(given.device.rank);
  const auto ranks = static_cast<std::uint32_t>(given.device.rank_count);
  const std::uint64_t block = given.count * given.element_bytes;
  const std::uint64_t own_offset = part_of(call, rank, kInput).offset;
  // In place, each rank's input is a block further on.
  const std::uint64_t step =
      address_of(given.send) == address_of(given.recv) + (rank * block) && given.variant == kCopiedAllGather ? block
                                                                                                             : 0;
  const std::uint64_t first = window.offset + own_offset - (rank * step);
  const std::uint64_t reach = ((ranks - 1) * step) + block;
  if (block == 0 || window.base == nullptr || first > window.part_bytes || reach > window.part_bytes - first)
    return nullptr;

  call.copied_from = address_of(window.base) + first;
  call.copied_stride = window.stride + step;
  const char* fault = nullptr;
  for (std::uint32_t i = 0; i < ranks && fault == nullptr; ++i) {
    const std::uint32_t peer = (rank + i) % ranks;
    const std::uint64_t from =
        i == 0 ? address_of(given.send) + own_offset : call.copied_from + (peer * call.copied_stride);
    std::byte* const to = static_cast<std::byte*>(given.recv) + (peer * block);
    if (from != address_of(to)) fault = services.copy(&services, to, reinterpret_cast<const void*>(from), block);
  }
  return fault;
}

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& given = *batch->calls[0];
  Call call{};
  describe(*services->topology, given, call);
  const char* fault =
      services->mailbox(services, 0, std::min(services->lanes, kMostLanes), kOpeningWords, &call.mailbox);
  if (fault == nullptr) fault = services->symmetric(services, 0, kAreaBytes, &call.area);
  const bool copies = uses_copy_engines(given.variant);
  const std::uint64_t bytes =
      given.count * given.element_bytes * (has_two_shots(given.variant) ? 1 : given.device.rank_count);
  if (fault == nullptr && (copies || (given.variant != kAllToAllV && bytes > kPatientBytes))) {
    const Opening opening{call.device, call.mailbox};
    call.is_counted = true;
    fault = launch(*services, kOpen, 1, true, &opening, sizeof opening);
    if (fault == nullptr && copies) fault = enqueue_copies(*services, given, call);
  }
  if (fault != nullptr) return fault;
  return launch(*services, kernel_for(call), std::min(call.lanes, batch->blocks), !copies, &call,
                offsetof(Call, parts) + (given.device.rank_count * sizeof call.parts[0]));
}

constexpr tutti_module_t kModule{.struct_size = sizeof(tutti_module_t),
                                 .abi_version = TUTTI_MODULE_ABI,
                                 .kernel_abi_version = TUTTI_KERNEL_ABI,
                                 .version = TUTTI_VERSION,
                                 .name = "mesh",
                                 .variants = kVariants.data(),
                                 .kernels = kKernels.data(),
                                 .variant_count = kVariants.size(),
                                 .kernel_count = kKernels.size(),
                                 .estimate = estimate,
                                 .enqueue = enqueue};

}  // namespace
}  // namespace tutti::algos::mesh

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) { return &tutti::algos::mesh::kModule; }
