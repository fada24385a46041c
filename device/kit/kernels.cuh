/// @file
/// Ready-made kernels for the hot cases: sums of f32, f16 and bf16, and byte copies.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "arithmetic.hpp"
#include "movers.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::kit {

/// The sum of `Type`, which is Float32, Float16 or Bfloat16. The hardware's results are those of arithmetic.hpp.
template <typename Type>
struct HotSum {
  static constexpr bool kPairs = sizeof(typename Type::Stored) == 2;
  template <int kWords>
  struct Sum {
    float2 values[kWords];
    /// Adding to minus zero changes nothing, so the first source needs no case of its own.
    __device__ Sum() {
#pragma unroll
      for (float2& value : values) value = {-0.0F, -0.0F};
    }
  };

  template <int kWords>
  __device__ void add(Sum<kWords>& sum, const Pack<kWords>& pack, std::uint32_t /*source*/) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const float2 value = widen(pack.words[i]);
      sum.values[i].x += value.x;
      if (kPairs) sum.values[i].y += value.y;
    }
  }

  template <int kWords>
  [[nodiscard]] __device__ Pack<kWords> result(const Sum<kWords>& sum) const {
    Pack<kWords> pack;
#pragma unroll
    for (int i = 0; i < kWords; ++i) pack.words[i] = narrow(sum.values[i]);
    return pack;
  }

 private:
  static __device__ float2 widen(std::uint32_t word) {
    if constexpr (std::is_same_v<Type, Float16>) return __half22float2(bits_as<__half2>(word));
    if constexpr (std::is_same_v<Type, Bfloat16>)
      return {__uint_as_float(word << 16U), __uint_as_float(word & 0xffff0000U)};
    return {__uint_as_float(word), 0};
  }
  static __device__ std::uint32_t narrow(const float2& value) {
    if constexpr (std::is_same_v<Type, Float16>) return bits_as<std::uint32_t>(__float22half2_rn(value));
    if constexpr (std::is_same_v<Type, Bfloat16>) return bits_as<std::uint32_t>(__float22bfloat162_rn(value));
    return __float_as_uint(value.x);
  }
};

/// Steps that copy one source and fold several with `Fold`, with eight loads a thread in flight.
template <typename Fold, std::uint32_t kWires>
struct HotSteps {
  static __device__ __forceinline__ bool run(const Tile& tile, std::uint32_t& turn) {
    constexpr bool kLines = (kWires & kFlagged) != 0;
    const std::uint32_t sources = std::is_same_v<Fold, Copy> ? 1 : tile.source_count();
    std::uint32_t moved = 0;
    if (is_packed<kWires>(tile)) {
      if (sources == 1) {
        move_packs<1, 8>(tile, Copy{}, turn);
      } else if (sources == 2) {
        move_packs<2, 4>(tile, Fold{}, turn);
      } else if (sources <= 4) {
        move_packs<4, 2>(tile, Fold{}, turn);
      } else {
        move_packs<8, 1>(tile, Fold{}, turn);
      }
      moved = tile.bytes & ~15U;
    } else if (is_unflagged<kWires>(tile)) {
      moved = sources == 1 ? move_skewed_packs(tile, Copy{}, turn) : move_skewed_packs(tile, Fold{}, turn);
    } else if (kLines && tile.is_aligned(8)) {
      const bool whole = sources == 1   ? move_word_pairs<1>(tile, Copy{}, turn)
                         : sources == 2 ? move_word_pairs<2>(tile, Fold{}, turn)
                                        : move_words<8>(tile, Fold{}, turn);
      if (!whole) return false;
      moved = tile.bytes & ~7U;
    }
    if (moved == tile.bytes) return true;
    return sources == 1 ? move_rest(tile, Copy{}, moved, turn) : move_rest(tile, Fold{}, moved, turn);
  }
};

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)

#define TUTTI_COPY_KERNEL_WITH(body, prefix, wires) \
  TUTTI_KERNEL_WITH(body, prefix##_copy, wires, tutti::kit::HotSteps<tutti::kit::Copy, wires>)
#define TUTTI_SUM_KERNEL_WITH(body, entry, wires, type) \
  TUTTI_KERNEL_WITH(body, entry, wires, tutti::kit::HotSteps<tutti::kit::HotSum<tutti::kit::type>, wires>)
#define TUTTI_SUM_KERNELS_WITH(body, prefix, wires)             \
  TUTTI_SUM_KERNEL_WITH(body, prefix##_sum_f32, wires, Float32) \
  TUTTI_SUM_KERNEL_WITH(body, prefix##_sum_f16, wires, Float16) \
  TUTTI_SUM_KERNEL_WITH(body, prefix##_sum_bf16, wires, Bfloat16)
#define TUTTI_HOT_KERNELS_WITH(body, prefix, wires) \
  TUTTI_COPY_KERNEL_WITH(body, prefix, wires) TUTTI_SUM_KERNELS_WITH(body, prefix, wires)

/// Defines `prefix`_copy, for plans on a set of wires. <tutti/kit/table.hpp> has its table entry.
#define TUTTI_COPY_KERNEL(prefix, wires) TUTTI_COPY_KERNEL_WITH(run_plan, prefix, wires)
/// Defines that, and `prefix`_sum_f32, _sum_f16 and _sum_bf16.
#define TUTTI_HOT_KERNELS(prefix, wires) TUTTI_HOT_KERNELS_WITH(run_plan, prefix, wires)

/// Other names for those two, which sources for release 0.1 use.
#define TUTTI_SPRINT_COPY_KERNEL(prefix, wires) TUTTI_COPY_KERNEL(prefix, wires)
#define TUTTI_SPRINT_KERNELS(prefix, wires) TUTTI_HOT_KERNELS(prefix, wires)
