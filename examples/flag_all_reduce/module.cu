// A one-shot all-reduce with no barrier: every rank pushes its input to its peers in packets that carry their own
// flags, and polls its own memory for theirs. Half of each packet is flags, so it trades bandwidth for latency.
//
//   TUTTI_MODULE_PATH=./flag_all_reduce.so TUTTI_ALGORITHM=flag_all_reduce tutti run --nccl -n 8 python serve.py

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <tutti/module.h>

#include <algorithm>
#include <cstdint>
#include <tutti/device.cuh>

namespace {

using tutti::gpu::WarpMailbox;

constexpr int kMaxRanks = 8;
constexpr uint64_t kMaxBytes = 1 << 20;  // Each rank sends its whole input to every peer: only short calls gain.
constexpr uint32_t kMaxBlocks = 64;
constexpr uint32_t kWordsPerBlock = 128;  // Few, since one multiprocessor stores only so fast.
constexpr uint32_t kMaxThreads = 512;
// Each warp has a lane of the mailbox, and meets only the same warp of each peer. A round is one packet a thread.
constexpr uint32_t kWarp = 32;
constexpr uint32_t kLanesPerBlock = kMaxThreads / kWarp;

// A word is a packet's 8 bytes of payload.
template <typename T>
constexpr uint32_t kPerWord = 8 / sizeof(T);

// A variant cannot decline by pointers, so a misaligned or partial word goes element by element, padded with zeros.
template <typename T>
__device__ __forceinline__ uint64_t load_word(const T* data, uint32_t word, uint32_t whole_words, uint32_t count) {
  if (word < whole_words) return reinterpret_cast<const uint64_t*>(data)[word];
  T values[kPerWord<T>];
#pragma unroll
  for (uint32_t k = 0, i = word * kPerWord<T>; k < kPerWord<T>; ++k, ++i) values[k] = i < count ? data[i] : T{};
  uint64_t bits;
  memcpy(&bits, values, sizeof bits);
  return bits;
}

template <typename T>
__device__ __forceinline__ void store_word(T* data, uint32_t word, uint32_t whole_words, uint32_t count,
                                           const T (&values)[kPerWord<T>]) {
  if (word < whole_words) {
    uint64_t bits;
    memcpy(&bits, values, sizeof bits);
    reinterpret_cast<uint64_t*>(data)[word] = bits;
    return;
  }
#pragma unroll
  for (uint32_t k = 0, i = word * kPerWord<T>; k < kPerWord<T>; ++k, ++i) {
    if (i < count) data[i] = values[k];
  }
}

// The rank count is a template parameter so that the polls for all peers are in flight together, in registers. In place
// is safe: only the thread that read a word writes it. `whole_words` is 0 if a buffer of this rank is misaligned.
template <typename T, int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 2)  // Two, to leave room for the kernel that is launched early.
    all_reduce(const __grid_constant__ tutti_device_call_t call, const __grid_constant__ tutti_mailbox_t mailbox,
               const void* send, void* recv, uint32_t count, uint32_t whole_words) {
  // The other ranks, in order. Naming only those is cheaper in the polling loop than masking this rank out.
  const auto peer = [&](int i) { return i < call.rank ? i : i + 1; };
  const uint32_t index = threadIdx.x % kWarp;
  uint32_t word = blockIdx.x * blockDim.x + threadIdx.x;
  tutti::gpu::await_stream();
  // Before the mailbox reads its counter, so that the two share a trip to memory.
  uint64_t own = load_word(static_cast<const T*>(send), word, whole_words, count);
  WarpMailbox box{call, mailbox, blockIdx.x * kLanesPerBlock + threadIdx.x / kWarp};

  // Even a call of no elements has a round, in which the ranks check that they made the same call.
#pragma unroll 1
  do {
#pragma unroll
    for (int i = 0; i < kRanks - 1; ++i) box.send(peer(i), index, own);
    uint64_t words[kRanks - 1];
    box.receive_each(words, [&](int i) { return WarpMailbox::From{peer(i), index, /*wanted=*/true}; });
    tutti::gpu::admit_next_kernel();  // No sooner: it could take the room that a late rank on this GPU needs.

    // Add in f32 and in rank order, and round once, so that all ranks get the same bits.
    T values[kPerWord<T>];
    float sums[kPerWord<T>];
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      uint64_t bits = own;
      if (rank < kRanks - 1 && rank < call.rank) bits = words[rank];
      if (rank > 0 && rank > call.rank) bits = words[rank - 1];
      memcpy(values, &bits, sizeof bits);
#pragma unroll
      for (uint32_t k = 0; k < kPerWord<T>; ++k) {
        sums[k] = rank == 0 ? static_cast<float>(values[k]) : sums[k] + static_cast<float>(values[k]);
      }
    }
#pragma unroll
    for (uint32_t k = 0; k < kPerWord<T>; ++k) values[k] = static_cast<T>(sums[k]);
    store_word(static_cast<T*>(recv), word, whole_words, count, values);
    word += gridDim.x * blockDim.x;
    if (word * kPerWord<T> < count) own = load_word(static_cast<const T*>(send), word, whole_words, count);
  } while (box.advance(kWarp) && (word - index) * kPerWord<T> < count);  // The last round must advance too.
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

constexpr uint32_t divide_up(uint64_t a, uint64_t b) { return static_cast<uint32_t>((a + b - 1) / b); }
const char* fault_of(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

void estimate(void* /*user_data*/, uint32_t /*variant*/, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  if (call->op != TUTTI_SUM || find_kernel(call->dtype, topology->rank_count) == nullptr) {
    answer->declined = "it only sums f32, f16 and bf16 among 2 to 8 ranks";
  } else if (call->count > kMaxBytes / call->element_bytes) {
    answer->declined = "it serves at most 1 MiB";
  } else {
    const uint64_t bytes = call->count * call->element_bytes;
    answer->shape.parts = std::clamp(divide_up(bytes, 8 * kWordsPerBlock), 1U, kMaxBlocks);
    answer->shape.wires = 1U << TUTTI_WIRE_FLAGGED;
    answer->hops[topology->inner_class] = 1;
    answer->bytes[topology->inner_class] = static_cast<double>(bytes) * (topology->rank_count - 1);
  }
}

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& call = *batch->calls[0];
  // Sized for the widest call, since other sizes would name another mailbox.
  const uint32_t most_lanes = std::min(services->lanes, kMaxBlocks) * kLanesPerBlock;
  tutti_mailbox_t mailbox;
  if (const char* fault = services->mailbox(services, /*key=*/0, most_lanes, kWarp, &mailbox)) return fault;

  // The fewest rounds that the granted blocks allow, evenly filled. Only facts that all ranks share may go into this.
  const uint64_t bytes = call.count * call.element_bytes;
  const uint32_t block_words = std::max(divide_up(bytes, 8 * call.lanes), 1U);
  const uint32_t threads = 32 * divide_up(block_words, 32 * divide_up(block_words, kMaxThreads));
  const bool aligned = (reinterpret_cast<uintptr_t>(call.send) | reinterpret_cast<uintptr_t>(call.recv)) % 8 == 0;

  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = (batch->flags & TUTTI_LAUNCH_EARLY) != 0;
  const cudaLaunchConfig_t config{call.lanes, threads, 0, static_cast<cudaStream_t>(batch->stream), &early, 1};
  return fault_of(cudaLaunchKernelEx(&config, find_kernel(call.dtype, call.device.rank_count), call.device, mailbox,
                                     call.send, call.recv, call.count, aligned ? bytes / 8 : 0));
}

// Loading a kernel at its first launch would wait for running kernels, which may be waiting for this rank.
const char* load(void* /*user_data*/, void* /*state*/, const tutti_topology_t* topology) {
  for (const tutti_dtype_t dtype : {TUTTI_F32, TUTTI_F16, TUTTI_BF16}) {
    const Kernel kernel = find_kernel(dtype, topology->rank_count);
    cudaFuncAttributes attributes;
    if (const char* fault = kernel != nullptr ? fault_of(cudaFuncGetAttributes(&attributes, kernel)) : nullptr)
      return fault;
  }
  return nullptr;
}

}  // namespace

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  static const tutti_variant_t kVariant{.struct_size = sizeof kVariant,
                                        .flags = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_REPRODUCIBLE,
                                        .name = "one_shot",
                                        .collective = "all_reduce"};
  static const tutti_module_t kModule{.struct_size = sizeof kModule,
                                      .abi_version = TUTTI_MODULE_ABI,
                                      .version = 1,
                                      .name = "flag_all_reduce",
                                      .variants = &kVariant,
                                      .variant_count = 1,
                                      .estimate = estimate,
                                      .enqueue = enqueue,
                                      .load = load};
  return &kModule;
}
