/// @file
/// Folds the ranks' vectors, in rank order. The bits are those of a plan's step that folds all inputs at once.
#pragma once

#include <type_traits>

#include "vectors.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

using E4m3 = kit::SmallFloat<std::uint8_t, 3, false>;
using E5m2 = kit::SmallFloat<std::uint8_t, 2, true>;

/// A vector's elements, each in a register of its own. The hardware's conversions give the kit's results.
template <typename Type>
struct Elements {
  using Stored = typename Type::Stored;
  /// Narrow integers wrap only when they are packed, which gives the same bits.
  using Value = decltype(+typename Type::Wide{});
  static constexpr int kCount = kVectorBytes / sizeof(Stored);

  Value values[kCount];

  [[nodiscard]] static __device__ __forceinline__ Elements of(const Vector& vector) {
    const auto stored = kit::bits_as<Packed>(vector);
    Elements elements;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) widen(stored.values[i], stored.values[i + 1], &elements.values[i]);
    return elements;
  }

  [[nodiscard]] __device__ __forceinline__ Vector packed() const {
    Packed stored;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) narrow(values[i], values[i + 1], &stored.values[i]);
    return kit::bits_as<Vector>(stored);
  }

  [[nodiscard]] static __device__ __forceinline__ Value value_of(std::uint64_t bits) {
    Value pair[2];
    widen(kit::bits_as<Stored>(bits), Stored{}, pair);
    return pair[0];
  }

 private:
  struct Packed {
    Stored values[kCount];
  };
  template <typename... Types>
  static constexpr bool kIsOneOf = (std::is_same_v<Type, Types> || ...);

  static __device__ __forceinline__ void widen(Stored first, Stored second, Value* pair) {
#if __CUDA_ARCH__ >= 890
    if constexpr (kIsOneOf<E4m3, E5m2, kit::Float16>) {
      std::uint32_t halves = first | std::uint32_t{second} << 16U;
      if constexpr (kIsOneOf<E5m2>) halves <<= 8U;
      if constexpr (kIsOneOf<E4m3>)
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<std::uint16_t>(first | second << 8U)));
      asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
          : "=f"(pair[0]), "=f"(pair[1])
          : "r"(halves));
    } else
#elif defined(__CUDA_ARCH__)
    if constexpr (kIsOneOf<kit::Float16>) {
      asm("cvt.f32.f16 %0, %2; cvt.f32.f16 %1, %3;" : "=f"(pair[0]), "=f"(pair[1]) : "h"(first), "h"(second));
    } else
#endif
    {
      pair[0] = Type::widen(first);
      pair[1] = Type::widen(second);
    }
  }

  static __device__ __forceinline__ void narrow(Value first, Value second, Stored* pair) {
#if __CUDA_ARCH__ >= 890
    if constexpr (kIsOneOf<E4m3, E5m2>) {
      std::uint16_t both;
      if constexpr (kIsOneOf<E4m3>) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(both) : "f"(first), "f"(second));
      } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(both) : "f"(first), "f"(second));
        // That turns an infinity into the largest value, whose bits are one less.
        both += (isinf(first) ? 1U : 0U) + (isinf(second) ? 0x100U : 0U);
      }
      pair[0] = static_cast<Stored>(both);
      pair[1] = static_cast<Stored>(both >> 8U);
    } else
#endif
#ifdef __CUDA_ARCH__
        if constexpr (kIsOneOf<kit::Float16>) {
      asm("cvt.rn.f16.f32 %0, %2; cvt.rn.f16.f32 %1, %3;" : "=h"(pair[0]), "=h"(pair[1]) : "f"(first), "f"(second));
    } else
#endif
    {
      pair[0] = Type::narrow(static_cast<typename Type::Wide>(first));
      pair[1] = Type::narrow(static_cast<typename Type::Wide>(second));
    }
  }
};

/// Turns the sum of all ranks' integers into their average.
__device__ __noinline__ inline Vector divide_integers(Vector sum, tutti_dtype_t dtype, std::uint32_t ranks) {
  return kit::with_type(dtype, [&](auto type) {
    using Type = decltype(type);
    if constexpr (std::is_integral_v<typename Type::Wide>) {
      auto elements = Elements<Type>::of(sum);
#pragma unroll
      for (auto& value : elements.values)
        value = kit::finish_average<Type>(static_cast<typename Type::Wide>(value), ranks);
      return elements.packed();
    } else {
      return sum;
    }
  });
}

/// What a fold needs to know of its call.
struct Arithmetic {
  tutti_dtype_t dtype;
  bool averages;
  std::uint32_t ranks;
  std::uint64_t factors[kMostRanks];  ///< Each rank's prescale factor.
};

/// One vector's running result. An average folds as TUTTI_SUM.
template <typename Type, tutti_op_t kOp, bool kPrescales = false>
class Fold {
  using Value = typename Elements<Type>::Value;
  static constexpr bool kIsFloat = std::is_floating_point_v<Value>;
  static constexpr bool kMayAverage = kOp == TUTTI_SUM && !kPrescales;

 public:
  static constexpr std::size_t kElementBytes = sizeof(typename Type::Stored);

  /// It starts from a value that changes nothing, so that the first rank needs no case of its own.
  __device__ __forceinline__ Fold() {
#pragma unroll
    for (Value& value : result_.values) value = neutral();
  }

  /// A float average is summed in these units; see kit::average_divisor().
  [[nodiscard]] static __device__ __forceinline__ float scale(const Arithmetic& call) {
    // The reciprocal of a power of two, without a division.
    return call.averages
               ? kit::bits_as<float>(0x7f000000U - kit::bits_as<std::uint32_t>(kit::average_divisor(call.ranks)))
               : 1;
  }

  __device__ __forceinline__ void add(const Vector& vector, [[maybe_unused]] float scale,
                                      [[maybe_unused]] const std::uint64_t& factor_bits) {
    auto elements = Elements<Type>::of(vector);
    if constexpr (kPrescales) {
      const Value factor = Elements<Type>::value_of(factor_bits);
#pragma unroll
      for (Value& value : elements.values) value = kit::combine<TUTTI_PROD>(value, factor);
      // Each product is rounded to the type.
      if constexpr (kIsFloat && kElementBytes < sizeof(Value)) elements = Elements<Type>::of(elements.packed());
    }
#pragma unroll
    for (int i = 0; i < Elements<Type>::kCount; ++i) {
      if constexpr (kIsFloat && kMayAverage) elements.values[i] *= scale;
      result_.values[i] = kit::combine<kOp>(result_.values[i], elements.values[i]);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Vector result([[maybe_unused]] const Arithmetic& call) {
    if constexpr (kMayAverage && kIsFloat) {
      // Over a power of two of ranks, the scaled sum is the average already.
      if (call.averages && (call.ranks & (call.ranks - 1)) != 0) [[unlikely]]
        return average(result_, call.ranks);
    } else if constexpr (kMayAverage) {
      if (call.averages) return divide_integers(result_.packed(), call.dtype, call.ranks);
    }
    return result_.packed();
  }

 private:
  static __device__ __forceinline__ Value neutral() {
    if constexpr (kOp == TUTTI_PROD) {
      return 1;
    } else if constexpr (kIsFloat) {
      const auto infinity = static_cast<Value>(kit::bits_as<float>(0x7f800000U));
      if constexpr (kOp == TUTTI_SUM)
        return -Value{};
      else
        return kOp == TUTTI_MIN ? infinity : -infinity;
    } else {
      constexpr auto kLargest =
          static_cast<Value>(~std::make_unsigned_t<Value>{} >> (std::is_signed_v<Value> ? 1U : 0U));
      if constexpr (kOp == TUTTI_MIN)
        return kLargest;
      else if constexpr (kOp == TUTTI_MAX)
        return ~kLargest;
      else
        return kOp == TUTTI_AND ? ~Value{} : 0;
    }
  }

  static __device__ __noinline__ Vector average(Elements<Type> sums, std::uint32_t ranks) {
#pragma unroll
    for (Value& value : sums.values) value = kit::finish_average<Type>(value, ranks);
    return sums.packed();
  }

  Elements<Type> result_;
};

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
