// A new collective, "all_reduce_rmsnorm", for tutti_call(): the end of a tensor-parallel transformer layer.
//
//   residual += sum of all ranks' send;   recv = residual / sqrt(row mean of residual² + epsilon) * weight
//
// Types: f32 and bf16. Parameters: `hidden`, the elements in a row, and `epsilon` (default 1e-6). Extra buffers: the
// residual, as long as `send`, and the weight, one row long.
#include <tutti/module.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <vector>

#include "row.hpp"

#ifdef WITH_KERNEL
extern "C" const unsigned long long fused_rmsnorm_image[];  // NOLINT(modernize-avoid-c-arrays)
#endif

namespace rmsnorm {
namespace {

enum Variant : std::uint8_t { kStaged, kZeroCopy, kNative };

template <typename Number>
bool parse_number(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end();
}

/// Returns what is wrong with the call, or null.
const char* parse(const tutti_call_facts_t& call, Arguments& arguments) {
  arguments = {.hidden = 0, .epsilon = 1e-6F};
  if ((call.dtype != TUTTI_F32 && call.dtype != TUTTI_BF16) || call.op != TUTTI_SUM ||
      (call.flags & TUTTI_FACT_PRESCALE) != 0) {
    return "it only sums f32 and bf16, without a prescale factor";
  }
  for (const tutti_param_t& param : std::span{call.params, call.param_count}) {
    const std::string_view key = param.key;
    const bool known = (key == "hidden" && parse_number(param.value, arguments.hidden)) ||
                       (key == "epsilon" && parse_number(param.value, arguments.epsilon) && arguments.epsilon >= 0);
    if (!known) return "its parameters are `hidden`, a whole number, and `epsilon`, a number of at least 0";
  }
  if (arguments.hidden == 0 || arguments.hidden % 8 != 0 || call.count % arguments.hidden != 0) {
    return "the parameter `hidden` must be a multiple of 8 that divides the count";
  }
  return nullptr;
}

constexpr std::uint32_t kMostLanes = 64;
/// kKernels starts with these, each for f32 and then for bf16.
enum NativeKernel : std::uint8_t { kFusePair, kFuseParts, kSumPair, kSumFour, kSumEights, kNormalise };

void estimate_native(const tutti_topology_t& topology, const tutti_call_facts_t& call, const Arguments& arguments,
                     tutti_estimate_t& answer) {
  if (topology.rank_count > 64 || !std::has_single_bit(static_cast<std::uint32_t>(topology.rank_count)))
    answer.declined = "its ranks are a power of two, up to 64";
  if (topology.inner_class == TUTTI_LINK_THROUGH_HOST) answer.declined = "it needs peer access";
  const double ranks = topology.rank_count;
  answer.shape.parts = static_cast<std::uint32_t>(std::min<std::uint64_t>(call.count / arguments.hidden, kMostLanes));
  answer.shape.wires = 1U << TUTTI_WIRE_FLAGGED;
  answer.hops[topology.inner_class] = topology.rank_count == 2 ? 1 : 2;
  answer.bytes[topology.inner_class] = static_cast<double>(call.count) * call.element_bytes * 2 * (ranks - 1) / ranks;
}

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& call = *batch->calls[0];
  Rows rows{.call = call.device,
            .send = call.send,
            .recv = call.recv,
            .residual = call.operands[kResidual],
            .weight = call.operands[kWeight],
            .lanes = call.lanes,
            .aligned = (reinterpret_cast<std::uintptr_t>(call.send) | reinterpret_cast<std::uintptr_t>(call.recv)) %
                           kPackBytes ==
                       0};
  std::memcpy(&rows.arguments, call.arguments, sizeof rows.arguments);
  rows.rows = call.count / rows.arguments.hidden;
  const auto ranks = static_cast<std::uint32_t>(call.device.rank_count);
  rows.column_bits = std::countr_zero(kCrew / ranks);
  // The sum of many rows has rounds twice as long as a row's. Longer ones would not stay in L2.
  const std::uint32_t packets = 2 * packets_of_crew(rows.column_bits);
  if (const char* fault = services->mailbox(services, 0, std::min(services->lanes, kMostLanes), packets, &rows.mailbox))
    return fault;
  const auto launch = [&](std::uint32_t kernel, std::uint32_t blocks, std::uint32_t threads) {
    const tutti_launch_t what{.struct_size = sizeof what,
                              .flags = TUTTI_LAUNCH_EARLY,
                              .kernel = (2 * kernel) + (call.dtype == TUTTI_F32 ? 0 : 1),
                              .grid = {blocks},
                              .block = {threads},
                              .parameter = &rows,
                              .parameter_bytes = sizeof rows};
    return services->launch(services, &what);
  };
  if (rows.rows <= call.lanes) return launch(ranks == 2 ? kFusePair : kFuseParts, batch->blocks, kCrew);
  const NativeKernel sum = ranks == 2 ? kSumPair : (ranks == 4 ? kSumFour : kSumEights);
  if (const char* fault = launch(sum, batch->blocks, std::min(packets / 2, kCrew))) return fault;
  return launch(kNormalise, static_cast<std::uint32_t>(std::min<std::uint64_t>(rows.rows, 1U << 16U)), kTeam);
}

void estimate(void* /*user_data*/, std::uint32_t variant, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  Arguments arguments{};
  answer->declined = parse(*call, arguments);
  if (answer->declined != nullptr) return;
  if (variant == kNative) return estimate_native(*topology, *call, arguments, *answer);
  const auto ranks = static_cast<std::uint32_t>(topology->rank_count);
  const std::uint32_t messages = (2 * (ranks - 1)) + (variant == kStaged ? 1 : 0);
  answer->shape = {.parts = ranks,
                   .wires = 1U << (variant == kStaged ? TUTTI_WIRE_BULK : TUTTI_WIRE_PULL),
                   .max_links = messages,
                   .granule = arguments.hidden};
  answer->messages = messages;
  answer->hops[topology->outer_class] = 2;
  answer->bytes[topology->outer_class] = static_cast<double>(call->count) * call->element_bytes / ranks * messages;
}

/// Rank r sums the rows of part r. Every rank normalises each row as its sum arrives.
const char* plan(void* /*user_data*/, std::uint32_t variant, const tutti_topology_t* topology,
                 const tutti_shape_t* /*shape*/, std::int32_t /*root*/, std::int32_t rank,
                 tutti_plan_builder_t* builder) try {
  using Operands = std::vector<tutti_operand_t>;
  const auto add_step = [&](int part, const Operands& from, const Operands& to) {
    const tutti_step_t step{.struct_size = sizeof step,
                            .part = static_cast<std::uint32_t>(part),
                            .source_count = static_cast<std::uint32_t>(from.size()),
                            .destination_count = static_cast<std::uint32_t>(to.size()),
                            .sources = from.data(),
                            .destinations = to.data()};
    builder->add_step(builder, &step);
  };
  const tutti_operand_t input{.kind = TUTTI_OPERAND_INPUT};
  const tutti_operand_t output{.kind = TUTTI_OPERAND_OUTPUT};
  const std::uint8_t wire = variant == kStaged ? TUTTI_WIRE_BULK : TUTTI_WIRE_PULL;
  Operands shares;
  Operands sums;
  for (int peer = 0; peer < topology->rank_count; ++peer) {
    shares.push_back(peer == rank ? input : tutti_operand_t{.kind = TUTTI_OPERAND_LINK, .wire = wire, .index = peer});
    if (peer != rank) {
      builder->add_channel(builder);
      add_step(peer, {input}, {shares.back()});
    }
    if (peer != rank || variant == kStaged) {
      sums.push_back({.kind = TUTTI_OPERAND_LINK, .wire = wire, .tag = 1, .index = peer});
      builder->add_channel(builder);
      add_step(peer, {sums.back()}, {output});
    }
  }
  builder->add_channel(builder);
  add_step(rank, shares, variant == kStaged ? sums : Operands{output});
  if (variant == kZeroCopy && !sums.empty()) {
    // The plain sum stays in the output until all peers have read it.
    add_step(rank, {output}, sums);
    add_step(rank, {output}, {output});
  }
  return nullptr;
} catch (const std::bad_alloc&) {
  return "out of memory";
}

const char* prepare(void* /*user_data*/, void* /*state*/, std::uint32_t /*variant*/, const tutti_call_facts_t* call,
                    const tutti_buffer_t* operands, std::uint32_t operand_count, void* arguments) {
  Arguments prepared{};
  if (const char* fault = parse(*call, prepared)) return fault;
  const auto holds = [&](Extra extra, std::uint64_t elements) {
    const tutti_buffer_t& buffer = operands[extra];
    return buffer.bytes >= elements * call->element_bytes &&
           reinterpret_cast<std::uintptr_t>(buffer.data) % kPackBytes == 0;
  };
  if (operand_count != kExtraCount || !holds(kResidual, call->count) || !holds(kWeight, prepared.hidden)) {
    return "it needs two operands, aligned to 16 bytes: a residual of `count` elements and a weight of `hidden`";
  }
  std::memcpy(arguments, &prepared, sizeof prepared);
  return nullptr;
}

template <typename Type, typename Stored = typename Type::Stored>
void fold(const tutti_host_step_t& step) {
  for (std::size_t i = 0; i < step.count; ++i) {
    float sum = Type::widen(static_cast<const Stored*>(step.sources[0].data)[i]);
    for (const tutti_host_operand_t& source : std::span{step.sources, step.source_count}.subspan(1)) {
      sum += Type::widen(static_cast<const Stored*>(source.data)[i]);
    }
    for (const tutti_host_operand_t& target : std::span{step.destinations, step.destination_count}) {
      static_cast<Stored*>(target.data)[i] = Type::narrow(sum);
    }
  }
}

template <typename Type, typename Stored = typename Type::Stored>
void normalise(const tutti_host_step_t& step) {
  Arguments arguments{};
  std::memcpy(&arguments, step.arguments, sizeof arguments);
  const auto* weight = static_cast<const Stored*>(step.operands[kWeight]);
  for (std::size_t first = 0; first < step.count; first += arguments.hidden) {
    const Stored* sum = static_cast<const Stored*>(step.sources[0].data) + first;
    Stored* residual = static_cast<Stored*>(step.operands[kResidual]) + step.first + first;
    Stored* out = static_cast<Stored*>(step.destinations[0].data) + first;
    std::array<float, kTeam> squares{};
    for (std::size_t i = 0; i < arguments.hidden; ++i) {
      residual[i] = Type::narrow(Type::widen(sum[i]) + Type::widen(residual[i]));
      squares[i * sizeof(Stored) / kPackBytes % kTeam] += Type::widen(residual[i]) * Type::widen(residual[i]);
    }
    for (std::size_t stride = 1; stride < kTeam; stride *= 2) {
      for (std::size_t i = 0; i < kTeam; i += 2 * stride) squares[i] += squares[i + stride];
    }
    const float factor = inverse_rms(squares[0], arguments);
    for (std::size_t i = 0; i < arguments.hidden; ++i) {
      out[i] = Type::narrow(Type::widen(residual[i]) * factor * Type::widen(weight[i]));
    }
  }
}

template <typename Type>
void run(const tutti_host_step_t& step) {
  normalises(step.source_count, step.destinations[0].kind) ? normalise<Type>(step) : fold<Type>(step);
}

void host_step(void* /*user_data*/, const tutti_host_step_t* step) {
  step->dtype == TUTTI_F32 ? run<tutti::kit::Float32>(*step) : run<tutti::kit::Bfloat16>(*step);
}

constexpr auto kVariants = std::to_array<tutti_variant_t>({
    {sizeof(tutti_variant_t), TUTTI_VARIANT_OWN_STEPS, "staged", "all_reduce_rmsnorm", "all_reduce"},
    {sizeof(tutti_variant_t), TUTTI_VARIANT_OWN_STEPS, "zero_copy", "all_reduce_rmsnorm", "all_reduce"},
#ifdef WITH_KERNEL
    {sizeof(tutti_variant_t), TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_NARROWS, "native", "all_reduce_rmsnorm",
     "all_reduce"},
#endif
});

#ifdef WITH_KERNEL
constexpr auto kKernels = std::to_array<tutti_kernel_t>({
    {sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, "native", "fused_rmsnorm_fuse_pair_f32", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, 0, "native", "fused_rmsnorm_fuse_pair_bf16", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, "native", "fused_rmsnorm_fuse_parts_f32", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, 0, "native", "fused_rmsnorm_fuse_parts_bf16", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, "native", "fused_rmsnorm_sum_pair_f32", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, 0, "native", "fused_rmsnorm_sum_pair_bf16", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, "native", "fused_rmsnorm_sum_four_f32", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, 0, "native", "fused_rmsnorm_sum_four_bf16", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, "native", "fused_rmsnorm_sum_eights_f32", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, 0, "native", "fused_rmsnorm_sum_eights_bf16", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, "native", "fused_rmsnorm_normalise_f32", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, 0, "native", "fused_rmsnorm_normalise_bf16", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, nullptr, "fused_rmsnorm_f32", fused_rmsnorm_image},
    {sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, 0, nullptr, "fused_rmsnorm_bf16", fused_rmsnorm_image},
});
#else
constexpr std::array<tutti_kernel_t, 0> kKernels{};
#endif

constexpr tutti_module_t kModule{.struct_size = sizeof(tutti_module_t),
                                 .abi_version = TUTTI_MODULE_ABI,
                                 .kernel_abi_version = TUTTI_KERNEL_ABI,
                                 .version = 2,
                                 .name = "fused_rmsnorm",
                                 .variants = kVariants.data(),
                                 .kernels = kKernels.data(),
                                 .variant_count = kVariants.size(),
                                 .kernel_count = kKernels.size(),
                                 .estimate = estimate,
                                 .plan = plan,
                                 .prepare = prepare,
                                 .host_step = host_step,
                                 .enqueue = enqueue};

}  // namespace
}  // namespace rmsnorm

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) { return &rmsnorm::kModule; }
