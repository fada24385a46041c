/// @file
/// Loads that sum over all ranks' parts of symmetric memory, and stores to all of them. With a multicast address, from
/// Hopper on, the switch does that. Otherwise a loop over the ranks does, so a kernel is the same either way.
///
/// The multicast address is an *alias* of the parts. Barriers and signals order only accesses through one address, so
/// where an access through these and an ordinary one must follow each other, put fence_aliases() between them too.
#pragma once

#include <cstdint>

#include "device.cuh"
#include "kit/packs.cuh"

#if __CUDA_ARCH__ >= 900
/// Defined where the two instructions exist.
#define TUTTI_HAS_MULTIMEM
namespace tutti::kit::detail {

template <typename Type>
__device__ __forceinline__ Pack<4> multimem_load_sum(std::uint64_t address) {
  Pack<4> sums;
#define TUTTI_LOAD_SUM(form)                                                                        \
  asm volatile("multimem.ld_reduce.relaxed.sys.global.add" form " {%0, %1, %2, %3}, [%4];"          \
               : "=r"(sums.words[0]), "=r"(sums.words[1]), "=r"(sums.words[2]), "=r"(sums.words[3]) \
               : "l"(address)                                                                       \
               : "memory")
  if constexpr (std::is_same_v<Type, Float32>) {
    TUTTI_LOAD_SUM(".v4.f32");
  } else if constexpr (std::is_same_v<Type, Float16>) {
    TUTTI_LOAD_SUM(".acc::f32.v4.f16x2");
  } else {
    TUTTI_LOAD_SUM(".acc::f32.v4.bf16x2");
  }
#undef TUTTI_LOAD_SUM
  return sums;
}

/// Only floats have a form for vectors. It moves their bits as they are.
__device__ __forceinline__ void multimem_store(std::uint64_t address, const Pack<4>& vector) {
  asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(vector.words[0]),
               "r"(vector.words[1]), "r"(vector.words[2]), "r"(vector.words[3])
               : "memory");
}

}  // namespace tutti::kit::detail
#endif

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::gpu {

/// A thread's vectors of 16 bytes in each rank's part. Several at once share a trip to the switch.
struct Vectors {
  std::uint64_t offset;  ///< Of the first, in bytes; a multiple of 16.
  std::uint32_t stride;  ///< From each to the next, likewise.
  std::uint32_t count;   ///< May be 0.

  /// The offset of vector `i`.
  [[nodiscard]] __device__ std::uint64_t at(std::uint32_t i) const { return offset + (std::uint64_t{i} * stride); }
};

/// Orders accesses that come before it with those that come after it and reach the same memory through another address.
/// It orders nothing among threads: call it on each side of a Barrier::sync() with Ordering::kMemory.
__device__ __forceinline__ void fence_aliases() {
#ifdef __CUDA_ARCH__
  asm volatile("fence.proxy.alias;" ::: "memory");
#endif
}

/// Gives the first `where.count` of `sums` the element-wise sums of all ranks' vectors. `Type` is kit::Float32,
/// kit::Float16 or kit::Bfloat16. A sum accumulates in 32 bits and is rounded once, but the switch adds in an order of
/// its own, so let one rank sum each element. *Relaxed:* it orders nothing.
template <typename Type, std::uint32_t kMost>
__device__ __forceinline__ void load_sums(const tutti_symmetric_t& memory, std::int32_t ranks, const Vectors& where,
                                          kit::Pack<4> (&sums)[kMost]) {
  static_assert(std::is_same_v<Type, kit::Float32> || std::is_same_v<Type, kit::Float16> ||
                std::is_same_v<Type, kit::Bfloat16>);
#ifdef TUTTI_HAS_MULTIMEM
  if (const auto address = reinterpret_cast<std::uint64_t>(memory.multicast); address != 0) {
#pragma unroll
    for (std::uint32_t i = 0; i < kMost; ++i) {
      if (i < where.count) sums[i] = kit::detail::multimem_load_sum<Type>(address + where.at(i));
    }
    return;
  }
#endif
  using Elements = kit::Elements<Type>;
#pragma unroll
  for (std::uint32_t i = 0; i < kMost; ++i) {
    if (i >= where.count) continue;
    const auto load = [&](std::int32_t rank) {
      const uint4 vector = *reinterpret_cast<const uint4*>(peer_pointer(memory, rank) + where.at(i));
      return Elements::of(kit::bits_as<kit::Pack<4>>(vector));
    };
    Elements total = load(0);
#pragma unroll 4
    for (std::int32_t rank = 1; rank < ranks; ++rank) {
      const Elements next = load(rank);
#pragma unroll
      for (int element = 0; element < Elements::kCount; ++element) total.values[element] += next.values[element];
    }
    sums[i] = total.packed();
  }
}

/// Stores the first `where.count` of `vectors`, which may have any bits, in every rank's part, this rank's too.
/// *Relaxed:* it orders nothing, and ranks get the vectors at different times.
template <std::uint32_t kMost>
__device__ __forceinline__ void store_to_all(const tutti_symmetric_t& memory, std::int32_t ranks, const Vectors& where,
                                             const kit::Pack<4> (&vectors)[kMost]) {
#ifdef TUTTI_HAS_MULTIMEM
  if (const auto address = reinterpret_cast<std::uint64_t>(memory.multicast); address != 0) {
#pragma unroll
    for (std::uint32_t i = 0; i < kMost; ++i) {
      if (i < where.count) kit::detail::multimem_store(address + where.at(i), vectors[i]);
    }
    return;
  }
#endif
#pragma unroll 1
  for (std::int32_t rank = 0; rank < ranks; ++rank) {
#pragma unroll
    for (std::uint32_t i = 0; i < kMost; ++i) {
      if (i < where.count)
        *reinterpret_cast<uint4*>(peer_pointer(memory, rank) + where.at(i)) = kit::bits_as<uint4>(vectors[i]);
    }
  }
}

}  // namespace tutti::gpu
// NOLINTEND(modernize-avoid-c-arrays)
