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

/// A rank's staging memory and counters. A call's lanes share all of it, however few they are.
constexpr std::uint64_t kAreaBytes = std::uint64_t{16} << 20U;
/// A shorter call's output may still be in L2 for the kernel that uses it.
constexpr std::uint64_t kStreamingBytes = std::uint64_t{4} << 20U;
constexpr std::uint8_t kStreams = 3;
/// A call takes no further lane for fewer bytes.
constexpr std::uint64_t kLeastLaneBytes = 16 << 10;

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

enum Kernel : std::uint8_t { kMove, kOpen };
constexpr auto kKernels = std::to_array<tutti_kernel_t>({
    {sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_ANY, 0, nullptr, "tutti_mesh", tutti_mesh_image},
    {sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_ANY, 0, nullptr, "tutti_mesh_open", tutti_mesh_image},
});

constexpr bool has_two_shots(std::uint32_t variant) { return variant <= kBroadcast; }
constexpr bool uses_copy_engines(std::uint32_t variant) { return variant >= kCopiedAllGather; }
constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t unit) { return (value + unit - 1) / unit; }
std::uint64_t address_of(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }

const char* reason_to_decline(std::uint32_t variant, const tutti_topology_t& topology, const tutti_call_facts_t& call) {
  if (std::cmp_greater(topology.rank_count, kMostRanks)) return "a mesh has at most 72 ranks";
  if (topology.inner_class == TUTTI_LINK_THROUGH_HOST) return "a mesh needs peer access";
  if ((call.flags & TUTTI_FACT_PRESCALE) != 0 && call.op != TUTTI_SUM) return "a mesh prescales only sums";
  if (uses_copy_engines(variant) && (call.flags & TUTTI_FACT_ZERO_COPY) == 0) return "copy engines need windows";
  return nullptr;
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
  // Selection may not know which buffers are registered. Without windows, the price lies between that of all and of
  // none. Staging adds steps, but bytes only where memory itself is the link.
  if ((call->flags & TUTTI_FACT_ZERO_COPY) == 0 && variant != kAllToAllV) {
    hops += 1.6;
    if (topology->inner_class == TUTTI_LINK_SAME_GPU) bytes *= 1.5;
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
Span cut(const tutti_extent_t& extent, Call& call) {
  const std::uint64_t share = divide_up(extent.bytes, call.lanes);
  const std::uint64_t pieces = std::max<std::uint64_t>(divide_up(share, call.slot_bytes), 1);
  call.pieces = std::max(call.pieces, static_cast<std::uint32_t>(pieces));
  return {extent.offset, extent.bytes, divide_up(divide_up(share, pieces), kRowBytes) * kRowBytes};
}

void describe(const tutti_native_call_t& given, Call& call) {
  const auto ranks = static_cast<std::uint32_t>(given.device.rank_count);
  call.device = given.device;
  call.peer_send = given.peer_send;
  call.peer_recv = given.peer_recv;
  call.send = address_of(given.send);
  call.recv = address_of(given.recv);
  call.prescale = given.prescale;
  call.deferred_prescale = given.deferred_prescale;
  call.lanes = given.lanes;
  call.flow = kFlows.at(given.variant);
  call.cells = call.flow == Flow::kInputToAll ? 1 : ranks + 1;
  call.slot_bytes = static_cast<std::uint32_t>((kAreaBytes - kCounterBytes) / call.lanes / call.cells / kSlots /
                                               kRowBytes * kRowBytes);
  call.root = given.root;
  call.dtype = given.dtype;
  call.op = given.op;
  call.element_bytes = given.element_bytes;
  call.prescales = (given.flags & TUTTI_FACT_PRESCALE) != 0;
  call.checks_sizes = given.variant == kAllToAllV;
  call.has_result = given.variant == kBroadcast && given.root == given.device.rank && given.send == given.recv;
  const bool folds = given.op != TUTTI_NO_OP;
  std::uint64_t bytes = 0;
  for (std::uint32_t peer = 0; peer < ranks; ++peer) {
    const Part& part = std::span{call.parts}[peer] = {cut(extent_of(given, peer, true), call),
                                                      cut(extent_of(given, peer, false), call)};
    call.misaligned_send = call.misaligned_send || (folds && (call.send + part.send.offset) % kVectorBytes != 0);
    bytes += part.recv.bytes;
  }
  call.misaligned_recv = folds && call.recv % kVectorBytes != 0;
  call.streams = bytes > kStreamingBytes ? kStreams : 0;
}

const char* launch(const tutti_services_t& services, Kernel kernel, std::uint32_t blocks, bool early,
                   const void* parameter, std::size_t bytes) {
  const tutti_launch_t launch{.struct_size = sizeof launch,
                              .flags = early ? std::uint32_t{TUTTI_LAUNCH_EARLY} : 0U,
                              .kernel = kernel,
                              .grid = {blocks},
                              .block = {kThreads},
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
  const Part& own = std::span{call.parts}[rank];
  const std::uint64_t block = own.recv.bytes;
  // In place, each rank's input is a block further on.
  const std::uint64_t step = call.send == call.recv + own.recv.offset && given.variant == kCopiedAllGather ? block : 0;
  const std::uint64_t first = window.offset + own.send.offset - (rank * step);
  const std::uint64_t reach = ((ranks - 1) * step) + block;
  if (block == 0 || window.base == nullptr || first > window.part_bytes || reach > window.part_bytes - first)
    return nullptr;

  call.copied_from = address_of(window.base) + first;
  call.copied_stride = window.stride + step;
  const char* fault = nullptr;
  for (std::uint32_t i = 0; i < ranks && fault == nullptr; ++i) {
    const std::uint32_t peer = (rank + i) % ranks;
    const std::uint64_t from = i == 0 ? call.send + own.send.offset : call.copied_from + (peer * call.copied_stride);
    std::byte* const to = static_cast<std::byte*>(given.recv) + (peer * block);
    if (from != address_of(to)) fault = services.copy(&services, to, reinterpret_cast<const void*>(from), block);
  }
  return fault;
}

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& given = *batch->calls[0];
  Call call{};
  describe(given, call);
  const char* fault =
      services->mailbox(services, 0, std::min(services->lanes, kMostLanes), kOpeningWords, &call.mailbox);
  if (fault == nullptr) fault = services->symmetric(services, 0, kAreaBytes, &call.area);
  const bool copies = uses_copy_engines(given.variant);
  if (fault == nullptr && copies) {
    const Opening opening{call.device, call.mailbox};
    call.is_counted = true;
    fault = launch(*services, kOpen, 1, true, &opening, sizeof opening);
    if (fault == nullptr) fault = enqueue_copies(*services, given, call);
  }
  if (fault != nullptr) return fault;
  return launch(*services, kMove, std::min(call.lanes, batch->blocks), !copies, &call,
                offsetof(Call, parts) + (given.device.rank_count * sizeof(Part)));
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
