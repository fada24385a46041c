// A lossy f32 sum that sends a byte an element: each group of 128 floats travels as 8-bit levels and one scale.
//
// Rank r sums part r and sends it back. A value is rounded on each of the two trips, by at most 1/254 of its group's
// largest magnitude, or 1/127 with the parameter `rounding=stochastic`. An infinity or NaN makes its whole group NaN.
#include <tutti/module.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <vector>

#include "codec.hpp"

#ifdef WITH_KERNEL
extern "C" const unsigned long long int8_all_reduce_image[];  // NOLINT(modernize-avoid-c-arrays)
#endif

namespace int8 {
namespace {

void estimate(void* /*user_data*/, std::uint32_t /*variant*/, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  if (call->dtype != TUTTI_F32 || call->op != TUTTI_SUM || (call->flags & TUTTI_FACT_PRESCALE) != 0) {
    answer->declined = "it only sums f32, without a prescale factor";
    return;
  }
  const auto ranks = static_cast<std::uint32_t>(topology->rank_count);
  const std::uint32_t messages = 2 * (ranks - 1);
  answer->shape = {
      .parts = ranks, .max_links = messages, .scratch_slots = 1, .granule = kGroup, .wire_bytes = sizeof(Packet)};
  answer->messages = messages;
  answer->hops[topology->outer_class] = 2;
  answer->bytes[topology->outer_class] = static_cast<double>(call->count) / ranks / kGroup * sizeof(Packet) * messages;
}

const char* plan(void* /*user_data*/, std::uint32_t /*variant*/, const tutti_topology_t* topology,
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
  const tutti_operand_t scratch{.kind = TUTTI_OPERAND_SCRATCH};
  Operands shares{input};
  Operands sums;
  for (int peer = 0; peer < topology->rank_count; ++peer) {
    if (peer == rank) continue;
    shares.push_back({.kind = TUTTI_OPERAND_LINK, .tag = 0, .index = peer});
    sums.push_back({.kind = TUTTI_OPERAND_LINK, .tag = 1, .index = peer});
    builder->add_channel(builder);
    add_step(peer, {input}, {shares.back()});
    builder->add_channel(builder);
    add_step(peer, {sums.back()}, {output});
  }
  // The sum waits in scratch, so the incoming links are free again even while an outgoing one is full.
  sums.push_back(output);
  builder->add_channel(builder);
  add_step(rank, shares, {scratch});
  add_step(rank, {scratch}, sums);
  return nullptr;
} catch (const std::bad_alloc&) {
  return "out of memory";
}

/// Gives each call on each rank a seed of its own, and the same ones on the next run.
struct State {
  std::uint64_t next_seed;
};

const char* state_create(void* /*user_data*/, const tutti_topology_t* /*topology*/, std::int32_t rank, void** state) {
  *state = new (std::nothrow) State{static_cast<std::uint64_t>(rank)};
  return *state == nullptr ? "out of memory" : nullptr;
}

void state_destroy(void* /*user_data*/, void* state) { delete static_cast<State*>(state); }

const char* prepare(void* /*user_data*/, void* state, std::uint32_t /*variant*/, const tutti_call_facts_t* call,
                    const tutti_buffer_t* /*operands*/, std::uint32_t /*operand_count*/, void* arguments) {
  Arguments prepared{};
  for (const tutti_param_t& param : std::span{call->params, call->param_count}) {
    const std::string_view value = param.value;
    if (std::string_view{param.key} != "rounding" || (value != "nearest" && value != "stochastic")) {
      return "its only parameter is `rounding`, which is `nearest` or `stochastic`";
    }
    prepared.stochastic = value == "stochastic";
  }
  prepared.seed = static_cast<State*>(state)->next_seed += TUTTI_MAX_RANKS;
  std::memcpy(arguments, &prepared, sizeof prepared);
  return nullptr;
}

/// Sums the sources. If the first destination is a link, the others get the rounded values that its peer will see.
void run_group(const tutti_host_step_t& step, const Arguments& arguments, std::size_t group) {
  const std::size_t first = group * kGroup;
  const std::size_t count = std::min<std::size_t>(kGroup, step.count - first);
  std::array<float, kGroup> values{};
  for (const tutti_host_operand_t& source : std::span{step.sources, step.source_count}) {
    if (source.kind == TUTTI_OPERAND_LINK) {
      const Packet& packet = static_cast<const Packet*>(source.data)[group];
      for (std::size_t i = 0; i < count; ++i) values[i] += decode(packet.levels[i], packet.scale);
    } else {
      for (std::size_t i = 0; i < count; ++i) values[i] += static_cast<const float*>(source.data)[first + i];
    }
  }

  Packet packet{};
  if (step.destinations[0].kind == TUTTI_OPERAND_LINK) {
    for (const float value : values) packet.scale = std::max(packet.scale, magnitude(value));
    packet.scale /= kLevels;
    for (std::size_t i = 0; i < count; ++i) {
      packet.levels[i] = encode(values[i], packet.scale, rounding_offset(arguments, step.first + first + i));
      values[i] = decode(packet.levels[i], packet.scale);
    }
  }

  for (const tutti_host_operand_t& target : std::span{step.destinations, step.destination_count}) {
    if (target.kind == TUTTI_OPERAND_LINK) {
      static_cast<Packet*>(target.data)[group] = packet;
    } else {
      std::copy_n(values.begin(), count, static_cast<float*>(target.data) + first);
    }
  }
}

void host_step(void* /*user_data*/, const tutti_host_step_t* step) {
  Arguments arguments{};
  std::memcpy(&arguments, step->arguments, sizeof arguments);
  for (std::size_t group = 0; group * kGroup < step->count; ++group) run_group(*step, arguments, group);
}

constexpr tutti_variant_t kVariant{.struct_size = sizeof(tutti_variant_t),
                                   .flags = TUTTI_VARIANT_LOSSY | TUTTI_VARIANT_OWN_STEPS,
                                   .name = "two_shot",
                                   .collective = "all_reduce"};

#ifdef WITH_KERNEL
constexpr std::array kKernels{tutti_kernel_t{.struct_size = sizeof(tutti_kernel_t),
                                             .dtype = TUTTI_F32,
                                             .op = TUTTI_SUM,
                                             .entry = "int8_all_reduce_f32",
                                             .image = int8_all_reduce_image}};
#else
constexpr std::array<tutti_kernel_t, 0> kKernels{};
#endif

constexpr tutti_module_t kModule{.struct_size = sizeof(tutti_module_t),
                                 .abi_version = TUTTI_MODULE_ABI,
                                 .kernel_abi_version = TUTTI_KERNEL_ABI,
                                 .version = 1,
                                 .name = "int8",
                                 .variants = &kVariant,
                                 .kernels = kKernels.data(),
                                 .variant_count = 1,
                                 .kernel_count = kKernels.size(),
                                 .estimate = estimate,
                                 .plan = plan,
                                 .state_create = state_create,
                                 .state_destroy = state_destroy,
                                 .prepare = prepare,
                                 .host_step = host_step};

}  // namespace
}  // namespace int8

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) { return &int8::kModule; }
