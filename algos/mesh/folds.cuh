/// @file
/// Folds a piece of every rank's input into some targets.
#pragma once

#include "elements.cuh"
#include "fp8.cuh"
#include "opening.cuh"
#include "ragged.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::mesh {

/// The warp with the first chunk folds up to two vectors' bytes before `begin`, and as many from `end` on. A thread
/// loads one of those vectors from one rank, so that all take one trip to memory.
template <typename Sum>
__device__ __noinline__ void fold_ends(const Piece piece, const Arithmetic call, std::uint32_t begin, std::uint64_t end,
                                       Targets targets) {
  constexpr std::uint32_t kSources = kWarp / 4;
  const std::uint32_t source = threadIdx.x % kSources;
  const std::uint32_t vector = threadIdx.x % kWarp / kSources;
  const std::uint64_t start = (vector < 2 ? 0 : end) + (vector % 2 != 0 ? kVectorBytes : 0);
  const std::uint64_t limit = vector < 2 ? begin : piece.bytes;
  const auto bytes =
      static_cast<std::uint32_t>(start >= limit ? 0 : (limit - start < kVectorBytes ? limit - start : kVectorBytes));
  Sum sum;
#pragma unroll 1
  for (std::uint32_t first = 0; first < call.ranks; first += kSources) {
    const Vector own =
        load_bytes(piece.at(heard.words[kInput][first + source]) + start, first + source < call.ranks ? bytes : 0);
#pragma unroll 1
    for (std::uint32_t i = 0; i < kSources && first + i < call.ranks; ++i)
      sum.add(vector_of_thread(own, (vector * kSources) + i), Sum::scale(call), heard.words[kFactor][first + i]);
  }
  if (source == 0) store_bytes(sum.result(call), bytes, piece, start, targets);
}

/// For aligned places. A thread has `kRows` loads from each of `kSources` ranks in flight. It reads before it writes,
/// so a target may be a source.
template <typename Sum, std::uint32_t kSources, std::uint32_t kRows>
__device__ __forceinline__ void fold_vectors(const Piece piece, const Arithmetic call, Targets targets) {
  const Place* const sources = heard.words[kInput];
  const std::uint64_t* const factors = heard.words[kFactor];
  const std::uint32_t ranks = kSources == 2 ? 2 : call.ranks;
  const float scale = Sum::scale(call);
  const std::uint64_t end = piece.bytes / kVectorBytes * kVectorBytes;
  if (end != piece.bytes && piece.first_chunk == 0) [[unlikely]]
    fold_ends<Sum>(piece, call, 0, end, targets);
  for_each_chunk<kRows * kRowBytes>(piece, end, [&](std::uint64_t chunk) {
    const std::uint64_t start = chunk + column();
    const std::uint32_t rows = rows_before<kRows>(start, end);
    Sum sums[kRows];
    std::uint32_t first = 0;
#pragma unroll 1
    do {
      Vector vectors[kSources][kRows];
      with_hint<Hint::kOnlyLoad>(piece.source_streams, [&](auto hint) {
#pragma unroll
        for (std::uint32_t i = 0; i < kSources; ++i) {
          const std::uint64_t address = piece.at(sources[first + i]) + start;
#pragma unroll
          for (std::uint32_t row = 0; row < kRows; ++row)
            vectors[i][row] =
                load_if<hint>(first + i < ranks && row < rows, address + (std::uint64_t{row} * kRowBytes));
        }
      });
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
  });
}

/// For places at any alignment. A thread takes each source's vector from two aligned ones, and so may load bytes
/// that it drops: a neighbour's, or a few before the buffer in the same allocation.
template <typename Sum>
__device__ __noinline__ void fold_ragged(const Piece piece, const Arithmetic call, Targets targets) {
  constexpr std::uint32_t kSources = 8;
  const Place* const sources = heard.words[kInput];
  const float scale = Sum::scale(call);
  std::uint32_t begin = 0;
  std::uint64_t end = piece.bytes;
  if (!piece.is_inner) {
    const std::uint32_t head = bytes_to_sector(piece, targets) & (0 - call.element_bytes);
    begin = static_cast<std::uint32_t>(head < piece.bytes ? head : piece.bytes);
    // The last whole vector's second load would reach past the buffer.
    const std::uint64_t vectors = (piece.bytes - begin) / kVectorBytes;
    end = begin + (vectors == 0 ? 0 : (vectors - 1) * kVectorBytes);
    if (piece.first_chunk == 0) fold_ends<Sum>(piece, call, begin, end, targets);
  }
  for_each_chunk<kRowBytes>(piece, end - begin, [&](std::uint64_t chunk) {
    const std::uint64_t row = begin + chunk;
    const auto bytes = static_cast<std::uint32_t>(end - row < kRowBytes ? end - row : kRowBytes);
    const std::uint64_t start = row + (column() < bytes ? column() : 0);  // A spare thread loads what the first does.
    Sum sum;
#pragma unroll 1
    for (std::uint32_t first = 0; first < call.ranks; first += kSources) {
      Straddle straddles[kSources];
#pragma unroll
      for (std::uint32_t i = 0; i < kSources; ++i)
        straddles[i] = load_around_if(first + i < call.ranks, piece.at(sources[first + i]) + start);
#pragma unroll
      for (std::uint32_t i = 0; i < kSources; ++i) {
        if (i != 0 && first + i >= call.ranks) break;
        const std::uint32_t shift = (sources[first + i] + begin) % kVectorBytes;
        sum.add(kit::shifted(straddles[i].low, straddles[i].high, shift), scale, heard.words[kFactor][first + i]);
      }
    }
    store_ragged(sum.result(call), bytes, piece, row, targets);
  });
}

[[nodiscard]] __device__ __forceinline__ Arithmetic arithmetic_of(const Call& call) {
  return {call.reciprocal, static_cast<std::uint32_t>(call.device.rank_count), call.element_bytes, call.op == TUTTI_AVG,
          kit::with_type(call.dtype, [](auto type) { return std::is_signed_v<typename decltype(type)::Wide>; })};
}

/// Out of line, since AnyFolds has dozens of these. Two sums of sixteen values would not fit the registers.
template <typename Sum>
__device__ __noinline__ void fold_apart(const Piece piece, const Arithmetic call, Targets targets) {
  fold_vectors<Sum, 8, sizeof(Sum) < 16 * sizeof(float) ? 2 : 1>(piece, call, targets);
}

// A kernel has NoFolds, HotSums or AnyFolds.

struct NoFolds {
  static constexpr bool kFolds = false;
  static __device__ void run(const Piece& /*piece*/, const Call& /*call*/, Targets /*targets*/, bool /*ragged*/) {}
};

/// The sums and averages that training spends its time on keep as many loads in flight among few ranks.
template <typename Type>
struct HotSums {
  static constexpr bool kFolds = true;
  static __device__ __forceinline__ void run(const Piece& piece, const Call& call, Targets targets, bool ragged) {
    using Sum = Fold<Type, TUTTI_SUM>;
    if (ragged) [[unlikely]]
      return fold_ragged<Sum>(piece, arithmetic_of(call), targets);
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
  static __device__ __forceinline__ void run(const Piece& piece, const Call& call, Targets targets, bool ragged) {
    using Bits = kit::Integer<std::uint32_t>;
    const Arithmetic arithmetic = arithmetic_of(call);
    const auto fold_with = [&](auto fold) {
      using Sum = typename decltype(fold)::type;
      ragged ? fold_ragged<Sum>(piece, arithmetic, targets) : fold_apart<Sum>(piece, arithmetic, targets);
    };
    if (call.op == TUTTI_AND) return fold_with(std::type_identity<Fold<Bits, TUTTI_AND>>{});
    if (call.op == TUTTI_OR) return fold_with(std::type_identity<Fold<Bits, TUTTI_OR>>{});
    if (call.op == TUTTI_XOR) return fold_with(std::type_identity<Fold<Bits, TUTTI_XOR>>{});
    kit::with_type(call.dtype, [&](auto type) {
      using Type = decltype(type);
      using Wrapping = typename Signless<Type>::Result;
      if (call.op == TUTTI_MIN) return fold_with(std::type_identity<Fold<Type, TUTTI_MIN>>{});
      if (call.op == TUTTI_MAX) return fold_with(std::type_identity<Fold<Type, TUTTI_MAX>>{});
      if (call.op == TUTTI_PROD) return fold_with(std::type_identity<Fold<Wrapping, TUTTI_PROD>>{});
      if (call.prescales) return fold_with(std::type_identity<Fold<Wrapping, TUTTI_SUM, true>>{});
      fold_with(std::type_identity<Fold<Wrapping, TUTTI_SUM>>{});
    });
  }
};

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
