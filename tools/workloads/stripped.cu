#include <cuda_runtime.h>

#include <tutti/device.cuh>

#include "stripped.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or GPU memory.
namespace tutti::tools {
namespace {

constexpr int kMaxRanks = 8;
constexpr uint32_t kMaxThreads = 512;
constexpr uint32_t kTilePacks = 2560;

struct Signals {
  alignas(128) uint32_t barriers;
  alignas(128) uint32_t heard[2][32];
};

template <int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 2) between_barriers(const __grid_constant__ StrippedCall call) {
  Signals* const own = gpu::peer_pointer<Signals>(call.flags, call.rank) + blockIdx.x;
  Signals* const peer = gpu::peer_pointer<Signals>(call.flags, static_cast<int32_t>(threadIdx.x)) + blockIdx.x;
  gpu::await_stream();
  uint32_t number = own->barriers;
  const auto meet = [&] {
    ++number;
    if (threadIdx.x < kRanks) {
      static_cast<volatile uint32_t*>(peer->heard[number % 2])[call.rank] = number;
      while (static_cast<const volatile uint32_t*>(own->heard[number % 2])[threadIdx.x] != number) {
      }
    }
    __syncthreads();
  };
  meet();
  gpu::admit_next_kernel();
  __shared__ float4 sums[kTilePacks];
  const uint32_t lane_packs = ((call.bytes / 16) + gridDim.x - 1) / gridDim.x;
#pragma unroll 1
  for (uint32_t first = blockIdx.x * lane_packs, done = 0; done < lane_packs; first += kTilePacks, done += kTilePacks) {
    const uint32_t end = min(first + min(kTilePacks, lane_packs - done), call.bytes / 16);
#pragma unroll 1
    for (uint32_t i = first + threadIdx.x; i < end; i += blockDim.x) {
      float4 loaded[kRanks];
#pragma unroll
      for (int rank = 0; rank < kRanks; ++rank) loaded[rank] = __ldcg(gpu::peer_pointer<float4>(call.send, rank) + i);
      float4 sum = loaded[0];
#pragma unroll
      for (int rank = 1; rank < kRanks; ++rank)
        sum = {sum.x + loaded[rank].x, sum.y + loaded[rank].y, sum.z + loaded[rank].z, sum.w + loaded[rank].w};
      sums[i - first] = sum;
    }
    __syncthreads();
    meet();
#pragma unroll 1
    for (uint32_t i = first + threadIdx.x; i < end; i += blockDim.x)
      static_cast<float4*>(call.recv)[i] = sums[i - first];
  }
  if (threadIdx.x == 0) own->barriers = number;
}

template <int kRanks>
struct Inbox {
  uint32_t rounds[kMaxThreads];
  uint4 packets[kRanks - 1][2][kMaxThreads];
};
static_assert(sizeof(Inbox<kMaxRanks>) * kMostStrippedBlocks <= kStrippedFlagBytes);

template <int kRanks>
__global__ void __launch_bounds__(kMaxThreads, 2) with_flags(const __grid_constant__ StrippedCall call) {
  const auto inbox = [&](int rank) { return gpu::peer_pointer<Inbox<kRanks>>(call.flags, rank) + blockIdx.x; };
  const uint32_t first = (blockIdx.x * blockDim.x) + threadIdx.x;
  gpu::await_stream();
  uint32_t round = inbox(call.rank)->rounds[threadIdx.x];
#pragma unroll 1
  for (uint32_t word = first; word < call.bytes / 8; word += gridDim.x * blockDim.x) {
    const float2 own = gpu::peer_pointer<float2>(call.send, call.rank)[word];
    const uint32_t half = round++ % 2;
#pragma unroll
    for (int i = 0; i < kRanks - 1; ++i) {
      const int above = i >= call.rank ? 1 : 0;
      const uint4* to = &inbox(i + above)->packets[call.rank - 1 + above][half][threadIdx.x];
      asm volatile("st.volatile.global.v4.b32 [%0], {%1, %3, %2, %3};" ::"l"(to), "f"(own.x), "f"(own.y), "r"(round));
    }
    float2 got[kRanks - 1]{};
    uint32_t wrong = 0;
#pragma unroll 1
    do {
      uint2 flags[kRanks - 1]{};
#pragma unroll
      for (int i = 0; i < kRanks - 1; ++i) {
        asm volatile("ld.volatile.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(got[i].x), "=r"(flags[i].x), "=f"(got[i].y), "=r"(flags[i].y)
                     : "l"(&inbox(call.rank)->packets[i][half][threadIdx.x]));
      }
      wrong = 0;
      for (const uint2 each : flags) wrong |= (each.x ^ round) | (each.y ^ round);
    } while (wrong != 0);
    if (word == first) gpu::admit_next_kernel();
    float2 sum{-0.0F, -0.0F};
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      float2 added = own;
      if (rank < kRanks - 1 && rank < call.rank) added = got[rank];
      if (rank > 0 && rank > call.rank) added = got[rank - 1];
      sum = {sum.x + added.x, sum.y + added.y};
    }
    static_cast<float2*>(call.recv)[word] = sum;
  }
  inbox(call.rank)->rounds[threadIdx.x] = round;
}

using Kernel = void (*)(StrippedCall);

/// With the examples' blocks: the fewest passes over items of `item_bytes`, evenly filled.
const char* launch(const Kernel (&kernels)[3], uint32_t item_bytes, const StrippedCall& call, void* stream) {
  if (call.rank_count != 2 && call.rank_count != 4 && call.rank_count != 8) return "it needs 2, 4 or 8 ranks";
  if (call.blocks > kMostStrippedBlocks) return "it has no flags for so many blocks";
  const auto divide_up = [](uint32_t a, uint32_t b) { return (a + b - 1) / b; };
  const uint32_t items = divide_up(call.bytes, item_bytes * call.blocks);
  const uint32_t threads = 32 * divide_up(items, 32 * divide_up(items, kMaxThreads));
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{call.blocks, threads, 0, static_cast<cudaStream_t>(stream), &early, 1};
  const cudaError_t error = cudaLaunchKernelEx(&config, kernels[call.rank_count / 4], call);
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace

const char* launch_stripped_barriers(const StrippedCall& call, void* stream) {
  return launch({between_barriers<2>, between_barriers<4>, between_barriers<8>}, sizeof(float4), call, stream);
}

const char* launch_stripped_flags(const StrippedCall& call, void* stream) {
  return launch({with_flags<2>, with_flags<4>, with_flags<8>}, sizeof(float2), call, stream);
}

}  // namespace tutti::tools
// NOLINTEND(modernize-avoid-c-arrays)
