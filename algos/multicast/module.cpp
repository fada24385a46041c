// Long collectives in which an NVSwitch sums the ranks' data and copies it to all. It is a native module, and uses
// nothing that a vendor's cannot.
#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

#include "parameters.hpp"

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_multicast_image[];  // NOLINT(modernize-avoid-c-arrays)
#else
constexpr const char* tutti_multicast_image = "";  // Only a fake driver loads it.
#endif

namespace tutti::algos::multicast {
namespace {

/// A rank's staging memory. With 8 ranks, 16 lanes have cells of the full size in it.
constexpr std::uint64_t kAreaBytes = std::uint64_t{24} << 20U;
constexpr std::uint32_t kMostLanes = 32;
/// A call takes no further lane for fewer bytes.
constexpr double kLeastLaneBytes = 32 << 10;
/// A cell is at least what a warp moves with one instruction.
constexpr std::uint64_t kLeastCellVectors = 32;
static_assert(kLeastCellVectors * kVectorBytes * kThreads * kSlots * kMostLanes <= kAreaBytes);

constexpr std::uint32_t kFlags = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_MULTICAST | TUTTI_VARIANT_NARROWS;
/// In the order of Collective.
constexpr auto kVariants = std::to_array<tutti_variant_t>({
    {sizeof(tutti_variant_t), kFlags, "two_shot", "all_reduce"},
    {sizeof(tutti_variant_t), kFlags, "one_shot", "reduce_scatter"},
    {sizeof(tutti_variant_t), kFlags, "one_shot", "all_gather"},
});

#define TUTTI_MULTICAST_ROW(name, ...) \
  tutti_kernel_t{sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_ANY, 0, nullptr, #name, tutti_multicast_image},
constexpr std::array kKernels{TUTTI_MULTICAST_KERNELS(TUTTI_MULTICAST_ROW)};
enum Kernel : std::uint8_t { kCopy, kSumF32, kSumF16, kSumBf16, kAvgF32, kAvgF16, kAvgBf16, kNoKernel };

Kernel kernel_for(tutti_dtype_t dtype, tutti_op_t op) {
  if (op == TUTTI_NO_OP) return kCopy;
  if (op != TUTTI_SUM && op != TUTTI_AVG) return kNoKernel;
  if (dtype == TUTTI_F32) return op == TUTTI_SUM ? kSumF32 : kAvgF32;
  if (dtype == TUTTI_F16) return op == TUTTI_SUM ? kSumF16 : kAvgF16;
  if (dtype == TUTTI_BF16) return op == TUTTI_SUM ? kSumBf16 : kAvgBf16;
  return kNoKernel;
}

/// The caller's bytes that a staged vector stands for.
constexpr std::uint32_t unit_bytes(Kernel kernel) { return kernel == kAvgF16 ? kVectorBytes / 2 : kVectorBytes; }
constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t unit) { return (value + unit - 1) / unit; }

const char* reason_to_decline(const tutti_topology_t& topology, Kernel kernel) {
  if (std::cmp_greater(topology.rank_count, kThreads)) return "multicast serves at most 512 ranks";
  if (topology.inner_class == TUTTI_LINK_THROUGH_HOST) return "multicast needs peer access";
  return kernel == kNoKernel ? "multicast only sums and averages f32, f16 and bf16" : nullptr;
}

/// What a GPU's links carry in their busier direction, in parts. Through the switch, a sum takes every part from each
/// GPU, its own too, and brings one back; a store to all does the reverse. The loops move one part for each peer.
double parts_on_links(Collective collective, const tutti_topology_t& topology) {
  const double ranks = topology.rank_count;
  const bool has_two_shots = collective == Collective::kAllReduce;
  if (topology.multicast == TUTTI_MULTICAST_ON) return has_two_shots ? ranks + 1 : ranks;
  // Through a PCIe root, reads and traffic among all pairs are slower than a ring's writes.
  return (ranks - 1) * (has_two_shots ? 2 : 1) * (topology.inner_class == TUTTI_LINK_PCIE ? 2 : 1);
}

void estimate(void* /*user_data*/, std::uint32_t variant, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  const Kernel kernel = kernel_for(call->dtype, call->op);
  answer->declined = reason_to_decline(*topology, kernel);
  if (answer->declined != nullptr) return;
  const auto collective = static_cast<Collective>(variant);
  const double ranks = topology->rank_count;
  const double block = static_cast<double>(call->count) * call->element_bytes * kVectorBytes / unit_bytes(kernel);
  const double part = collective == Collective::kAllReduce ? block / ranks : block;
  answer->shape.parts = static_cast<std::uint32_t>(std::clamp<double>(part * ranks / kLeastLaneBytes, 1, kMostLanes));
  answer->shape.wires = 1U << TUTTI_WIRE_BULK;
  // Two barriers, the way to the peers and back, and a copy at one end or at both. None of this has been timed.
  std::span{answer->hops}[topology->inner_class] = collective == Collective::kAllReduce ? 6 : 5;
  std::span{answer->bytes}[topology->inner_class] = part * parts_on_links(collective, *topology);
}

/// All ranks cut a call alike, since this looks at no pointer.
Call describe(const tutti_native_call_t& given, std::uint64_t unit) {
  const auto collective = static_cast<Collective>(given.variant);
  const std::uint64_t ranks = given.device.rank_count;
  const std::uint64_t block = given.count * given.element_bytes;
  const bool splits = collective == Collective::kAllReduce;
  const std::uint64_t row = kLeastCellVectors * unit;
  const std::uint64_t part_bytes = splits ? divide_up(block, ranks * row) * row : block;

  const std::uint64_t share = std::max(divide_up(part_bytes, unit * given.lanes), kLeastCellVectors);
  const std::uint64_t room = std::bit_floor(kAreaBytes / kVectorBytes / kSlots / given.lanes / ranks);
  const std::uint64_t cell = std::min({std::bit_ceil(share), room, std::uint64_t{kRows} * kThreads});
  return {.device = given.device,
          .input = reinterpret_cast<std::uint64_t>(given.send),
          .output = reinterpret_cast<std::uint64_t>(given.recv),
          .bytes = splits ? block : block * ranks,
          .part_bytes = part_bytes,
          .pieces = divide_up(share, cell),
          .lanes = given.lanes,
          .cell_bits = static_cast<std::uint32_t>(std::countr_zero(cell)),
          .collective = collective};
}

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& given = *batch->calls[0];
  const Kernel kernel = kernel_for(given.dtype, given.op);
  Call call = describe(given, unit_bytes(kernel));
  if (const char* fault = services->mailbox(services, 0, std::min(services->lanes, kMostLanes), 0, &call.barriers))
    return fault;
  if (const char* fault = services->multicast(services, 0, kAreaBytes, &call.area)) return fault;
  const tutti_launch_t launch{.struct_size = sizeof launch,
                              .flags = TUTTI_LAUNCH_EARLY,
                              .kernel = kernel,
                              .grid = {std::min(call.lanes, batch->blocks)},
                              .block = {kThreads},
                              .parameter = &call,
                              .parameter_bytes = sizeof call};
  return services->launch(services, &launch);
}

constexpr tutti_module_t kModule{.struct_size = sizeof(tutti_module_t),
                                 .abi_version = TUTTI_MODULE_ABI,
                                 .kernel_abi_version = TUTTI_KERNEL_ABI,
                                 .version = TUTTI_VERSION,
                                 .name = "multicast",
                                 .variants = kVariants.data(),
                                 .kernels = kKernels.data(),
                                 .variant_count = kVariants.size(),
                                 .kernel_count = kKernels.size(),
                                 .estimate = estimate,
                                 .enqueue = enqueue};

}  // namespace
}  // namespace tutti::algos::multicast

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) { return &tutti::algos::multicast::kModule; }
