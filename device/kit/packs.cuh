/// @file
/// A thread's bytes in registers: as words, and as elements to compute with.
#pragma once

#include <cstdint>
#include <type_traits>

#include "arithmetic.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays,bugprone-signed-char-misuse): these arrays are registers, and int8_t a number.
namespace tutti::kit {

template <int kWords>
struct Pack {
  std::uint32_t words[kWords];
};

/// The 16 bytes that start `shift` bytes into `low`. With it, two aligned loads read a pack at any address.
[[nodiscard]] __device__ __forceinline__ Pack<4> shifted(const Pack<4>& low, const Pack<4>& high, std::uint32_t shift) {
  std::uint32_t words[8];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = low.words[i], words[i + 4] = high.words[i];
  // Registers cannot be indexed, so whole words move by selection.
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (shift & 8U) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (shift & 4U) != 0 ? words[i + 1] : words[i];
  Pack<4> pack;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    pack.words[i] = static_cast<std::uint32_t>((words[i] | std::uint64_t{words[i + 1]} << 32U) >> (shift % 4 * 8));
  return pack;
}

namespace detail {

#if __CUDA_ARCH__ >= 890
/// The lower or `upper` two 8-bit floats of a word, as a pair of f16.
template <bool kIsE5m2>
[[nodiscard]] __device__ __forceinline__ std::uint32_t widen_pair(std::uint32_t word, bool upper = false) {
  if constexpr (kIsE5m2) return __byte_perm(word, 0, upper ? 0x3424 : 0x1404);  // An e5m2 is the top half of an f16.
  std::uint32_t pair;
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %1; cvt.rn.f16x2.e4m3x2 %0, a;}"
      : "=r"(pair)
      : "r"(upper ? word >> 16U : word));
  return pair;
}
#endif

/// Converts two elements at a time, or widens a word of four. Where the hardware does, its results are those of
/// arithmetic.hpp.
template <typename Type>
struct Pairs {
  using Stored = typename Type::Stored;
  using Wide = typename Type::Wide;

  template <typename Value>
  static __device__ __forceinline__ void widen(const Stored* from, Value* to) {
    to[0] = Type::widen(from[0]);
    to[1] = Type::widen(from[1]);
  }
  template <typename Value>
  static __device__ __forceinline__ void narrow(const Value* from, Stored* to) {
    to[0] = Type::narrow(static_cast<Wide>(from[0]));
    to[1] = Type::narrow(static_cast<Wide>(from[1]));
  }
};

#ifdef __CUDA_ARCH__
__device__ __forceinline__ void widen_halves(std::uint32_t halves, float* to) {
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(to[0]), "=f"(to[1])
      : "r"(halves));
}

template <>
struct Pairs<Float16> {
  static __device__ __forceinline__ void widen(const std::uint16_t* from, float* to) {
    widen_halves(from[0] | std::uint32_t{from[1]} << 16U, to);
  }
  static __device__ __forceinline__ void narrow(const float* from, std::uint16_t* to) {
    asm("cvt.rn.f16.f32 %0, %2; cvt.rn.f16.f32 %1, %3;" : "=h"(to[0]), "=h"(to[1]) : "f"(from[0]), "f"(from[1]));
  }
};
#endif

#if __CUDA_ARCH__ >= 890
template <std::uint32_t kMantissa, bool kIsE5m2>
struct Pairs<SmallFloat<std::uint8_t, kMantissa, kIsE5m2>> {
  static __device__ __forceinline__ void widen_word(std::uint32_t word, float* to) {
    widen_halves(widen_pair<kIsE5m2>(word), to);
    widen_halves(widen_pair<kIsE5m2>(word, true), to + 2);
  }
  static __device__ __forceinline__ void narrow(const float* from, std::uint8_t* to) {
    std::uint16_t both;
    if constexpr (kIsE5m2) {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(both) : "f"(from[0]), "f"(from[1]));
      // That turns an infinity into the largest value, whose bits are one less.
      both += (isinf(from[0]) ? 1U : 0U) + (isinf(from[1]) ? 0x100U : 0U);
    } else {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(both) : "f"(from[0]), "f"(from[1]));
    }
    to[0] = static_cast<std::uint8_t>(both);
    to[1] = static_cast<std::uint8_t>(both >> 8U);
  }
};
#endif

}  // namespace detail

/// A pack's elements of a type from arithmetic.hpp, each in a register of its own.
template <typename Type, int kWords = 4>
struct Elements {
  using Stored = typename Type::Stored;
  /// Narrow integers wrap only when they are packed, which gives the same bits.
  using Value = decltype(+typename Type::Wide{});
  static constexpr int kCount = kWords * sizeof(std::uint32_t) / sizeof(Stored);

  Value values[kCount];

  [[nodiscard]] static __device__ __forceinline__ Elements of(const Pack<kWords>& pack) {
    Elements elements;
    if constexpr (requires { &detail::Pairs<Type>::widen_word; }) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) detail::Pairs<Type>::widen_word(pack.words[i], &elements.values[4 * i]);
    } else {
      const auto stored = bits_as<Packed>(pack);
      if constexpr (kCount == 1) elements.values[0] = Type::widen(stored.values[0]);
#pragma unroll
      for (int i = 0; i + 1 < kCount; i += 2) detail::Pairs<Type>::widen(&stored.values[i], &elements.values[i]);
    }
    return elements;
  }

  [[nodiscard]] __device__ __forceinline__ Pack<kWords> packed() const {
    Packed stored;
    if constexpr (kCount == 1) stored.values[0] = Type::narrow(values[0]);
#pragma unroll
    for (int i = 0; i + 1 < kCount; i += 2) detail::Pairs<Type>::narrow(&values[i], &stored.values[i]);
    return bits_as<Pack<kWords>>(stored);
  }

  /// The value of the element in the low bytes of `bits`.
  [[nodiscard]] static __device__ __forceinline__ Value value_of(std::uint64_t bits) {
    return Elements<Type, 2>::of(bits_as<Pack<2>>(bits)).values[0];
  }

  /// As prescaled(), for each element.
  __device__ __forceinline__ void prescale(Value factor) {
#pragma unroll
    for (Value& value : values) value = combine<TUTTI_PROD>(value, factor);
    if constexpr (sizeof(Stored) < sizeof(Value)) *this = of(packed());
  }

  /// As finish_average(), for each element. Division is long, so it is not inlined.
  [[nodiscard]] static __device__ __noinline__ Pack<kWords> averages(Elements sums, std::uint32_t ranks) {
#pragma unroll
    for (Value& value : sums.values) value = finish_average<Type>(static_cast<typename Type::Wide>(value), ranks);
    return sums.packed();
  }

 private:
  struct Packed {
    Stored values[kCount];
  };
};

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays,bugprone-signed-char-misuse)
