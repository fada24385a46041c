// A one-shot all-reduce with no barrier: every rank pushes its input to its peers in packets that carry their own
// flags, and polls its own memory for theirs. Half of each packet is flags, so it trades bandwidth for latency.
// It keeps a protocol of its own, and takes only memory and a watched wait from the library. To try it:
//   TUTTI_MODULE_PATH=./flag_all_reduce.so TUTTI_ALGORITHM=flag_all_reduce tutti run --nccl -n 8 python serve.py

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <tutti/module.h>

#include <algorithm>
#include <tutti/device.cuh>
#include <tutti/kit/arithmetic.hpp>

namespace {

using tutti::kit::bits_as;
constexpr int kMaxRanks = 8;
constexpr uint64_t kMaxBytes = 1 << 20;   // Each rank sends its whole input to every peer: only short calls gain.
constexpr uint32_t kWordsPerBlock = 128;  // Few, since one multiprocessor stores only so fast.
constexpr uint32_t kMaxThreads = 512;

// A rank's memory has one of these for each block. A thread deals only with the same thread of its peers.
template <int kRanks>
struct Inbox {
  uint32_t rounds[kMaxThreads];                    // Each thread's so far.
  ulonglong2 packets[kRanks - 1][2][kMaxThreads];  // Two halves in turn: a peer is at most one round ahead.
};

template <typename T>
constexpr uint32_t kPerWord = 8 / sizeof(T);

// A packet's payload. A variant cannot decline by pointers, so unless words are whole and aligned, go by elements.
template <typename T, bool kWhole>
struct alignas(8) Word {
  static constexpr uint32_t kApart = kWhole ? 0 : kPerWord<T>;
  T values[kPerWord<T>];

  __device__ void load(const T* data, uint32_t word, uint32_t count) {
    if (kWhole) *this = reinterpret_cast<const Word*>(data)[word];
    for (uint32_t k = 0, i = word * kPerWord<T>; k != kApart; ++k, ++i) values[k] = i < count ? data[i] : T{};
  }
  __device__ void store(T* data, uint32_t word, uint32_t count) const {
    if (kWhole) reinterpret_cast<Word*>(data)[word] = *this;
    for (uint32_t k = 0, i = word * kPerWord<T>; k != kApart && i < count; ++k, ++i) data[i] = values[k];
  }
};

// The rank count is a template parameter so that the polls for all peers are in flight together, in registers. In place
// is safe: only the thread that read a word writes it. Ranks may differ in kWhole.
template <typename T, int kRanks, bool kWhole>
__global__ void __launch_bounds__(kMaxThreads, 2)  // Two, to leave room for the kernel that is launched early.
    all_reduce(const __grid_constant__ tutti_device_call_t call, const __grid_constant__ tutti_symmetric_t memory,
               const void* send, void* recv, uint32_t count) {
  const auto inbox = [&](int rank) { return tutti::gpu::peer_pointer<Inbox<kRanks>>(memory, rank) + blockIdx.x; };
  uint32_t word = blockIdx.x * blockDim.x + threadIdx.x;
  tutti::gpu::await_stream();
  // Even a call of no elements has a round, in which the ranks check that they made the same call.
  if (word * kPerWord<T> >= count && word != 0) return;
  uint32_t& kept = inbox(call.rank)->rounds[threadIdx.x];
  uint32_t round = kept, failed = tutti::gpu::has_failed(call);
  Word<T, kWhole> own{};
  own.load(static_cast<const T*>(send), word, count);
  const uint32_t stride = memory.stride / sizeof(ulonglong2), half = round % 2 * kMaxThreads;
  const ulonglong2* outbound =
      inbox(0)->packets[0][0] + (half + threadIdx.x + call.rank * 2 * kMaxThreads) - 2 * kMaxThreads;
  const ulonglong2* inbound = inbox(call.rank)->packets[0][0] + (half + threadIdx.x);
#pragma unroll 1
  for (auto turn = static_cast<int>(kMaxThreads - 2 * half); failed == 0;
       outbound += turn, inbound += turn, turn = -turn) {
    // Only 8 bytes arrive at once, so each half has a flag. One holds the signature, so another call never matches.
    const uint32_t low_flag = ++round, high_flag = round + call.signature;
    const auto own_bits = bits_as<uint2>(own);
    const ulonglong2 packet{uint64_t{low_flag} << 32 | own_bits.x, uint64_t{high_flag} << 32 | own_bits.y};
    // A peer's inbox has no place for that peer itself, so in those below this rank, this rank's is one earlier.
#pragma unroll
    for (int i = 0; i < kRanks - 1; ++i) {
      const ulonglong2* to = outbound + (i * stride + (i >= call.rank ? stride + 2 * kMaxThreads : 0));
      asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(packet.x), "l"(packet.y));
    }
    if (word == 0) tutti::gpu::count_call(call);  // While the packets travel.
    ulonglong2 got[kRanks - 1]{};
    const auto wrong_bits = [&](int i) { return uint32_t(((got[i].x ^ packet.x) | (got[i].y ^ packet.y)) >> 32); };
    const auto arrived = [&] {
      uint32_t wrong = 0;
#pragma unroll
      for (int i = 0; i < kRanks - 1; ++i) {
        const auto* from = inbound + size_t{2} * kMaxThreads * i;
        asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(got[i].x), "=l"(got[i].y) : "l"(from));
      }
      for (int i = 0; i < kRanks - 1; ++i) wrong |= wrong_bits(i);
      return wrong == 0;
    };
    const auto late_peer = [&] {
      int late = 0;
      for (int i = 1; i < kRanks - 1; ++i) late = wrong_bits(i) != 0 ? i : late;
      return late + (late >= call.rank);
    };
    failed = !tutti::gpu::wait_until(call, arrived, late_peer);
    if (word < gridDim.x * blockDim.x) tutti::gpu::admit_next_kernel();  // Any sooner could starve a late rank.

    // Add in f32 and in rank order, and round once, so that all ranks get the same bits.
    float sums[kPerWord<T>];
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      ulonglong2 from = packet;
      if (rank < kRanks - 1 && rank < call.rank) from = got[rank];
      if (rank > 0 && rank > call.rank) from = got[rank - 1];
      const auto added = bits_as<Word<T, kWhole>>(make_uint2(from.x, from.y));
      for (uint32_t k = 0; k < kPerWord<T>; ++k) sums[k] = (rank == 0 ? -0.0F : sums[k]) + float(added.values[k]);
    }
    for (uint32_t k = 0; k < kPerWord<T>; ++k) own.values[k] = static_cast<T>(sums[k]);
    own.store(static_cast<T*>(recv), word, count);
    word += gridDim.x * blockDim.x;
    if (word * kPerWord<T> >= count) break;
    own.load(static_cast<const T*>(send), word, count);
  }
  kept = round;
}

using Kernel = decltype(&all_reduce<float, 2, true>);
template <typename T, int... kRanks>
constexpr Kernel kKernels[][2] = {{all_reduce<T, kRanks, false>, all_reduce<T, kRanks, true>}...};

// Returns null for a call that no kernel serves.
Kernel find_kernel(tutti_dtype_t dtype, int ranks, bool whole = false) {
  if (ranks < 2 || ranks > kMaxRanks) return nullptr;
  if (dtype == TUTTI_F32) return kKernels<float, 2, 3, 4, 5, 6, 7, 8>[ranks - 2][whole];
  if (dtype == TUTTI_F16) return kKernels<__half, 2, 3, 4, 5, 6, 7, 8>[ranks - 2][whole];
  return dtype == TUTTI_BF16 ? kKernels<__nv_bfloat16, 2, 3, 4, 5, 6, 7, 8>[ranks - 2][whole] : nullptr;
}

constexpr uint32_t divide_up(uint64_t a, uint32_t b) { return static_cast<uint32_t>((a + b - 1) / b); }
const char* fault_of(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

void estimate(void* /*user_data*/, uint32_t /*variant*/, const tutti_topology_t* topology,
              const tutti_call_facts_t* call, tutti_estimate_t* answer) {
  const bool through_host = topology->inner_class == TUTTI_LINK_THROUGH_HOST;  // There polls crowd out the data.
  if (call->op != TUTTI_SUM || find_kernel(call->dtype, topology->rank_count) == nullptr) {
    answer->declined = "it only sums f32, f16 and bf16 among 2 to 8 ranks";
  } else if (call->count > (through_host ? 8192 : kMaxBytes) / call->element_bytes) {
    answer->declined = "it serves at most 1 MiB, or 8 KiB without peer access";
  } else {
    const uint64_t bytes = call->count * call->element_bytes;
    answer->shape.parts = divide_up(bytes, 8 * kWordsPerBlock);
    answer->shape.wires = 1U << TUTTI_WIRE_FLAGGED;
    answer->hops[topology->inner_class] = 1;
    answer->bytes[topology->inner_class] = static_cast<double>(bytes) * (topology->rank_count - 1);
  }
}

const char* enqueue(void* /*user_data*/, void* /*state*/, const tutti_services_t* services,
                    const tutti_batch_t* batch) {
  const tutti_native_call_t& call = *batch->calls[0];
  // Sized for the widest call, since another size would name other memory.
  const uint64_t inbox_bytes = sizeof(Inbox<2>) + (call.device.rank_count - 2) * sizeof(Inbox<2>::packets);
  tutti_symmetric_t memory;
  if (const char* fault = services->symmetric(services, 0, services->lanes * inbox_bytes, &memory)) return fault;

  // The fewest rounds that the granted blocks allow, evenly filled. Only facts that all ranks share may go into this.
  const uint64_t bytes = call.count * call.element_bytes;
  const uint32_t block_words = std::max(divide_up(bytes, 8 * call.lanes), 1U);
  const uint32_t threads = 32 * divide_up(block_words, 32 * divide_up(block_words, kMaxThreads));
  const uint64_t bits = reinterpret_cast<uintptr_t>(call.send) | reinterpret_cast<uintptr_t>(call.recv) | bytes;
  const Kernel kernel = find_kernel(call.dtype, call.device.rank_count, bits % 8 == 0 && bytes != 0);

  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = (batch->flags & TUTTI_LAUNCH_EARLY) != 0;
  const cudaLaunchConfig_t config{call.lanes, threads, 0, static_cast<cudaStream_t>(batch->stream), &early, 1};
  return fault_of(cudaLaunchKernelEx(&config, kernel, call.device, memory, call.send, call.recv, call.count));
}

// Loading a kernel at its first launch would wait for running kernels, which may be waiting for this rank.
const char* load(void* /*user_data*/, void* /*state*/, const tutti_topology_t* topology) {
  cudaFuncAttributes unused;
  for (const tutti_dtype_t dtype : {TUTTI_F32, TUTTI_F16, TUTTI_BF16}) {
    if (find_kernel(dtype, topology->rank_count) == nullptr) break;
    for (const bool whole : {false, true})
      cudaFuncGetAttributes(&unused, find_kernel(dtype, topology->rank_count, whole));
  }
  return fault_of(cudaGetLastError());
}

}  // namespace

const tutti_module_t* tutti_module_entry(uint32_t /*abi_version*/) {
  constexpr uint32_t kFlags = TUTTI_VARIANT_OWN_LAUNCH | TUTTI_VARIANT_REPRODUCIBLE;
  static const tutti_variant_t kVariant{sizeof kVariant, kFlags, "one_shot", "all_reduce"};
  static const tutti_module_t kModule{.struct_size = sizeof kModule,
                                      .abi_version = TUTTI_MODULE_ABI,
                                      .kernel_abi_version = TUTTI_KERNEL_ABI,
                                      .version = 1,
                                      .name = "flag_all_reduce",
                                      .variants = &kVariant,
                                      .variant_count = 1,
                                      .estimate = estimate,
                                      .enqueue = enqueue,
                                      .load = load};
  return &kModule;
}
