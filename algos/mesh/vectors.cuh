/// @file
/// How a block's warps share a piece, and load and store its vectors.
#pragma once

#include <cstdint>
#include <tutti/kit/packs.cuh>
#include <type_traits>

#include "warps.cuh"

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
  bool is_inner;  ///< A vector or more of its span follows, so loads may reach that far.
  /// If not null, a warp draws its further chunks here. Multiprocessors get unequal shares of a busy memory, and in
  /// fixed turns the slowest would finish alone. The last draw leaves it at 0.
  std::uint32_t* tickets;

  [[nodiscard]] __device__ std::uint64_t at(Place place) const {
    return place + (is_staged(place) ? slot - kStaged : offset);
  }
};

/// The thread's first byte in a chunk.
[[nodiscard]] __device__ __forceinline__ std::uint32_t column() { return threadIdx.x % kWarp * kVectorBytes; }

/// Calls `move` with the first byte of each of this warp's chunks among `bytes`.
template <std::uint32_t kChunkBytes, typename Move>
__device__ __forceinline__ void for_each_chunk(const Piece& piece, std::uint64_t bytes, Move move) {
  const auto chunks = static_cast<std::uint32_t>((bytes + kChunkBytes - 1) / kChunkBytes);
  const bool draws = piece.tickets != nullptr && chunks > 3 * piece.team;
#pragma unroll 1
  for (std::uint32_t chunk = piece.first_chunk; chunk < chunks; chunk += piece.team) {
    const std::uint32_t ticket = draws && column() == 0 ? atomicInc(piece.tickets, chunks - 1) : 0;
    move(std::uint64_t{chunk} * kChunkBytes);
    if (draws) chunk = __shfl_sync(kWholeWarp, ticket, 0);
  }
}

/// How many of `kRows` vectors, a row apart from byte `start` on, begin before `end`.
template <std::uint32_t kRows>
[[nodiscard]] __device__ __forceinline__ std::uint32_t rows_before(std::uint64_t start, std::uint64_t end) {
  const std::uint64_t rows = (end + kRowBytes - 1 - start) / kRowBytes;
  return rows < kRows ? static_cast<std::uint32_t>(rows) : kRows;
}

enum class Hint : std::uint8_t {
  kNone,
  kStreams,   ///< L2 should drop these bytes first.
  kOnlyLoad,  ///< Nobody loads them again, so no cache need keep them for that.
};

// These take their conditions as predicates, since a branch around each load would keep them from being issued
// together.

template <Hint kHint>
[[nodiscard]] __device__ __forceinline__ Vector load_if(bool wanted, std::uint64_t address) {
  Vector vector{};
#ifdef __CUDA_ARCH__
#define TUTTI_LOAD(hint)                                                                                    \
  asm volatile("{.reg .pred w; setp.ne.u32 w, %5, 0; @w ld.global" hint ".v4.u32 {%0, %1, %2, %3}, [%4];}"  \
               : "+r"(vector.words[0]), "+r"(vector.words[1]), "+r"(vector.words[2]), "+r"(vector.words[3]) \
               : "l"(address), "r"(std::uint32_t{wanted}))
  if constexpr (kHint == Hint::kStreams) {
    TUTTI_LOAD(".cs");
  } else if constexpr (kHint == Hint::kOnlyLoad) {
    TUTTI_LOAD(".L1::no_allocate");
  } else {
    TUTTI_LOAD("");
  }
#undef TUTTI_LOAD
#else
  if (wanted) vector = *pointer_to<Vector>(address);
#endif
  return vector;
}

template <Hint kHint>
__device__ __forceinline__ void store_if(bool wanted, std::uint64_t address, const Vector& vector) {
#ifdef __CUDA_ARCH__
#define TUTTI_STORE(hint)                                                                              \
  asm volatile("{.reg .pred w; setp.ne.u32 w, %5, 0; @w st.global" hint                                \
               ".v4.u32 [%0], {%1, %2, %3, %4};}" ::"l"(address),                                      \
               "r"(vector.words[0]), "r"(vector.words[1]), "r"(vector.words[2]), "r"(vector.words[3]), \
               "r"(std::uint32_t{wanted}))
  if constexpr (kHint == Hint::kStreams) {
    TUTTI_STORE(".cs");
  } else {
    TUTTI_STORE("");
  }
#undef TUTTI_STORE
#else
  if (wanted) *pointer_to<Vector>(address) = vector;
#endif
}

/// Calls `access` with a constant Hint. A cache policy in a register would cost each access two instructions.
template <Hint kOtherwise = Hint::kNone, typename Access>
__device__ __forceinline__ void with_hint(bool streams, Access access) {
  streams ? access(std::integral_constant<Hint, Hint::kStreams>{}) : access(std::integral_constant<Hint, kOtherwise>{});
}

/// The aligned vectors around the one at `address`; kit::shifted() joins them. The next thread finds the second in L1.
struct Straddle {
  Vector low;
  Vector high;
};
[[nodiscard]] __device__ __forceinline__ Straddle load_around_if(bool wanted, std::uint64_t address) {
  return {load_if<Hint::kNone>(wanted, address / kVectorBytes * kVectorBytes),
          load_if<Hint::kNone>(wanted, (address + kVectorBytes - 1) / kVectorBytes * kVectorBytes)};
}

/// Where a piece goes.
struct Targets {
  const Place* places;
  std::uint32_t count;
};

/// A write to part of a sector makes L2 read the rest.
inline constexpr std::uint32_t kSectorBytes = 32;

/// The bytes from the start of a piece to that of a sector in its first target.
[[nodiscard]] __device__ __forceinline__ std::uint32_t bytes_to_sector(const Piece& piece, Targets targets) {
  std::uint32_t first = 0;
#pragma unroll 1
  while (targets.places[first] == 0 && first + 1 < targets.count) ++first;
  return (0 - piece.at(targets.places[first])) % kSectorBytes;
}

/// Stores the first `rows` vectors at byte `start` of the piece, in each target.
template <std::uint32_t kRows>
__device__ __forceinline__ void store_rows(const Vector (&vectors)[kRows], std::uint32_t rows, const Piece& piece,
                                           std::uint64_t start, Targets targets) {
#pragma unroll 1
  for (std::uint32_t i = 0; i < targets.count; ++i) {
    const Place target = targets.places[i];
    const std::uint64_t address = piece.at(target) + start;
    if (target == 0) continue;
    with_hint(piece.targets_stream, [&](auto hint) {
#pragma unroll
      for (std::uint32_t row = 0; row < kRows; ++row)
        store_if<hint>(row < rows, address + (std::uint64_t{row} * kRowBytes), vectors[row]);
    });
  }
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
