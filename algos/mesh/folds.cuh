/// @file
/// Folds a piece of every rank's input into some targets. All places are aligned to vectors.
#pragma once

#include "elements.cuh"
#include "opening.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

/// The last bytes of a piece, which are fewer than a vector.
__device__ __noinline__ inline Vector load_end(const Piece piece, Place source) {
  const std::uint32_t bytes = piece.bytes % kVectorBytes;
  const auto* from = pointer_to<std::uint8_t>(piece.at(source) + piece.bytes - bytes);
  Vector vector{};
#pragma unroll
  for (std::uint32_t i = 0; i < kVectorBytes; ++i)
    vector.words[i / 4] |= (i < bytes ? std::uint32_t{from[i]} : 0U) << (i % 4 * 8);
  return vector;
}

__device__ __noinline__ inline void store_end(const Piece piece, Vector vector, Targets targets) {
  const std::uint32_t bytes = piece.bytes % kVectorBytes;
#pragma unroll 1
  for (std::uint32_t target = 0; target < targets.count; ++target) {
    if (targets.places[target] == 0) continue;
    auto* to = pointer_to<std::uint8_t>(piece.at(targets.places[target]) + piece.bytes - bytes);
#pragma unroll
    for (std::uint32_t i = 0; i < kVectorBytes; ++i) {
      if (i < bytes) to[i] = static_cast<std::uint8_t>(vector.words[i / 4] >> (i % 4 * 8));
    }
  }
}

/// A thread has `kRows` loads from each of `kSources` ranks in flight. It reads before it writes, so a target may be a
/// source.
template <typename Sum, std::uint32_t kSources, std::uint32_t kRows>
__device__ __forceinline__ void fold_vectors(const Piece piece, const Arithmetic call, Targets targets) {
  constexpr std::uint32_t kChunkBytes = kRows * kRowBytes;
  const Place* const sources = heard.words[kInput];
  const std::uint64_t* const factors = heard.words[kFactor];
  const std::uint32_t ranks = call.ranks;
  const float scale = Sum::scale(call);
  const std::uint64_t end = piece.bytes / kVectorBytes * kVectorBytes;
  const std::uint64_t policy = cache_policy(piece.source_streams);
#pragma unroll 1
  for (std::uint64_t start = (std::uint64_t{piece.first_chunk} * kChunkBytes) + column(); start < end;
       start += std::uint64_t{piece.team} * kChunkBytes) {
    const std::uint32_t rows = rows_before<kRows>(start, end);
    Sum sums[kRows];
    std::uint32_t first = 0;
#pragma unroll 1
    do {
      Vector vectors[kSources][kRows];
#pragma unroll
      for (std::uint32_t i = 0; i < kSources; ++i) {
        const std::uint64_t address = piece.at(sources[first + i]) + start;
#pragma unroll
        for (std::uint32_t row = 0; row < kRows; ++row)
          vectors[i][row] =
              load_if(first + i < ranks && row < rows, address + (std::uint64_t{row} * kRowBytes), policy);
      }
#pragma unroll
      for (std::uint32_t i = 0; i < kSources; ++i) {
        if (i != 0 && first + i >= ranks) break;
#pragma unroll
        for (std::uint32_t row = 0; row < kRows; ++row) sums[row].add(vectors[i][row], scale, factors[first + i]);
      }
      first += kSources;
    } while (kSources == 8 && first < ranks);  // The other forms get no more ranks than they take at once.
    Vector results[kRows];
#pragma unroll
    for (std::uint32_t row = 0; row < kRows; ++row) results[row] = sums[row].result(call);
    store_rows(results, rows, piece, start, targets);
  }
  if (end == piece.bytes || piece.first_chunk != 0 || column() != 0) return;
  Sum sum;
#pragma unroll 1
  for (std::uint32_t i = 0; i < ranks; ++i) sum.add(load_end(piece, sources[i]), scale, factors[i]);
  store_end(piece, sum.result(call), targets);
}

[[nodiscard]] __device__ __forceinline__ Arithmetic arithmetic_of(const Call& call) {
  return {call.dtype, call.op == TUTTI_AVG, static_cast<std::uint32_t>(call.device.rank_count)};
}

/// Out of line, since AnyFolds has dozens of these. Sixteen elements of each of two vectors would not fit the
/// registers.
template <typename Sum>
__device__ __noinline__ void fold_apart(const Piece piece, const Arithmetic call, Targets targets) {
  fold_vectors<Sum, 8, Sum::kElementBytes == 1 ? 1 : 2>(piece, call, targets);
}

template <typename Sum>
__device__ __forceinline__ void fold_with(const Piece& piece, const Call& call, Targets targets) {
  fold_apart<Sum>(piece, arithmetic_of(call), targets);
}

// A kernel has NoFolds, HotSums or AnyFolds.

struct NoFolds {
  static constexpr bool kFolds = false;
  static __device__ void run(const Piece& /*piece*/, const Call& /*call*/, Targets /*targets*/) {}
};

/// The sums and averages that training spends its time on keep as many loads in flight among few ranks.
template <typename Type>
struct HotSums {
  static constexpr bool kFolds = true;
  static __device__ __forceinline__ void run(const Piece& piece, const Call& call, Targets targets) {
    using Sum = Fold<Type, TUTTI_SUM>;
    if (call.device.rank_count > 4) return fold_vectors<Sum, 8, 2>(piece, arithmetic_of(call), targets);
    call.device.rank_count > 2 ? fold_vectors<Sum, 4, 4>(piece, arithmetic_of(call), targets)
                               : fold_vectors<Sum, 2, 8>(piece, arithmetic_of(call), targets);
  }
};

/// Where the sign makes no difference, signed and unsigned integers share their code.
template <typename Type>
struct Signless {
  using Result = Type;
};
template <typename T>
struct Signless<kit::Integer<T>> {
  using Result = kit::Integer<std::make_unsigned_t<T>>;
};

struct AnyFolds {
  static constexpr bool kFolds = true;
  static __device__ __forceinline__ void run(const Piece& piece, const Call& call, Targets targets) {
    using Bits = kit::Integer<std::uint32_t>;
    if (call.op == TUTTI_AND) return fold_with<Fold<Bits, TUTTI_AND>>(piece, call, targets);
    if (call.op == TUTTI_OR) return fold_with<Fold<Bits, TUTTI_OR>>(piece, call, targets);
    if (call.op == TUTTI_XOR) return fold_with<Fold<Bits, TUTTI_XOR>>(piece, call, targets);
    kit::with_type(call.dtype, [&](auto type) {
      using Type = decltype(type);
      using Wrapping = typename Signless<Type>::Result;
      if (call.op == TUTTI_MIN) return fold_with<Fold<Type, TUTTI_MIN>>(piece, call, targets);
      if (call.op == TUTTI_MAX) return fold_with<Fold<Type, TUTTI_MAX>>(piece, call, targets);
      if (call.op == TUTTI_PROD) return fold_with<Fold<Wrapping, TUTTI_PROD>>(piece, call, targets);
      if (call.prescales) return fold_with<Fold<Wrapping, TUTTI_SUM, true>>(piece, call, targets);
      fold_with<Fold<Wrapping, TUTTI_SUM>>(piece, call, targets);
    });
  }
};

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
