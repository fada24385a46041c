/// @file
/// What each type and op means, for one element. CPUs and GPUs share it, so they get the same bits.
#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "abi/queue.hpp"

namespace tutti::kit {

template <typename To, typename From>
TUTTI_HOST_DEVICE To bits_as(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);  // NOLINT(bugprone-undefined-memory-manipulation): __half2 is plain bits.
  return to;
}

/// A type says how it is `Stored`, in what `Wide` type it accumulates, and how to convert.
template <typename T>
struct Integer {
  using Stored = T;
  using Wide = T;
  static TUTTI_HOST_DEVICE Wide widen(Stored value) { return value; }
  static TUTTI_HOST_DEVICE Stored narrow(Wide value) { return value; }
};

/// Processors disagree on which NaN comes out of an operation, so all types store the same one: every bit but the sign.
template <typename T, typename Bits>
struct Float {
  using Stored = T;
  using Wide = T;
  static constexpr Wide kLargest =
      sizeof(T) == 4 ? 0x1.fffffep127 : static_cast<T>(sizeof(T) == 4 ? 0 : 0x1.fffffffffffffp1023);
  static TUTTI_HOST_DEVICE Wide widen(Stored value) { return value; }
  // NOLINTNEXTLINE(misc-redundant-expression): false for NaN.
  static TUTTI_HOST_DEVICE Stored narrow(Wide value) { return value == value ? value : bits_as<T>(~Bits{0} >> 1U); }
};

struct Bfloat16 {
  using Stored = std::uint16_t;
  using Wide = float;
  static constexpr Wide kLargest = 0x1.fep127F;
  static TUTTI_HOST_DEVICE Wide widen(Stored value) { return bits_as<float>(std::uint32_t{value} << 16U); }
  static TUTTI_HOST_DEVICE Stored narrow(Wide value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    // The same bits in one instruction. The form for two values runs on a faster unit than the form for one.
    std::uint32_t pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(value));
    return static_cast<Stored>(pair);
#else
    const auto bits = bits_as<std::uint32_t>(value);
    return static_cast<Stored>(value == value ? (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U : 0x7fffU);
#endif
  }
};

/// binary16 and the 8-bit floats, without branches. It rounds to nearest even; the 8-bit ones saturate.
template <typename Bits, std::uint32_t kMantissa, bool kHasInfinity>
struct SmallFloat {
  using Stored = Bits;
  using Wide = float;
  static constexpr std::uint32_t kSignShift = (sizeof(Bits) * 8) - 1;
  static constexpr std::uint32_t kNan = (1U << kSignShift) - 1;
  static constexpr std::uint32_t kInfinity = kNan >> kMantissa << kMantissa;
  static constexpr std::uint32_t kLargestBits = (kHasInfinity ? kInfinity : kNan) - 1;
  static constexpr std::uint32_t kBias = kNan >> kMantissa >> 1U;
  static constexpr std::uint32_t kShift = 23 - kMantissa;
  static constexpr std::uint32_t kRebias = (127 - kBias) << 23U;
  /// Of the float whose last place is this type's smallest step: adding it rounds a subnormal, and leaves its bits.
  static constexpr std::uint32_t kAligner = (127 + 24 - kBias - kMantissa) << 23U;
  static constexpr Wide kLargest = sizeof(Bits) == 2 ? 65504.0F : (kHasInfinity ? 57344.0F : 448.0F);

  static TUTTI_HOST_DEVICE Wide widen(Stored value) {
    const std::uint32_t size = value & kNan;
    const float subnormal = bits_as<float>(kAligner + size) - bits_as<float>(kAligner);
    std::uint32_t bits = size >> kMantissa == 0 ? bits_as<std::uint32_t>(subnormal) : (size << kShift) + kRebias;
    bits = size > kLargestBits ? (kHasInfinity && size == kInfinity ? 0x7f800000U : 0x7fffffffU) : bits;
    return bits_as<float>(bits | (std::uint32_t{value} >> kSignShift << 31U));
  }

  static TUTTI_HOST_DEVICE Stored narrow(Wide value) {
    const auto bits = bits_as<std::uint32_t>(value);
    const std::uint32_t size = bits & 0x7fffffffU;
    const std::uint32_t subnormal = bits_as<std::uint32_t>(bits_as<float>(size) + bits_as<float>(kAligner)) - kAligner;
    const std::uint32_t normal = (size - kRebias + ((1U << kShift >> 1U) - 1) + ((size >> kShift) & 1U)) >> kShift;
    std::uint32_t result = size < kRebias + (1U << 23U) ? subnormal : normal;
    const bool infinite = sizeof(Bits) == 2 || (kHasInfinity && size == 0x7f800000U);
    result = result > kLargestBits ? (infinite ? kInfinity : kLargestBits) : result;
    return static_cast<Stored>(size > 0x7f800000U ? kNan : result | (bits >> 31U << kSignShift));
  }
};

using Float16 = SmallFloat<std::uint16_t, 10, true>;
using Float32 = Float<float, std::uint32_t>;

/// Calls `visit` with an object of the type that `dtype` names.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
template <typename Visitor>
TUTTI_HOST_DEVICE auto with_type(tutti_dtype_t dtype, Visitor&& visit) {
  // clang-format off
  switch (dtype) {
    case TUTTI_I8: return visit(Integer<std::int8_t>{});
    case TUTTI_U8: return visit(Integer<std::uint8_t>{});
    case TUTTI_I16: return visit(Integer<std::int16_t>{});
    case TUTTI_U16: return visit(Integer<std::uint16_t>{});
    case TUTTI_I32: return visit(Integer<std::int32_t>{});
    case TUTTI_U32: return visit(Integer<std::uint32_t>{});
    case TUTTI_I64: return visit(Integer<std::int64_t>{});
    case TUTTI_U64: return visit(Integer<std::uint64_t>{});
    case TUTTI_F16: return visit(Float16{});
    case TUTTI_BF16: return visit(Bfloat16{});
    case TUTTI_F32: return visit(Float32{});
    case TUTTI_F64: return visit(Float<double, std::uint64_t>{});
    case TUTTI_F8E4M3: return visit(SmallFloat<std::uint8_t, 3, false>{});
    default: return visit(SmallFloat<std::uint8_t, 2, true>{});
  }
  // clang-format on
}

template <tutti_op_t kOp, typename T>
TUTTI_HOST_DEVICE T combine(T a, T b) {
  if constexpr (kOp == TUTTI_MIN) {
    return b < a || b != b ? b : a;  // NOLINT(misc-redundant-expression): true of NaN.
  } else if constexpr (kOp == TUTTI_MAX) {
    return b > a || b != b ? b : a;  // NOLINT(misc-redundant-expression)
  } else if constexpr (std::is_floating_point_v<T>) {
    return kOp == TUTTI_PROD ? a * b : a + b;
  } else {
    using Wrapping = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    const Wrapping x{static_cast<std::make_unsigned_t<T>>(a)};
    const Wrapping y{static_cast<std::make_unsigned_t<T>>(b)};
    if constexpr (kOp == TUTTI_PROD) return static_cast<T>(x * y);
    if constexpr (kOp == TUTTI_AND) return static_cast<T>(x & y);
    if constexpr (kOp == TUTTI_OR) return static_cast<T>(x | y);
    if constexpr (kOp == TUTTI_XOR) return static_cast<T>(x ^ y);
    return static_cast<T>(x + y);
  }
}

template <tutti_op_t kOp>
struct Op {
  template <typename T>
  TUTTI_HOST_DEVICE T operator()(T a, T b) const {
    return combine<kOp>(a, b);
  }
};

/// Calls `visit` with the Op that folds `op`. An average folds as a sum.
#ifdef __NVCC__
#pragma nv_exec_check_disable
#endif
template <typename T, typename Visitor>
TUTTI_HOST_DEVICE void with_op(tutti_op_t op, Visitor&& visit) {
  if (op == TUTTI_PROD) return visit(Op<TUTTI_PROD>{});
  if (op == TUTTI_MIN) return visit(Op<TUTTI_MIN>{});
  if (op == TUTTI_MAX) return visit(Op<TUTTI_MAX>{});
  if constexpr (std::is_integral_v<T>) {
    if (op == TUTTI_AND) return visit(Op<TUTTI_AND>{});
    if (op == TUTTI_OR) return visit(Op<TUTTI_OR>{});
    if (op == TUTTI_XOR) return visit(Op<TUTTI_XOR>{});
  }
  return visit(Op<TUTTI_SUM>{});
}

/// The product is rounded to the type, so that a rank folds the same value as it sends.
template <typename Type>
TUTTI_HOST_DEVICE typename Type::Wide prescaled(typename Type::Wide value, typename Type::Wide factor) {
  return Type::widen(Type::narrow(combine<TUTTI_PROD>(value, factor)));
}

/// A float average of `weight` inputs travels as their sum over this power of two. That is exact, and keeps the value
/// near the inputs' size, so it neither overflows nor underflows.
TUTTI_HOST_DEVICE float average_divisor(std::uint32_t weight) {
  const auto bits = bits_as<std::uint32_t>(static_cast<float>(weight));
  return bits_as<float>((bits + 0x7fffffU) & ~0x7fffffU);
}

/// Turns the fold of all `ranks` inputs into their average.
template <typename Type>
TUTTI_HOST_DEVICE typename Type::Wide finish_average(typename Type::Wide sum, std::uint32_t ranks) {
  using Wide = typename Type::Wide;
  if constexpr (std::is_floating_point_v<Wide>) {
    const Wide average = sum / static_cast<Wide>(static_cast<float>(ranks) / average_divisor(ranks));
    // Only rounding can carry the average of finite values past the largest one.
    const Wide largest = Type::kLargest;
    if (sum > largest || sum < -largest) return average;
    return average > largest ? largest : (average < -largest ? -largest : average);
  } else {
    using Long = std::conditional_t<sizeof(Wide) == 8, std::int64_t, std::int32_t>;
    using Divided = std::conditional_t<std::is_signed_v<Wide>, Long, std::make_unsigned_t<Long>>;
    return static_cast<Wide>(static_cast<Divided>(sum) / static_cast<Divided>(ranks));
  }
}

}  // namespace tutti::kit
