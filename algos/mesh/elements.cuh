/// @file
/// Folds the ranks' vectors, in rank order. The bits are those of a plan's step that folds all inputs at once.
#pragma once

#include <cmath>
#include <type_traits>

#include "vectors.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

using kit::Elements;

/// What a fold needs to know of its call.
struct Arithmetic {
  std::uint64_t reciprocal;
  std::uint32_t ranks;
  std::uint32_t element_bytes;
  bool averages;
  bool is_signed;
};

/// As kit::finish_average(), for the sum in the low bytes of `bits`, with a product in place of the division.
template <typename Stored, typename Value>
[[nodiscard]] __device__ __forceinline__ Value integer_average(Value bits, const Arithmetic& call) {
  using Unsigned = std::make_unsigned_t<Value>;
  const bool negative = call.is_signed && static_cast<std::make_signed_t<Stored>>(bits) < 0;
  const auto size = static_cast<Unsigned>(static_cast<Stored>(negative ? 0 - static_cast<Unsigned>(bits) : bits));
  const auto high = static_cast<std::uint32_t>(call.reciprocal >> 32U);
  Unsigned quotient = 0;
  if constexpr (sizeof(Stored) <= 2) {
    quotient = __umulhi(size, high + 1);
  } else {
    quotient = sizeof(Stored) == 4 ? __umulhi(size, high) : __umul64hi(size, call.reciprocal);
    quotient += size - (quotient * call.ranks) >= call.ranks ? 1 : 0;  // The reciprocal was rounded down.
  }
  return static_cast<Value>(negative ? 0 - quotient : quotient);
}

/// One vector's running result. An average folds as TUTTI_SUM.
template <typename Type, tutti_op_t kOp, bool kPrescales = false>
class Fold {
  using Value = typename Elements<Type>::Value;
  static constexpr bool kIsFloat = std::is_floating_point_v<Value>;
  static constexpr bool kMayAverage = kOp == TUTTI_SUM && !kPrescales;

 public:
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
    if constexpr (kPrescales) elements.prescale(Elements<Type>::value_of(factor_bits));
#pragma unroll
    for (int i = 0; i < Elements<Type>::kCount; ++i) {
      if constexpr (kIsFloat && kMayAverage && sizeof(typename Type::Stored) <= 2) {
        // These products are exact, so fusing changes no bit.
        result_.values[i] = fmaf(elements.values[i], scale, result_.values[i]);
      } else {
        if constexpr (kIsFloat && kMayAverage) elements.values[i] *= scale;
        result_.values[i] = kit::combine<kOp>(result_.values[i], elements.values[i]);
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Vector result([[maybe_unused]] const Arithmetic& call) {
    if constexpr (kMayAverage && kIsFloat) {
      // Over a power of two of ranks, the scaled sum is the average already.
      if (call.averages && (call.ranks & (call.ranks - 1)) != 0) [[unlikely]]
        return Elements<Type>::averages(result_, call.ranks);
    } else if constexpr (kMayAverage) {
      if (call.averages) {
#pragma unroll
        for (Value& value : result_.values) value = integer_average<typename Type::Stored>(value, call);
      }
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

  Elements<Type> result_;
};

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
