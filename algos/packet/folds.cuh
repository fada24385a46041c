/// @file
/// Folds the ranks' words, in rank order. The bits are those of a plan's step that folds all inputs at once.
#pragma once

#include <cstdint>
#include <cstring>
#include <tutti/kit/arithmetic.hpp>
#include <type_traits>

#include "parameters.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::packet {

template <typename Type>
struct Elements {
  static constexpr int kCount = kWordBytes / sizeof(typename Type::Stored);
  typename Type::Stored values[kCount];
};

/// Sums and averages of Float32, Float16 or Bfloat16.
template <typename Type>
class HotFold {
 public:
  __device__ HotFold(const Call& call, std::int32_t ranks)
      : ranks_{static_cast<std::uint32_t>(ranks)},
        averages_{call.op == TUTTI_AVG},
        // The reciprocal of a power of two, without a division.
        scale_{averages_ ? kit::bits_as<float>(0x7f000000U - kit::bits_as<std::uint32_t>(kit::average_divisor(ranks_)))
                         : 1} {
    // Adding to minus zero changes nothing, so the first rank needs no case of its own.
#pragma unroll
    for (float& sum : sums_) sum = -0.0F;
  }

  __device__ __forceinline__ void add(std::uint64_t word) {
    const auto elements = kit::bits_as<Elements<Type>>(word);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums_[i] += widen(elements.values[i]) * scale_;
  }

  [[nodiscard]] __device__ __forceinline__ std::uint64_t result() {
    if (averages_ && (ranks_ & (ranks_ - 1)) != 0) [[unlikely]] {
#pragma unroll
      for (float& sum : sums_) sum = finish_average(sum, ranks_);
    }
    Elements<Type> elements;
#pragma unroll
    for (int i = 0; i < kCount; ++i) elements.values[i] = narrow(sums_[i]);
    return kit::bits_as<std::uint64_t>(elements);
  }

 private:
  using Stored = typename Type::Stored;
  static constexpr int kCount = Elements<Type>::kCount;

  /// Over a power of two of ranks, the scaled sum is the average already.
  static __device__ __noinline__ float finish_average(float sum, std::uint32_t ranks) {
    return kit::finish_average<Type>(sum, ranks);
  }

  // The hardware's conversions give the kit's results, in one instruction.
  static __device__ __forceinline__ float widen(Stored value) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Type, kit::Float16>) {
      float wide;
      asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value));
      return wide;
    }
#endif
    return Type::widen(value);
  }
  static __device__ __forceinline__ Stored narrow(float value) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<Type, kit::Float16>) {
      Stored stored;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(value));
      return stored;
    }
#endif
    return Type::narrow(value);
  }

  std::uint32_t ranks_;
  bool averages_;
  float scale_;
  float sums_[kCount];
};

/// Every type and op.
class AnyFold {
 public:
  __device__ AnyFold(const Call& call, std::int32_t ranks)
      : ranks_{static_cast<std::uint32_t>(ranks)}, dtype_{call.dtype}, op_{call.op} {}

  __device__ __noinline__ void add(std::uint64_t word) {
    kit::with_type(dtype_, [&](auto type) {
      using Type = decltype(type);
      using Wide = typename Type::Wide;
      const auto elements = kit::bits_as<Elements<Type>>(word);
#pragma unroll 1
      for (int i = 0; i < Elements<Type>::kCount; ++i) {
        Wide value = Type::widen(elements.values[i]);
        if constexpr (std::is_floating_point_v<Wide>) {
          if (op_ == TUTTI_AVG) value *= 1 / kit::average_divisor(ranks_);
        }
        if (started_) kit::with_op<Wide>(op_, [&](auto op) { value = op(sum<Wide>(i), value); });
        std::memcpy(&sums_[i * sizeof value], &value, sizeof value);
      }
    });
    started_ = true;
  }

  [[nodiscard]] __device__ __noinline__ std::uint64_t result() const {
    return kit::with_type(dtype_, [&](auto type) {
      using Type = decltype(type);
      Elements<Type> elements;
#pragma unroll 1
      for (int i = 0; i < Elements<Type>::kCount; ++i) {
        const auto value = sum<typename Type::Wide>(i);
        elements.values[i] = Type::narrow(op_ == TUTTI_AVG ? kit::finish_average<Type>(value, ranks_) : value);
      }
      return kit::bits_as<std::uint64_t>(elements);
    });
  }

 private:
  template <typename Wide>
  [[nodiscard]] __device__ Wide sum(int i) const {
    Wide value;
    std::memcpy(&value, &sums_[i * sizeof value], sizeof value);
    return value;
  }

  alignas(8) std::byte sums_[kWordBytes * sizeof(float)]{};  // Eight 8-bit floats are the most.
  std::uint32_t ranks_;
  tutti_dtype_t dtype_;
  tutti_op_t op_;
  bool started_ = false;
};

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)
