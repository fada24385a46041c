/// @file
/// How a block's warps share a piece, and load and store its vectors.
#pragma once

#include <cstdint>
#include <tutti/kit/packs.cuh>

#include "parameters.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

using Vector = kit::Pack<4>;

template <typename T>
[[nodiscard]] __device__ __forceinline__ T* pointer_to(std::uint64_t address) {
  return reinterpret_cast<T*>(address);
}

/// Where a span lies: the address of its first byte, or with kStaged that of the cell which its pieces pass through.
/// 0 is nowhere.
using Place = std::uint64_t;
inline constexpr Place kStaged = Place{1} << 63U;

[[nodiscard]] __device__ __forceinline__ bool is_staged(Place place) { return (place & kStaged) != 0; }

/// Bytes of a span, whose chunks a team of warps takes in turn.
struct Piece {
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint32_t slot;         ///< Its offset in a cell.
  std::uint32_t first_chunk;  ///< This warp's.
  std::uint32_t team;
  /// Whether L2 should drop these bytes first. Staged ones are soon read and overwritten, so they should stay.
  bool source_streams;
  bool targets_stream;

  [[nodiscard]] __device__ std::uint64_t at(Place place) const {
    return place + (is_staged(place) ? slot - kStaged : offset);
  }
};

/// The thread's first byte in a chunk.
[[nodiscard]] __device__ __forceinline__ std::uint32_t column() { return threadIdx.x % kWarp * kVectorBytes; }

/// How many of `kRows` vectors, a row apart from byte `start` on, begin before `end`.
template <std::uint32_t kRows>
[[nodiscard]] __device__ __forceinline__ std::uint32_t rows_before(std::uint64_t start, std::uint64_t end) {
  const std::uint64_t rows = (end - start + kRowBytes - 1) / kRowBytes;
  return rows < kRows ? static_cast<std::uint32_t>(rows) : kRows;
}

// These take their conditions as predicates, since a branch around each load would keep them from being issued
// together. L2 drops the bytes of an access that `streams` first.

[[nodiscard]] __device__ __forceinline__ std::uint64_t cache_policy([[maybe_unused]] bool streams) {
  std::uint64_t first_out = 0;
  std::uint64_t usual = 0;
#if __CUDA_ARCH__ >= 800
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first_out));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(usual));
#endif
  return streams ? first_out : usual;
}

[[nodiscard]] __device__ __forceinline__ Vector load_if(bool wanted, std::uint64_t address,
                                                        [[maybe_unused]] std::uint64_t policy) {
  Vector vector{};
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{.reg .pred w; setp.ne.u32 w, %5, 0;"
      "@w ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %6;}"
      : "+r"(vector.words[0]), "+r"(vector.words[1]), "+r"(vector.words[2]), "+r"(vector.words[3])
      : "l"(address), "r"(std::uint32_t{wanted}), "l"(policy));
#else
  if (wanted) vector = *pointer_to<Vector>(address);
#endif
  return vector;
}

__device__ __forceinline__ void store_if(bool wanted, std::uint64_t address, const Vector& vector,
                                         [[maybe_unused]] std::uint64_t policy) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{.reg .pred w; setp.ne.u32 w, %5, 0; @w st.global.L2::cache_hint.v4.u32 [%0], {%1, %2, %3, %4}, %6;}" ::"l"(
          address),
      "r"(vector.words[0]), "r"(vector.words[1]), "r"(vector.words[2]), "r"(vector.words[3]),
      "r"(std::uint32_t{wanted}), "l"(policy));
#else
  if (wanted) *pointer_to<Vector>(address) = vector;
#endif
}

/// Where a piece goes.
struct Targets {
  const Place* places;
  std::uint32_t count;
};

/// Stores the first `rows` vectors at byte `start` of the piece, in each target.
template <std::uint32_t kRows>
__device__ __forceinline__ void store_rows(const Vector (&vectors)[kRows], std::uint32_t rows, const Piece& piece,
                                           std::uint64_t start, Targets targets) {
  const std::uint64_t policy = cache_policy(piece.targets_stream);
#pragma unroll 1
  for (std::uint32_t i = 0; i < targets.count; ++i) {
    const Place target = targets.places[i];
    const std::uint64_t address = piece.at(target) + start;
    if (target == 0) continue;
#pragma unroll
    for (std::uint32_t row = 0; row < kRows; ++row)
      store_if(row < rows, address + (std::uint64_t{row} * kRowBytes), vectors[row], policy);
  }
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
