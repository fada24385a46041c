/// @file
/// Copies a piece to one or more targets, with vectors at any alignment.
#pragma once

#include "vectors.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

/// For a source or targets that are not aligned, or a length that is not whole vectors. Stores are aligned; each takes
/// its bytes from two aligned loads, which stay within the piece. The few bytes at each end go one by one.
__device__ __forceinline__ void copy_ragged(Piece piece, Place source, Targets targets) {
  constexpr std::uint32_t kRows = 8;
  const std::uint64_t from = piece.at(source);
  std::uint64_t begin = bytes_to_sector(piece, targets);
  const std::uint32_t shift = (from + begin) % kVectorBytes;
  if (begin < shift) begin += kSectorBytes;
  const std::uint32_t overhang = (kVectorBytes - shift) % kVectorBytes;
  begin = begin < piece.bytes ? begin : piece.bytes;
  const std::uint64_t end =
      piece.bytes < begin + overhang ? begin : begin + ((piece.bytes - begin - overhang) / kVectorBytes * kVectorBytes);

#pragma unroll 1
  for (std::uint64_t chunk = begin + (std::uint64_t{piece.first_chunk} * kCopyChunkBytes); chunk < end;
       chunk += std::uint64_t{piece.team} * kCopyChunkBytes) {
#pragma unroll 1
    for (std::uint64_t start = chunk + column(); start < end && start < chunk + kCopyChunkBytes;
         start += std::uint64_t{kRows} * kRowBytes) {
      const std::uint32_t rows = rows_before<kRows>(start, end);
      Straddle straddles[kRows];
      Vector vectors[kRows];
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row)
        straddles[row] = load_around_if(row < rows, from + start + (std::uint64_t{row} * kRowBytes));
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row)
        vectors[row] = kit::shifted(straddles[row].low, straddles[row].high, shift);
      store_rows(vectors, rows, piece, start, targets);
    }
  }
  if (piece.first_chunk != 0) return;
#pragma unroll 1
  for (std::uint64_t i = threadIdx.x % kWarp; i < begin + piece.bytes - end; i += kWarp) {
    const std::uint64_t at = i < begin ? i : end + i - begin;
    const std::uint8_t byte = *pointer_to<std::uint8_t>(from + at);
#pragma unroll 1
    for (std::uint32_t target = 0; target < targets.count; ++target) {
      if (targets.places[target] != 0) *pointer_to<std::uint8_t>(piece.at(targets.places[target]) + at) = byte;
    }
  }
}

template <std::uint32_t kRows>
__device__ __forceinline__ void copy_vectors(Piece piece, Place source, Targets targets) {
  const std::uint64_t from = piece.at(source);
  for_each_chunk<kRows * kRowBytes>(piece, piece.bytes, [&](std::uint64_t chunk) {
    const std::uint64_t start = chunk + column();
    const std::uint32_t rows = rows_before<kRows>(start, piece.bytes);
    Vector vectors[kRows];
    with_hint(piece.source_streams, [&](auto hint) {
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row)
        vectors[row] = load_if<hint>(row < rows, from + start + (std::uint64_t{row} * kRowBytes));
    });
    store_rows(vectors, rows, piece, start, targets);
  });
}

/// Each target must lie `skew` bytes past a vector's start.
template <std::uint32_t kRows>
__device__ __forceinline__ void copy(const Piece& piece, Place source, Targets targets, std::uint32_t skew) {
  if ((source | skew | piece.bytes) % kVectorBytes != 0) [[unlikely]]
    return copy_ragged(piece, source, targets);
  copy_vectors<kRows>(piece, source, targets);
}

/// With this many stores for each load, fewer loads keep a block busy, and more warps get a share.
inline constexpr std::uint32_t kFanOut = 4;
inline constexpr std::uint32_t kFanOutRows = 4;

/// As copy(). Targets that are `ragged` may each have a skew of their own.
__device__ __forceinline__ void fan_out(const Piece& piece, Place source, Targets targets, std::uint32_t skew,
                                        bool ragged, bool in_short_chunks) {
  if (ragged || (source | skew | piece.bytes) % kVectorBytes != 0) [[unlikely]] {
    const std::uint32_t together = ragged ? 1 : targets.count;
#pragma unroll 1
    for (const Place* target = targets.places; target != targets.places + targets.count; target += together) {
      if (!ragged || *target != 0) copy_ragged(piece, source, {target, together});
    }
  } else {
    in_short_chunks ? copy_vectors<kFanOutRows>(piece, source, targets)
                    : copy_vectors<kCopyRows>(piece, source, targets);
  }
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
