/// @file
/// The roles of a block's warps, and how its threads vote.
#pragma once

#include <cstdint>

#include "parameters.hpp"

namespace tutti::algos::mesh {

inline constexpr std::uint32_t kWholeWarp = ~0U;

/// The last warp keeps pace with the peers. While pieces are staged, only the others move data: the *workers*.
inline constexpr std::uint32_t kWorkers = kWarps - 1;
[[nodiscard]] __device__ __forceinline__ bool keeps_pace() { return threadIdx.x / kWarp == kWorkers; }

// Each vote is also a meeting, which orders the voters' accesses to memory.

[[nodiscard]] __device__ __forceinline__ std::uint32_t votes_of_warp(bool value) {
  __syncwarp();
  return __ballot_sync(kWholeWarp, static_cast<int>(value));
}
[[nodiscard]] __device__ __forceinline__ bool whole_warp(bool value) { return votes_of_warp(!value) == 0; }

[[nodiscard]] __device__ __forceinline__ bool all_threads(bool value) {
  __syncwarp();  // Its threads leave their waits at different times.
  return __syncthreads_and(static_cast<int>(value)) != 0;
}
[[nodiscard]] __device__ __forceinline__ bool any_thread(bool value) { return !all_threads(!value); }

/// As __syncthreads(), at barrier 1 or 2. But only the warp that keeps pace waits there; the workers pass.
__device__ __forceinline__ void pass_barrier(std::uint32_t barrier) {
  __syncwarp();
#ifdef __CUDA_ARCH__
  if (keeps_pace()) {
    barrier == 1 ? __barrier_sync_count(1, kThreads) : __barrier_sync_count(2, kThreads);
  } else if (barrier == 1) {
    asm volatile("barrier.arrive 1, %0;" ::"n"(kThreads) : "memory");
  } else {
    asm volatile("barrier.arrive 2, %0;" ::"n"(kThreads) : "memory");
  }
#else
  __shared__ std::uint32_t arrivals[2];  // NOLINT(modernize-avoid-c-arrays)
  const std::uint32_t all = (arrivals[barrier - 1]++ / kThreads + 1) * kThreads;
  while (keeps_pace() && arrivals[barrier - 1] < all) __nanosleep(0);
#endif
}

/// One thread of the warp sets a word of shared memory. *Release,* within the block.
__device__ __forceinline__ void announce(std::uint32_t& word, std::uint32_t value) {
  if (threadIdx.x % kWarp != 0) return;
#ifdef __CUDA_ARCH__
  asm volatile("st.release.cta.shared.u32 [%0], %1;" ::"l"(__cvta_generic_to_shared(&word)), "r"(value) : "memory");
#else
  word = value;
#endif
}

/// Waits until such a word is above `value`, and returns it. *Acquire,* within the block.
__device__ __forceinline__ std::uint32_t await_above(const std::uint32_t& word, std::uint32_t value) {
  for (;; __nanosleep(0)) {
    std::uint32_t seen = 0;
#ifdef __CUDA_ARCH__
    asm volatile("ld.acquire.cta.shared.u32 %0, [%1];" : "=r"(seen) : "l"(__cvta_generic_to_shared(&word)) : "memory");
#else
    seen = word;
#endif
    if (seen > value) return seen;
  }
}

}  // namespace tutti::algos::mesh
