/// @file
/// Loads and stores in the caller's buffers, which may start and end anywhere.
#pragma once

#include <cstdint>
#include <tutti/kit/packs.cuh>
#include <type_traits>

namespace tutti::algos::multicast {

/// Where one thread's unit lies. Only the last of a part is short.
struct Place {
  std::uint64_t address;
  std::uint32_t bytes;

  /// Whether one instruction can move it.
  template <typename Unit>
  [[nodiscard]] __device__ bool holds_aligned() const {
    return bytes == sizeof(Unit) && address % sizeof(Unit) == 0;
  }
};

/// The type of CUDA's own that moves a unit with one instruction.
template <typename Unit>
using Whole = std::conditional_t<sizeof(Unit) == sizeof(uint4), uint4, std::uint64_t>;

template <typename Unit>
[[nodiscard]] __device__ __forceinline__ Unit load_aligned(std::uint64_t address) {
  return kit::bits_as<Unit>(*reinterpret_cast<const Whole<Unit>*>(address));
}

template <typename Unit>
__device__ __forceinline__ void store_aligned(std::uint64_t address, const Unit& unit) {
  *reinterpret_cast<Whole<Unit>*>(address) = kit::bits_as<Whole<Unit>>(unit);
}

/// Bytes past the place's end are zero.
template <typename Unit>
[[nodiscard]] __device__ __noinline__ Unit load_ragged(Place place) {
  Unit unit{};
  if ((place.address | place.bytes) % 4 == 0) {
#pragma unroll
    for (std::uint32_t i = 0; i < sizeof(Unit) / 4; ++i) {
      if (4 * i < place.bytes) unit.words[i] = reinterpret_cast<const std::uint32_t*>(place.address)[i];
    }
    return unit;
  }
#pragma unroll
  for (std::uint32_t i = 0; i < sizeof(Unit); ++i) {
    if (i < place.bytes)
      unit.words[i / 4] |= std::uint32_t{reinterpret_cast<const std::uint8_t*>(place.address)[i]} << (i % 4 * 8);
  }
  return unit;
}

template <typename Unit>
__device__ __noinline__ void store_ragged(Place place, Unit unit) {
  if ((place.address | place.bytes) % 4 == 0) {
#pragma unroll
    for (std::uint32_t i = 0; i < sizeof(Unit) / 4; ++i) {
      if (4 * i < place.bytes) reinterpret_cast<std::uint32_t*>(place.address)[i] = unit.words[i];
    }
    return;
  }
#pragma unroll
  for (std::uint32_t i = 0; i < sizeof(Unit); ++i) {
    if (i < place.bytes)
      reinterpret_cast<std::uint8_t*>(place.address)[i] = static_cast<std::uint8_t>(unit.words[i / 4] >> (i % 4 * 8));
  }
}

/// The aligned loads come first, so that they are in flight together.
template <typename Unit, std::uint32_t kCount, typename PlaceOf>
__device__ __forceinline__ void load_units(Unit (&units)[kCount], PlaceOf place_of) {
  std::uint32_t ragged = 0;
#pragma unroll
  for (std::uint32_t i = 0; i < kCount; ++i) {
    const Place place = place_of(i);
    if (place.holds_aligned<Unit>()) {
      units[i] = load_aligned<Unit>(place.address);
    } else if (place.bytes != 0) {
      ragged |= 1U << i;
    }
  }
  if (ragged == 0) return;
#pragma unroll
  for (std::uint32_t i = 0; i < kCount; ++i) {
    if ((ragged >> i & 1U) != 0) units[i] = load_ragged<Unit>(place_of(i));
  }
}

template <typename Unit>
__device__ __forceinline__ void store_unit(const Place& place, const Unit& unit) {
  place.holds_aligned<Unit>() ? store_aligned(place.address, unit) : store_ragged(place, unit);
}

}  // namespace tutti::algos::multicast
