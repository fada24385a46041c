/// @file
/// A *form* says how a unit of the caller's buffer becomes a vector of staging memory, and back.
#pragma once

#include <cstdint>
#include <tutti/kit/packs.cuh>

namespace tutti::algos::multicast {

using Vector = kit::Pack<4>;

/// For sums, and with `void` for copies.
template <typename Type>
struct Unchanged {
  using Staged = Type;
  using Unit = Vector;
  static __device__ Vector staged(const Unit& unit, std::uint32_t /*ranks*/) { return unit; }
  static __device__ Unit result(const Vector& vector, std::uint32_t /*ranks*/) { return vector; }
};

/// The switch rounds a sum to its inputs' type, so those are first divided by a power of two, lest the sum overflow.
/// That would cost a small f16 its last bits, so f16 is staged as f32.
template <typename Type, typename StagedType>
struct Averaged {
  using Staged = StagedType;
  static constexpr int kWords = 4 * sizeof(typename Type::Stored) / sizeof(typename Staged::Stored);
  using Unit = kit::Pack<kWords>;
  using Given = kit::Elements<Type, kWords>;

  static __device__ __forceinline__ Vector staged(const Unit& unit, std::uint32_t ranks) {
    auto elements = kit::bits_as<kit::Elements<Staged>>(Given::of(unit));
    const float factor = 1 / kit::average_divisor(ranks);
#pragma unroll
    for (float& value : elements.values) value *= factor;
    return elements.packed();
  }
  static __device__ __forceinline__ Unit result(const Vector& sums, std::uint32_t ranks) {
    const auto elements = kit::bits_as<Given>(kit::Elements<Staged>::of(sums));
    return (ranks & (ranks - 1)) == 0 ? elements.packed() : Given::averages(elements, ranks);
  }
};

}  // namespace tutti::algos::multicast
