// The module "probe": a variant for each service and flag of native variants. The parameter `fault` plants a fault.
#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <utility>

#include "parameters.hpp"

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long probe_image[];  // NOLINT(modernize-avoid-c-arrays)
#else
constexpr const char* probe_image = "";  // Only the fake driver loads it.
#endif

namespace tutti::test::native {
namespace {

enum Variant : std::uint8_t { kSignalled, kPulled, kPushed, kComposed };

constexpr std::uint32_t kNative = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_REPRODUCIBLE;
constexpr auto kVariants = std::to_array<tutti_variant_t>({
    {sizeof(tutti_variant_t), kNative, "signalled", "all_reduce"},
    {sizeof(tutti_variant_t), kNative | TUTTI_VARIANT_PEER_SEND, "pulled", "all_reduce"},
    {sizeof(tutti_variant_t), kNative | TUTTI_VARIANT_PEER_RECV, "pushed", "all_gather"},
    {sizeof(tutti_variant_t), kNative | TUTTI_VARIANT_COMPOSITE, "composed", "all_reduce"},
});

#define TUTTI_TEST_ROW(name, Parameter) \
  tutti_kernel_t{sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_ANY, 0, nullptr, #name, probe_image},
constexpr std::array kKernels{TUTTI_TEST_KERNELS(TUTTI_TEST_ROW)};

/// Those of the kernel in their enum's order, and then those of the host code.
constexpr std::array<std::string_view, 13> kFaults{
    "none", "overrun",  "underrun", "alignment",     "in_place",      "replay", "impatient",
    "deaf", "unsigned", "gives_up", "ignores_error", "wrong_service", "nothing"};
enum HostFault : std::uint8_t { kGivesUp = 9, kIgnoresError, kWrongService, kNothing };

struct State {
  std::uint64_t calls = 0;
  bool loaded = false;
  bool introduced = false;
};

void estimate(void* /*user_data*/, std::uint32_t variant, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  const bool suits = call->dtype == TUTTI_F32 && (variant == kPushed || call->op == TUTTI_SUM) &&
                     std::cmp_less_equal(topology->rank_count, kMostRanks) &&
                     (variant != kSignalled || call->count <= kSlotElements);
  if (variant != kComposed && !suits) answer->declined = "it serves only some sums of f32";
  answer->shape.parts = variant == kPulled ? 3 : 1;
  std::span{answer->hops}[topology->outer_class] = 1000;  // It must never win unasked.
}

const char* prepare(void* /*user_data*/, void* /*state*/, std::uint32_t /*variant*/, const tutti_call_facts_t* call,
                    const tutti_buffer_t* /*operands*/, std::uint32_t /*operand_count*/, void* arguments) {
  const auto* const fault = std::ranges::find(kFaults, call->param_count == 0 ? "none" : call->params->value);
  *static_cast<std::uint8_t*>(arguments) = static_cast<std::uint8_t>(fault - kFaults.begin());
  return fault == kFaults.end() ? "no such fault" : nullptr;
}

/// A reduction to rank 0's scratch memory, and a broadcast from there.
const char* compose(const tutti_services_t* services, const tutti_native_call_t& call, std::uint8_t fault) {
  if (tutti_symmetric_t memory; fault == kWrongService) return services->symmetric(services, 0, 8, &memory);
  if (fault == kNothing) return nullptr;
  void* scratch = nullptr;
  if (const char* error = services->scratch(services, call.count * call.element_bytes, &scratch)) return error;
  const tutti_subcall_t reduce{sizeof reduce, 0,          "reduce",   "direct", call.send,
                               scratch,       call.count, call.dtype, call.op};
  const tutti_subcall_t broadcast{sizeof broadcast, 0,         "broadcast", nullptr,
                                  scratch,          call.recv, call.count,  call.dtype};
  // It would never end if a composite could serve it.
  const tutti_subcall_t again{sizeof again, 0, "all_reduce", "probe/composed", nullptr,
                              nullptr,      0, TUTTI_F32,    TUTTI_SUM};
  for (const tutti_subcall_t& each : {reduce, broadcast, again}) {
    if (const char* error = services->collective(services, &each)) return error;
  }
  return nullptr;
}

const char* introduce(const tutti_services_t* services) {
  const std::int32_t own = 7 * services->rank;
  std::array<std::int32_t, kMostRanks> all{};
  if (const char* error = services->exchange(services, &own, sizeof own, all.data())) return error;
  for (std::int32_t rank = 0; rank < services->topology->rank_count; ++rank) {
    if (all.at(rank) != 7 * rank) return "the exchange gave wrong bytes";
  }
  return nullptr;
}

const char* enqueue(void* /*user_data*/, void* own, const tutti_services_t* services, const tutti_batch_t* batch) {
  State& state = *static_cast<State*>(own);
  const tutti_native_call_t& call = *batch->calls[0];
  const std::uint8_t fault = *static_cast<const std::uint8_t*>(call.arguments);
  if (call.variant == kComposed) return compose(services, call, fault);
  if (!state.loaded) return "`load` has not run";
  if (fault == kGivesUp) return services->fault(services, std::to_array("the module gave up").data());
  if (call.variant == kPushed && !std::exchange(state.introduced, true)) {
    if (const char* error = introduce(services)) return error;
  }

  Sum sum{.device = call.device,
          .peers = call.variant == kPushed ? call.peer_recv : call.peer_send,
          .send = static_cast<const float*>(call.send),
          .recv = static_cast<float*>(call.recv),
          .count = call.count,
          .calls = static_cast<std::uint64_t*>(batch->home_state),
          .calls_on_host = ++state.calls,
          .fault = static_cast<Fault>(fault)};
  if (fault == kIgnoresError) return services->mailbox(services, 0, 0, 0, &sum.mailbox), nullptr;
  if (const char* error = services->mailbox(services, 0, services->lanes, 1, &sum.mailbox)) return error;
  if (const char* error = services->symmetric(services, 0, kSignalledBytes, &sum.memory)) return error;
  const tutti_launch_t launch{.struct_size = sizeof launch,
                              .kernel = call.variant,
                              .grid = {call.lanes},
                              .block = {kThreads},
                              .parameter = &sum,
                              .parameter_bytes = sizeof sum};
  return services->launch(services, &launch);
}

const char* make_state(void* /*user_data*/, const tutti_topology_t* /*topology*/, std::int32_t /*rank*/, void** state) {
  return (*state = new (std::nothrow) State) == nullptr ? "out of memory" : nullptr;
}

constexpr tutti_module_t kModule{
    .struct_size = sizeof(tutti_module_t),
    .abi_version = TUTTI_MODULE_ABI,
    .kernel_abi_version = TUTTI_KERNEL_ABI,
    .name = "probe",
    .variants = kVariants.data(),
    .kernels = kKernels.data(),
    .variant_count = kVariants.size(),
    .kernel_count = kKernels.size(),
    .home_state_bytes = sizeof(std::uint64_t),
    .estimate = estimate,
    .state_create = make_state,
    .state_destroy = [](void* /*user_data*/, void* state) { delete static_cast<State*>(state); },
    .prepare = prepare,
    .enqueue = enqueue,
    .load = [](void* /*user_data*/, void* state, const tutti_topology_t* topology) -> const char* {
      static_cast<State*>(state)->loaded = topology->rank_count > 1;
      return nullptr;
    }};

}  // namespace
}  // namespace tutti::test::native

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) { return &tutti::test::native::kModule; }
