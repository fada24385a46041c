// A one-shot all-reduce between two barriers: every rank reads all ranks' inputs where they lie, and sums them itself.
//
//   TUTTI_MODULE_PATH=./barrier_all_reduce.so TUTTI_ALGORITHM=barrier_all_reduce tutti run --nccl -n 8 python serve.py

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <tutti/module.h>

#include <algorithm>
#include <cstdint>
#include <tutti/device.cuh>

namespace {

constexpr int kMaxRanks = 8;
constexpr uint64_t kMaxBytes = 1 << 20;  // Each rank reads every input whole, which only pays for short calls.
constexpr uint32_t kMaxLanes = 64;       // A lane is one block, which meets only the same block of each peer.
constexpr uint32_t kMaxThreads = 512;
constexpr uint32_t kPacksPerLane = 128;  // Few, since one multiprocessor has only so many loads in flight.
constexpr uint32_t kTilePacks = 2560;    // 40 KiB of shared memory, where sums wait for the end barrier.

// What one 16-byte load brings.
template <typename T>
struct alignas(16) Pack {
  static constexpr uint32_t kSize = 16 / sizeof(T);
  T values[kSize];
};

// Loads past the L1 cache, which nothing keeps coherent with a peer's writes.
template <typename T>
__device__ __forceinline__ Pack<T> load_pack(const T* base, uint32_t index) {
  const uint4 bits = __ldcg(reinterpret_cast<const uint4*>(base) + index);
  Pack<T> pack;
  memcpy(&pack, &bits, sizeof pack);
  return pack;
}

// Adds in f32 and in rank order, and rounds once, so that all ranks get the same bits on either path below.
template <typename T, int kRanks, typename ValueOf>
__device__ __forceinline__ T sum_of_ranks(ValueOf value_of) {
  auto sum = static_cast<float>(value_of(0));
#pragma unroll
  for (int rank = 1; rank < kRanks; ++rank) sum += static_cast<float>(value_of(rank));
  return static_cast<T>(sum);
}

// The rank count is a template parameter so that the loads from all ranks are in flight together, in registers.
template <typename T, int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 2)  // Two, to leave room for the kernel that is launched early.
    all_reduce(const __grid_constant__ tutti_device_call_t call, const __grid_constant__ tutti_mailbox_t mailbox,
               const __grid_constant__ tutti_peer_buffer_t send, void* recv, uint32_t count, uint32_t lane_packs) {
  tutti::gpu::await_stream();
  tutti::gpu::Barrier barrier{call, mailbox, blockIdx.x};

  // The start barrier: every input is ready. It also brings the inputs' addresses, which only their owners know.
  __shared__ const T* opened[kRanks];
  if (!barrier.open(send, opened)) return;
  tutti::gpu::admit_next_kernel();  // No sooner: it could take the room that a late rank on this GPU needs.

  const T* inputs[kRanks];
  auto address_bits = reinterpret_cast<uintptr_t>(recv);
#pragma unroll
  for (int rank = 0; rank < kRanks; ++rank) address_bits |= reinterpret_cast<uintptr_t>(inputs[rank] = opened[rank]);
  // A variant cannot decline by pointers. If any buffer is misaligned, every pack goes element by element.
  const uint32_t whole_packs = address_bits % 16 == 0 ? count / Pack<T>::kSize : 0;
  const uint32_t begin = blockIdx.x * lane_packs + threadIdx.x;

  __shared__ Pack<T> sums[kTilePacks];
#pragma unroll 1
  for (uint32_t done = 0; done < lane_packs; done += kTilePacks) {
    const uint32_t packs = min(kTilePacks, lane_packs - done);
#pragma unroll 1
    for (uint32_t i = threadIdx.x, pack = begin + done; i < packs; i += blockDim.x, pack += blockDim.x) {
      if (pack < whole_packs) {
        Pack<T> loaded[kRanks], sum;
#pragma unroll
        for (int rank = 0; rank < kRanks; ++rank) loaded[rank] = load_pack(inputs[rank], pack);
#pragma unroll
        for (uint32_t k = 0; k < Pack<T>::kSize; ++k)
          sum.values[k] = sum_of_ranks<T, kRanks>([&](int rank) { return loaded[rank].values[k]; });
        sums[i] = sum;
        continue;
      }
#pragma unroll 1
      for (uint32_t k = 0, at = pack * Pack<T>::kSize; k < Pack<T>::kSize && at < count; ++k, ++at)
        sums[i].values[k] = sum_of_ranks<T, kRanks>([&](int rank) { return __ldcg(inputs[rank] + at); });
    }

    // The end barrier: peers are done reading this tile of the input, which the output may now replace, and the caller
    // too once the kernel ends. No peer reads what we write, so it needs no fence.
    if (!barrier.sync<tutti::gpu::Ordering::kArrival>()) return;
#pragma unroll 1
    for (uint32_t i = threadIdx.x, pack = begin + done; i < packs; i += blockDim.x, pack += blockDim.x) {
      if (pack < whole_packs) static_cast<Pack<T>*>(recv)[pack] = sums[i];
#pragma unroll 1
      for (uint32_t k = 0, at = pack * Pack<T>::kSize; pack >= whole_packs && k < Pack<T>::kSize && at < count; ++k)
        static_cast<T*>(recv)[at++] = sums[i].values[k];
    }
  }
}

using Kernel = decltype(&all_reduce<float, 2>);
template <typename T>
constexpr Kernel kKernels[] = {all_reduce<T, 2>, all_reduce<T, 3>, all_reduce<T, 4>, all_reduce<T, 5>,
                               all_reduce<T, 6>, all_reduce<T, 7>, all_reduce<T, 8>};

// Returns null for a call that no kernel serves.
Kernel find_kernel(tutti_dtype_t dtype, int ranks) {
  if (ranks < 2 || ranks > kMaxRanks) return nullptr;
  if (dtype == TUTTI_F32) return kKernels<float>[ranks - 2];
  if (dtype == TUTTI_F16) return kKernels<__half>[ranks - 2];
  return dtype == TUTTI_BF16 ? kKernels<__nv_bfloat16>[ranks - 2] : nullptr;
}

constexpr uint32_t divide_up(uint64_t a, uint32_t b) { return static_cast<uint32_t>((a + b - 1) / b); }
const char* fault_of(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

void estimate(void* /*user_data*/, uint32_t /*variant*/, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  if (call->op != TUTTI_SUM || find_kernel(call->dtype, topology->rank_count) == nullptr) {
    answer->declined = "it only sums f32, f16 and bf16 among 2 to 8 ranks";
  } else if (call->count > kMaxBytes / call->element_bytes) {
    answer->declined = "it serves at most 1 MiB";
  } else if (topology->inner_class == TUTTI_LINK_THROUGH_HOST) {
    answer->declined = "it needs peer access";
  } else {
    const uint64_t bytes = call->count * call->element_bytes;
    answer->shape.parts = std::clamp(divide_up(bytes, 16 * kPacksPerLane), 1U, kMaxLanes);
    answer->shape.wires = 1U << TUTTI_WIRE_PULL;
    answer->hops[topology->inner_class] = 2;  // The barriers.
    answer->bytes[topology->inner_class] = static_cast<double>(bytes) * (topology->rank_count - 1);
  }
}

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& call = *batch->calls[0];
  // Sized for the widest call, since other sizes would name another mailbox.
  const uint32_t most_lanes = std::min(services->lanes, kMaxLanes);
  tutti_mailbox_t mailbox;
  if (const char* fault = services->mailbox(services, /*key=*/0, most_lanes, /*packets=*/0, &mailbox)) return fault;

  // The library may have granted fewer lanes than estimate() asked for. Take the fewest passes, evenly filled.
  const uint32_t lane_packs = std::max(divide_up(call.count * call.element_bytes, 16 * call.lanes), 1U);
  const uint32_t warps = divide_up(lane_packs, 32 * divide_up(lane_packs, kMaxThreads));
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = (batch->flags & TUTTI_LAUNCH_EARLY) != 0;
  const cudaLaunchConfig_t config{call.lanes, 32 * warps, 0, static_cast<cudaStream_t>(batch->stream), &early, 1};
  return fault_of(cudaLaunchKernelEx(&config, find_kernel(call.dtype, call.device.rank_count), call.device, mailbox,
                                     call.peer_send, call.recv, static_cast<uint32_t>(call.count), lane_packs));
}

// Loading a kernel at its first launch would wait for running kernels, which may be waiting for this rank.
const char* load(void* /*user_data*/, void* /*state*/, const tutti_topology_t* topology) {
  cudaFuncAttributes attributes;
  for (const tutti_dtype_t dtype : {TUTTI_F32, TUTTI_F16, TUTTI_BF16}) {
    const Kernel kernel = find_kernel(dtype, topology->rank_count);
    if (kernel != nullptr && cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess) break;
  }
  return fault_of(cudaGetLastError());
}

}  // namespace

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  // The library copies an input that is neither registered nor in a window to where peers reach it.
  static const tutti_variant_t kVariant{
      .struct_size = sizeof kVariant,
      .flags = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_PEER_SEND | TUTTI_VARIANT_IN_PLACE | TUTTI_VARIANT_REPRODUCIBLE,
      .name = "one_shot",
      .collective = "all_reduce"};
  static const tutti_module_t kModule{.struct_size = sizeof kModule,
                                      .abi_version = TUTTI_MODULE_ABI,
                                      .kernel_abi_version = TUTTI_KERNEL_ABI,
                                      .version = 1,
                                      .name = "barrier_all_reduce",
                                      .variants = &kVariant,
                                      .variant_count = 1,
                                      .estimate = estimate,
                                      .enqueue = enqueue,
                                      .load = load};
  return &kModule;
}
