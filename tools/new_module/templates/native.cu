// An all-reduce of f32 with a kernel of its own: each rank sends every value to all ranks, and sums what it gets.
//
// Around the kernel, the library selects, orders streams and graphs, stages memory and watches the call.
// <tutti/module.h> and <tutti/device.cuh> are the reference, and Tutti's docs/native-modules.md the guide.
#include <tutti/module.h>

#include <algorithm>
#include <cstdint>
#include <tutti/device.cuh>

namespace {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kMaxLanes = 8;  // A lane is one block, which meets only the same block of each peer.
constexpr uint64_t kMaxCount = 1 << 18;

// Wait only through <tutti/device.cuh>: its waits end when a peer dies or makes another call. A mailbox also keeps its
// counters on the GPU, so a graph replays.
__global__ void all_reduce(const __grid_constant__ tutti_device_call_t call,
                           const __grid_constant__ tutti_mailbox_t mailbox, const float* send, float* recv,
                           uint32_t count) {
  tutti::gpu::await_stream();
  tutti::gpu::Mailbox box{call, mailbox, blockIdx.x};
  // A call of no elements has one round too, so that the ranks check it against each other.
  for (uint32_t first = blockIdx.x * kThreads; first < count || first == 0; first += gridDim.x * kThreads) {
    const uint32_t i = first + threadIdx.x;
    const float own = i < count ? send[i] : 0;
    for (int peer = 0; peer < call.rank_count; ++peer) box.send(peer, threadIdx.x, __float_as_uint(own));
    float sum = -0.0F;  // In rank order, so that all ranks get the same bits.
    for (int peer = 0; peer < call.rank_count; ++peer)
      sum += __uint_as_float(static_cast<uint32_t>(box.receive(peer, threadIdx.x)));
    if (i < count) recv[i] = sum;
    if (!box.advance(kThreads)) return;
  }
}

const char* fault_of(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

// Declines a call with a reason, or states its cost; the cheapest variant of all modules runs. It sees no pointers, so
// the kernel must serve any alignment, and calls in place.
void estimate(void* /*user_data*/, uint32_t /*variant*/, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  if (call->dtype != TUTTI_F32 || call->op != TUTTI_SUM || call->count > kMaxCount) {
    answer->declined = "it only sums up to 1 MiB of f32";
    return;
  }
  const auto count = static_cast<uint32_t>(call->count);
  answer->shape.parts = std::clamp((count + kThreads - 1) / kThreads, 1U, kMaxLanes);  // The lanes that it wants.
  answer->shape.wires = 1U << TUTTI_WIRE_FLAGGED;
  answer->hops[topology->inner_class] = 1;
  answer->bytes[topology->inner_class] = 8.0 * count * (topology->rank_count - 1);  // A packet holds 8 bytes.
}

// Puts one call on its stream, which may be capturing. So it must not wait for the GPU, or free anything.
const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& call = *batch->calls[0];
  // Sized for the widest call, since other sizes would name another mailbox.
  const uint32_t most_lanes = std::min(services->lanes, kMaxLanes);
  tutti_mailbox_t mailbox;
  if (const char* fault = services->mailbox(services, /*key=*/0, most_lanes, kThreads, &mailbox)) return fault;

  const cudaLaunchConfig_t config{call.lanes, kThreads, 0, static_cast<cudaStream_t>(batch->stream), nullptr, 0};
  return fault_of(cudaLaunchKernelEx(&config, all_reduce, call.device, mailbox, static_cast<const float*>(call.send),
                                     static_cast<float*>(call.recv), static_cast<uint32_t>(call.count)));
}

// Loading a kernel at its first launch would wait for running kernels, which may be waiting for this rank.
const char* load(void* /*user_data*/, void* /*state*/, const tutti_topology_t* /*topology*/) {
  cudaFuncAttributes attributes;
  return fault_of(cudaFuncGetAttributes(&attributes, all_reduce));
}

}  // namespace

// The one function that a module exports.
const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  static const tutti_variant_t kVariant{.struct_size = sizeof kVariant,
                                        .flags = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_REPRODUCIBLE,
                                        .name = "one_shot",
                                        .collective = "all_reduce"};
  static const tutti_module_t kModule{.struct_size = sizeof kModule,
                                      .abi_version = TUTTI_MODULE_ABI,
                                      .kernel_abi_version = TUTTI_KERNEL_ABI,
                                      .version = 1,  // Raise it with each change: ranks must not mix two.
                                      .name = "new_module",
                                      .variants = &kVariant,
                                      .variant_count = 1,
                                      .estimate = estimate,
                                      .enqueue = enqueue,
                                      .load = load};
  return &kModule;
}
