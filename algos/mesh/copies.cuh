/// @file
/// Copies a piece to one or more targets, with vectors at any alignment.
#pragma once

#include "vectors.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

inline constexpr std::uint32_t kCopyChunkBytes = kCopyRows * kRowBytes;

/// For a source or targets that are not aligned, or a length that is not whole vectors. Stores are aligned; each takes
/// its bytes from two aligned loads, which stay within the piece. The few bytes at each end go one by one.
__device__ __forceinline__ void copy_ragged(Piece piece, Place source, Targets targets, std::uint32_t skew) {
  constexpr std::uint32_t kRows = kCopyRows / 2;
  const std::uint64_t from = piece.at(source);
  const std::uint32_t shift = (from - skew) % kVectorBytes;
  std::uint64_t begin = (kVectorBytes - skew) % kVectorBytes;
  if (begin < shift) begin += kVectorBytes;
  const std::uint32_t overhang = (kVectorBytes - shift) % kVectorBytes;
  begin = begin < piece.bytes ? begin : piece.bytes;
  const std::uint64_t end =
      piece.bytes < begin + overhang ? begin : begin + ((piece.bytes - begin - overhang) / kVectorBytes * kVectorBytes);
  const std::uint64_t policy = cache_policy(false);  // The next thread wants the same bytes.

#pragma unroll 1
  for (std::uint64_t chunk = begin + (std::uint64_t{piece.first_chunk} * kCopyChunkBytes); chunk < end;
       chunk += std::uint64_t{piece.team} * kCopyChunkBytes) {
#pragma unroll 1
    for (std::uint64_t start = chunk + column(); start < end && start < chunk + kCopyChunkBytes;
         start += std::uint64_t{kRows} * kRowBytes) {
      const std::uint32_t rows = rows_before<kRows>(start, end);
      Vector vectors[kRows];
      Vector next[kRows];
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row) {
        const std::uint64_t address = from + start - shift + (std::uint64_t{row} * kRowBytes);
        vectors[row] = load_if(row < rows, address, policy);
        next[row] = load_if(row < rows && shift != 0, address + kVectorBytes, policy);
      }
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row) vectors[row] = kit::shifted(vectors[row], next[row], shift);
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
  constexpr std::uint64_t kChunkBytes = std::uint64_t{kRows} * kRowBytes;
  const std::uint64_t from = piece.at(source);
  const std::uint64_t policy = cache_policy(piece.source_streams);
#pragma unroll 1
  for (std::uint64_t start = (piece.first_chunk * kChunkBytes) + column(); start < piece.bytes;
       start += piece.team * kChunkBytes) {
    const std::uint32_t rows = rows_before<kRows>(start, piece.bytes);
    Vector vectors[kRows];
#pragma unroll
    for (std::uint32_t row = 0; row < kRows; ++row)
      vectors[row] = load_if(row < rows, from + start + (std::uint64_t{row} * kRowBytes), policy);
    store_rows(vectors, rows, piece, start, targets);
  }
}

/// With this many stores for each load, as many times fewer loads keep a block busy, and more warps get a share.
inline constexpr std::uint32_t kFanOut = 4;

/// Each target must lie `skew` bytes past a vector's start.
__device__ __forceinline__ void copy(const Piece& piece, Place source, Targets targets, std::uint32_t skew,
                                     bool in_short_chunks = false) {
  if ((source | skew | piece.bytes) % kVectorBytes != 0) [[unlikely]]
    return copy_ragged(piece, source, targets, skew);
  in_short_chunks ? copy_vectors<kCopyRows / kFanOut>(piece, source, targets)
                  : copy_vectors<kCopyRows>(piece, source, targets);
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
