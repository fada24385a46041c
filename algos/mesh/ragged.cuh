/// @file
/// Loads and stores a fold's vectors where they are not aligned, or not whole.
#pragma once

#include "vectors.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

[[nodiscard]] __device__ __noinline__ inline Vector load_bytes(std::uint64_t address, std::uint32_t bytes) {
  const auto* from = pointer_to<std::uint8_t>(address);
  Vector vector{};
#pragma unroll
  for (std::uint32_t i = 0; i < kVectorBytes; ++i)
    vector.words[i / 4] |= (i < bytes ? std::uint32_t{from[i]} : 0U) << (i % 4 * 8);
  return vector;
}

/// Stores a vector's first `bytes` at byte `start` of the piece, in each target.
__device__ __noinline__ inline void store_bytes(Vector vector, std::uint32_t bytes, const Piece piece,
                                                std::uint64_t start, Targets targets) {
#pragma unroll 1
  for (std::uint32_t target = 0; target < targets.count; ++target) {
    if (targets.places[target] == 0) continue;
    auto* to = pointer_to<std::uint8_t>(piece.at(targets.places[target]) + start);
#pragma unroll
    for (std::uint32_t i = 0; i < kVectorBytes; ++i) {
      if (i < bytes) to[i] = static_cast<std::uint8_t>(vector.words[i / 4] >> (i % 4 * 8));
    }
  }
}

[[nodiscard]] __device__ __forceinline__ Vector vector_of_thread(const Vector& own, std::uint32_t thread) {
  auto halves = kit::bits_as<ulonglong2>(own);
  halves.x = __shfl_sync(kWholeWarp, halves.x, static_cast<int>(thread));
  halves.y = __shfl_sync(kWholeWarp, halves.y, static_cast<int>(thread));
  return kit::bits_as<Vector>(halves);
}

/// The whole warp stores a row's first `bytes`, which are whole vectors, at byte `row` of the piece in each target. A
/// thread stores the aligned vector that begins within its own, and perhaps a byte at one of the row's ends. It leaves
/// the next row alone, since in place another warp may have yet to read that.
__device__ __forceinline__ void store_ragged(Vector own, std::uint32_t bytes, const Piece piece, std::uint64_t row,
                                             Targets targets) {
  const std::uint32_t thread = threadIdx.x % kWarp;
  const Vector next = vector_of_thread(own, thread + 1);
  const bool at_head = thread < kVectorBytes;
  const std::uint32_t index = thread % kVectorBytes;
  const Vector outermost = vector_of_thread(own, at_head ? 0 : (bytes / kVectorBytes) - 1);
  const auto byte = static_cast<std::uint8_t>(kit::shifted(outermost, outermost, index).words[0]);
  const std::uint32_t byte_offset = index + (at_head ? 0 : bytes - kVectorBytes);
#pragma unroll 1
  for (std::uint32_t target = 0; target < targets.count; ++target) {
    if (targets.places[target] == 0) continue;
    const std::uint64_t start = piece.at(targets.places[target]) + row;
    const std::uint32_t head = (0 - start) % kVectorBytes;
    const Vector vector = head == 0 ? own : kit::shifted(own, next, head);
    with_hint(piece.targets_stream, [&](auto hint) {
      store_if<hint>(head + column() + kVectorBytes <= bytes, start + head + column(), vector);
    });
    if (head != 0 && at_head == (index < head)) *pointer_to<std::uint8_t>(start + byte_offset) = byte;
  }
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
