/// @file
/// Folds of 8-bit floats that work on pairs of f16, which hold every such value. One at a time, as f32, these would
/// take longer than their bytes take to move.
#pragma once

#include "elements.cuh"

#if __CUDA_ARCH__ >= 890
// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

template <std::uint32_t kMantissa, bool kIsE5m2>
using Fp8 = kit::SmallFloat<std::uint8_t, kMantissa, kIsE5m2>;

inline constexpr std::uint32_t kPairs = kVectorBytes / 2;
inline constexpr std::uint32_t kInfinities = 0x7c007c00;
inline constexpr std::uint32_t kLeast = 0x00010001;
inline constexpr std::uint32_t kSigns = 0x80008000;

using kit::detail::widen_pair;

/// It saturates, even an infinity.
template <bool kIsE5m2>
[[nodiscard]] __device__ __forceinline__ std::uint32_t round_pair(std::uint32_t pair) {
  std::uint16_t bytes;
  if constexpr (kIsE5m2) {
    asm("cvt.rn.satfinite.e5m2x2.f16x2 %0, %1;" : "=h"(bytes) : "r"(pair));
  } else {
    asm("cvt.rn.satfinite.e4m3x2.f16x2 %0, %1;" : "=h"(bytes) : "r"(pair));
  }
  return bytes;
}

/// Each half is that of `yes` where those of `a` and `b` are equal, and otherwise that of `no`.
[[nodiscard]] __device__ __forceinline__ std::uint32_t if_equal(std::uint32_t a, std::uint32_t b, std::uint32_t yes,
                                                                std::uint32_t no) {
  std::uint32_t mask;
  asm("set.eq.u32.f16x2 %0, %1, %2;" : "=r"(mask) : "r"(a), "r"(b));
  return (yes & mask) | (no & ~mask);
}

template <std::uint32_t kMantissa, bool kIsE5m2, tutti_op_t kOp>
  requires(kOp == TUTTI_MIN || kOp == TUTTI_MAX)
class Fold<Fp8<kMantissa, kIsE5m2>, kOp, false> {
 public:
  __device__ __forceinline__ Fold() {
#pragma unroll
    for (std::uint32_t& pair : pairs_) pair = kOp == TUTTI_MIN ? kInfinities : kInfinities | kSigns;
  }

  [[nodiscard]] static __device__ float scale(const Arithmetic& /*call*/) { return 1; }

  __device__ __forceinline__ void add(const Vector& vector, float /*scale*/, const std::uint64_t& /*factor_bits*/) {
#pragma unroll
    for (std::uint32_t i = 0; i < kPairs; ++i) {
      const std::uint32_t pair = widen_pair<kIsE5m2>(vector.words[i / 2], i % 2 != 0);
      std::uint32_t extreme;
      if constexpr (kOp == TUTTI_MIN) {
        asm("min.NaN.f16x2 %0, %1, %2;" : "=r"(extreme) : "r"(pairs_[i]), "r"(pair));
      } else {
        asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(extreme) : "r"(pairs_[i]), "r"(pair));
      }
      pairs_[i] = if_equal(pairs_[i], pair, pairs_[i], extreme);  // Of two zeros, the first stays.
    }
  }

  [[nodiscard]] __device__ __forceinline__ Vector result(const Arithmetic& /*call*/) const {
    Vector vector;
#pragma unroll
    for (std::uint32_t i = 0; i < kPairs; i += 2) {
      vector.words[i / 2] = kIsE5m2 ? __byte_perm(pairs_[i], pairs_[i + 1], 0x7531)
                                    : round_pair<false>(pairs_[i]) | round_pair<false>(pairs_[i + 1]) << 16U;
    }
    return vector;
  }

 private:
  std::uint32_t pairs_[kPairs];
};

/// An f16 holds every product exactly, unless it is too large or too small for 8 bits anyway.
template <std::uint32_t kMantissa, bool kIsE5m2>
class Fold<Fp8<kMantissa, kIsE5m2>, TUTTI_SUM, true> {
 public:
  __device__ __forceinline__ Fold() {
#pragma unroll
    for (float& value : sum_.values) value = -0.0F;
  }

  [[nodiscard]] static __device__ float scale(const Arithmetic& /*call*/) { return 1; }

  __device__ __forceinline__ void add(const Vector& vector, float /*scale*/, const std::uint64_t& factor_bits) {
    const std::uint32_t factors = widen_pair<kIsE5m2>(__byte_perm(static_cast<std::uint32_t>(factor_bits), 0, 0));
    // Times this and kLeast, a value vanishes unless it or the factor is infinite. That restores a rounded infinity.
    const std::uint32_t slight = (factors & ~kSigns) == kInfinities ? factors : (factors & kSigns) | kLeast;
#pragma unroll
    for (std::uint32_t i = 0; i < kPairs; ++i) {
      const std::uint32_t pair = widen_pair<kIsE5m2>(vector.words[i / 2], i % 2 != 0);
      std::uint32_t product;
      asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(pair), "r"(factors));
      std::uint32_t rounded = widen_pair<kIsE5m2>(round_pair<kIsE5m2>(product));
      if constexpr (kIsE5m2) {
        asm("{.reg .b32 t; mul.rn.f16x2 t, %1, %2; fma.rn.f16x2 %0, t, %3, %0;}"
            : "+r"(rounded)
            : "r"(pair), "r"(slight), "r"(kLeast));
      }
      const auto halves = Elements<kit::Float16, 1>::of({rounded});
      sum_.values[2 * i] += halves.values[0];
      sum_.values[(2 * i) + 1] += halves.values[1];
    }
  }

  [[nodiscard]] __device__ __forceinline__ Vector result(const Arithmetic& /*call*/) const { return sum_.packed(); }

 private:
  Elements<Fp8<kMantissa, kIsE5m2>> sum_;
};

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
#endif
