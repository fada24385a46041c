// Adds a row to the residual and normalises it, with a team of threads.
#pragma once

#include <cstdint>

#include "row.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or shared memory.
namespace rmsnorm {

template <typename Stored>
struct alignas(kPackBytes) Pack {
  static constexpr std::uint32_t kSize = kPackBytes / sizeof(Stored);
  Stored values[kSize];

  /// It goes past this multiprocessor's cache, since another GPU may have written the data.
  template <bool kAligned>
  static __device__ Pack load(const Stored* from) {
    Pack pack;
    if constexpr (kAligned) {
      pack = tutti::kit::bits_as<Pack>(__ldcg(reinterpret_cast<const uint4*>(from)));
    } else {
      for (std::uint32_t i = 0; i < kSize; ++i) pack.values[i] = __ldcg(from + i);
    }
    return pack;
  }

  template <bool kAligned>
  __device__ void store(Stored* to) const {
    if constexpr (kAligned) {
      __stcg(reinterpret_cast<uint4*>(to), tutti::kit::bits_as<uint4>(*this));
    } else {
      for (std::uint32_t i = 0; i < kSize; ++i) to[i] = values[i];
    }
  }
};

/// Gives each thread of a team the sum of all their values.
__device__ inline float team_sum(float value) {
  __shared__ float warp_sums[1024 / kWarp];
  const std::uint32_t team = threadIdx.x / kTeam;
  const auto team_barrier = [&] {
    __syncwarp();
    asm volatile("bar.sync %0, %1;" ::"r"(team + 2), "n"(kTeam) : "memory");
  };
  for (int mask = 1; mask < int{kWarp}; mask *= 2) value += __shfl_xor_sync(~0U, value, mask);
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = value;
  team_barrier();
  const float* sums = &warp_sums[team * kTeam / kWarp];
  value = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  team_barrier();
  return value;
}

/// Sets each element of `to` to `combine` of those of `a` and `b`. Either may be `to`.
template <typename Type, bool kAligned, typename Stored, typename Combine>
__device__ __forceinline__ void map_row(const Stored* a, const Stored* b, Stored* to, std::uint32_t size,
                                        Combine combine) {
  constexpr std::uint32_t kInFlight = kAligned ? 2 : 1;
  constexpr std::uint32_t kStride = kTeam * Pack<Stored>::kSize;
  for (std::uint32_t first = threadIdx.x % kTeam * Pack<Stored>::kSize; first < size; first += kInFlight * kStride) {
    Pack<Stored> left[kInFlight]{};
    Pack<Stored> right[kInFlight]{};
#pragma unroll
    for (std::uint32_t p = 0; p < kInFlight; ++p) {
      if (first + (p * kStride) >= size) continue;
      left[p] = Pack<Stored>::template load<kAligned>(a + first + (p * kStride));
      right[p] = Pack<Stored>::template load<kAligned>(b + first + (p * kStride));
    }
#pragma unroll
    for (std::uint32_t p = 0; p < kInFlight; ++p) {
      if (first + (p * kStride) >= size) continue;
#pragma unroll
      for (std::uint32_t i = 0; i < Pack<Stored>::kSize; ++i) {
        left[p].values[i] = combine(Type::widen(left[p].values[i]), Type::widen(right[p].values[i]));
      }
      left[p].template store<kAligned>(to + first + (p * kStride));
    }
  }
}

template <typename Type, bool kAligned, typename Stored>
__device__ __forceinline__ void normalise_row(const Stored* sum, Stored* residual, const Stored* weight, Stored* out,
                                              const Arguments arguments) {
  float squares = 0;
  map_row<Type, kAligned>(sum, residual, residual, arguments.hidden, [&](float x, float y) {
    const Stored value = Type::narrow(x + y);
    squares += Type::widen(value) * Type::widen(value);
    return value;
  });
  const float factor = inverse_rms(team_sum(squares), arguments);
  map_row<Type, kAligned>(residual, weight, out, arguments.hidden,
                          [&](float value, float gain) { return Type::narrow(value * factor * gain); });
}

}  // namespace rmsnorm
// NOLINTEND(modernize-avoid-c-arrays)
