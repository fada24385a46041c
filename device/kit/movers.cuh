/// @file
/// Moves a tile's bytes with a block. A tile is cut into units, and a warp takes a unit at a time.
///
/// A `Fold` has `template <int kWords> struct Sum`, `add(Sum&, Pack, source)`, which starts the sum with source 0, and
/// `result(Sum)`. Each thread reads its bytes of all sources before it writes them, so a destination may be a source.
#pragma once

#include <cstdint>

#include "block.cuh"
#include "packs.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::kit {

/// The fold of one source.
struct Copy {
  template <int kWords>
  using Sum = Pack<kWords>;
  template <int kWords>
  __device__ void add(Pack<kWords>& sum, const Pack<kWords>& pack, std::uint32_t /*source*/) const {
    sum = pack;
  }
  template <int kWords>
  [[nodiscard]] __device__ Pack<kWords> result(const Pack<kWords>& sum) const {
    return sum;
  }
};

namespace detail {

using Warps = Teams<kWarpThreads>;

// These take their conditions as predicates, since a branch around each load would keep them from being issued
// together.

/// A `streaming` access lets L2 drop its bytes first.
__device__ __forceinline__ Pack<4> load_pack(std::uint64_t address, bool wanted,
                                             [[maybe_unused]] std::uint32_t streaming) {
  Pack<4> pack{};
#if __CUDA_ARCH__ >= 800
  std::uint64_t first_out;
  std::uint64_t usual;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first_out));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(usual));
  asm volatile(
      "{.reg .pred w; setp.ne.u32 w, %5, 0; @w ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], "
      "%6;}"
      : "+r"(pack.words[0]), "+r"(pack.words[1]), "+r"(pack.words[2]), "+r"(pack.words[3])
      : "l"(address), "r"(static_cast<std::uint32_t>(wanted)), "l"(streaming != 0 ? first_out : usual));
#else
  if (wanted) pack = bits_as<Pack<4> >(*at<uint4>(address));
#endif
  return pack;
}

__device__ __forceinline__ void store_pack(std::uint64_t address, const Pack<4>& pack, bool wanted,
                                           std::uint32_t streaming) {
  asm volatile(
      "{.reg .pred w, b, k; setp.ne.u32 w, %5, 0; setp.ne.and.u32 b|k, %6, 0, w;"
      "@b st.global.cs.v4.u32 [%0], {%1, %2, %3, %4}; @k st.global.v4.u32 [%0], {%1, %2, %3, %4};}" ::"l"(address),
      "r"(pack.words[0]), "r"(pack.words[1]), "r"(pack.words[2]), "r"(pack.words[3]),
      "r"(static_cast<std::uint32_t>(wanted)), "r"(streaming));
}

/// Loads the line for byte `offset` of a flagged operand, or else the plain word there. Either has come if its flag is
/// the operand's.
__device__ __forceinline__ Line load_line_or_word(const Access& operand, std::uint32_t offset) {
  // Read anew for each load, since holding eight of them would spill the lines.
  const auto& access = static_cast<const volatile Access&>(operand);
  const std::uint64_t flag = access.flag;
  const std::uint64_t address = access.address + (flag != 0 ? 2 * offset : offset);
  Line line;
  asm volatile(
      "{.reg .pred l; .reg .b128 t; setp.ne.u64 l, %3, 0; mov.b128 t, {%3, %3};"
      "@l ld.relaxed.sys.global.b128 t, [%2]; mov.b128 {%0, %1}, t; @!l ld.global.cg.u64 %0, [%2];}"
      : "=&l"(line.value), "=&l"(line.flag)
      : "l"(address), "l"(flag));
  return line;
}

__device__ __forceinline__ void store_line_or_word(const Access& access, std::uint32_t offset, std::uint64_t word) {
  asm volatile(
      "{.reg .pred l; .reg .b128 t; setp.ne.u64 l, %2, 0; mov.b128 t, {%1, %2};"
      "@l st.relaxed.sys.global.b128 [%0], t; @!l st.global.u64 [%0], %1;}" ::"l"(
          access.address + (access.flag != 0 ? 2 * offset : offset)),
      "l"(word), "l"(access.flag));
}

/// A bit for each of the first 32 operands that is a caller's buffer too large to stay in L2.
__device__ __forceinline__ std::uint32_t streaming_operands(const Tile& tile) {
  if ((tile.call.flags & kStreaming) == 0) return 0;
  const std::uint32_t i = threadIdx.x % kWarpThreads;
  return warp_ballot(i < tile.operand_count() && tile.kind(i) <= TUTTI_OPERAND_OUTPUT);
}

/// Up to 8 of `bytes` bytes, at any address.
__device__ __forceinline__ std::uint64_t load_ragged(std::uint64_t address, std::uint32_t bytes) {
  if ((bytes >= 8 || bytes == 4) && address % 4 == 0)
    return at<std::uint32_t>(address)[0] | std::uint64_t{bytes >= 8 ? at<std::uint32_t>(address)[1] : 0} << 32U;
  std::uint64_t word = 0;
#pragma unroll
  for (std::uint32_t i = 0; i < 8; ++i) word |= i < bytes ? std::uint64_t{at<std::uint8_t>(address)[i]} << (8 * i) : 0;
  return word;
}

__device__ __forceinline__ void store_ragged(std::uint64_t address, std::uint64_t word, std::uint32_t bytes) {
  if (bytes >= 8 && address % 4 == 0) {
    at<std::uint32_t>(address)[0] = static_cast<std::uint32_t>(word);
    at<std::uint32_t>(address)[1] = static_cast<std::uint32_t>(word >> 32U);
    return;
  }
#pragma unroll 1
  for (std::uint32_t i = 0; i < 8 && i < bytes; ++i)
    at<std::uint8_t>(address)[i] = static_cast<std::uint8_t>(word >> (8 * i));
}

/// With the widest stores that the address allows.
__device__ __forceinline__ void store_skewed(std::uint64_t address, const Pack<4>& pack) {
  const auto store = [&]<typename T>(T /*unit*/) {
    struct Units {
      T values[sizeof pack / sizeof(T)];
    };
    const auto units = bits_as<Units>(pack);
#pragma unroll
    for (std::uint32_t i = 0; i < sizeof pack / sizeof(T); ++i) at<T>(address)[i] = units.values[i];
  };
  if (address % 16 == 0) return store(uint4{});
  if (address % 8 == 0) return store(uint2{});
  if (address % 4 == 0) return store(std::uint32_t{});
  address % 2 == 0 ? store(std::uint16_t{}) : store(std::uint8_t{});
}

__device__ __forceinline__ Pack<2> as_pack(std::uint64_t word) {
  return {static_cast<std::uint32_t>(word), static_cast<std::uint32_t>(word >> 32U)};
}
__device__ __forceinline__ std::uint64_t as_word(const Pack<2>& pack) {
  return pack.words[0] | std::uint64_t{pack.words[1]} << 32U;
}

/// Adds the words at `kWords` offsets of `kCount` sources. A flagged source's writer is already in its step, so its
/// lines come unless it dies; returns false on the abort that then follows.
template <int kCount, int kWords, typename Fold, typename Sum>
__device__ __forceinline__ bool add_words(const Tile& tile, const Fold& fold, Sum (&sums)[kWords], std::uint32_t first,
                                          const std::uint32_t (&offsets)[kWords]) {
  const Access* accesses = tile.accesses + first;
  Line lines[kCount * kWords];
  // All loads are repeated together until every line is there.
  for (std::uint32_t polls = 1;; ++polls) {
#pragma unroll
    for (int i = 0; i < kCount * kWords; ++i) lines[i] = load_line_or_word(accesses[i / kWords], offsets[i % kWords]);
    std::uint64_t missing = 0;
#pragma unroll
    for (int i = 0; i < kCount * kWords; ++i)
      missing |= lines[i].flag ^ static_cast<const volatile Access*>(accesses)[i / kWords].flag;
    if (missing == 0) break;
    if (polls % 8192 == 0 && aborted(tile.call)) return false;
  }
#pragma unroll
  for (int i = 0; i < kCount * kWords; ++i) fold.add(sums[i % kWords], as_pack(lines[i].value), first + (i / kWords));
  return true;
}

}  // namespace detail

template <std::uint32_t kWires>
__device__ __forceinline__ bool is_unflagged(const Tile& tile) {
  return kWires != kFlagged && ((kWires & kFlagged) == 0 || (tile.step().wires & kFlagged) == 0);
}

/// Whether move_packs() can serve the tile: no operand is flagged, and all are aligned to 16 bytes.
template <std::uint32_t kWires>
__device__ __forceinline__ bool is_packed(const Tile& tile) {
  return tile.is_aligned(16) && is_unflagged<kWires>(tile);
}

/// Moves the tile's whole 16-byte packs. Each thread has `kPacks` loads from each of `kSources` sources in flight.
template <int kSources, int kPacks, typename Fold>
__device__ __forceinline__ void move_packs(const Tile& tile, const Fold& fold, std::uint32_t& turn) {
  constexpr std::uint32_t kRow = 32 * 16;
  constexpr std::uint32_t kUnit = kPacks * kRow;
  const std::uint32_t end = tile.bytes & ~15U;
  const std::uint32_t sources = tile.source_count();
  const std::uint32_t operands = tile.operand_count();
  const Access* accesses = tile.accesses;
  const std::uint32_t start = detail::Warps::first_unit((end + kUnit - 1) / kUnit, turn) * kUnit;
  if (start >= end) return;
  const std::uint32_t streaming = detail::streaming_operands(tile);
  for (std::uint32_t offset = start + (threadIdx.x % 32 * 16); offset < end; offset += detail::kWarps * kUnit) {
    typename Fold::template Sum<4> sums[kPacks]{};
    std::uint32_t first = 0;
    do {
      Pack<4> packs[kSources][kPacks];
#pragma unroll
      for (int s = 0; s < kSources; ++s) {
        const bool present = kSources <= 2 || s == 0 || first + s < sources;
        const std::uint64_t address = accesses[present ? first + s : 0].address + offset;
#pragma unroll
        for (int p = 0; p < kPacks; ++p) {
          packs[s][p] =
              detail::load_pack(address + (std::uint64_t{kRow} * p), present && (p == 0 || offset + (p * kRow) < end),
                                streaming >> ((first + s) % 32) & 1U);
        }
      }
#pragma unroll
      for (int s = 0; s < kSources; ++s) {
        if (kSources > 2 && s != 0 && first + s >= sources) continue;
#pragma unroll
        for (int p = 0; p < kPacks; ++p) fold.add(sums[p], packs[s][p], first + s);
      }
      first += kSources;
    } while (kPacks == 1 && first < sources);  // Deeper variants are only given as many sources as they take at once.
    Pack<4> results[kPacks];
#pragma unroll
    for (int p = 0; p < kPacks; ++p) results[p] = fold.template result<4>(sums[p]);
#pragma unroll 1
    for (std::uint32_t d = sources; d < operands; ++d) {
      const std::uint64_t address = accesses[d].address + offset;
#pragma unroll
      for (int p = 0; p < kPacks; ++p) {
        detail::store_pack(address + (std::uint64_t{kRow} * p), results[p], p == 0 || offset + (p * kRow) < end,
                           streaming >> (d % 32) & 1U);
      }
    }
  }
}

/// Moves most of a tile with no flagged operand, at any alignments, and returns how many bytes. A source's pack comes
/// from the two aligned ones that hold it, so the last is left out.
template <typename Fold>
__device__ __forceinline__ std::uint32_t move_skewed_packs(const Tile& tile, const Fold& fold, std::uint32_t& turn) {
  constexpr std::uint32_t kUnit = 32 * 16;
  constexpr std::uint32_t kSources = 2;
  const std::uint32_t end = tile.bytes < 32 ? 0 : (tile.bytes & ~15U) - 16;
  const std::uint32_t sources = tile.source_count();
  const std::uint32_t start = detail::Warps::first_unit((end + kUnit - 1) / kUnit, turn) * kUnit;
#pragma unroll 1
  for (std::uint32_t offset = start + (threadIdx.x % 32 * 16); offset < end; offset += detail::kWarps * kUnit) {
    typename Fold::template Sum<4> sum{};
#pragma unroll 1
    for (std::uint32_t first = 0; first < sources; first += kSources) {
      Pack<4> packs[kSources][2];
      std::uint32_t shifts[kSources];
#pragma unroll
      for (std::uint32_t s = 0; s < kSources; ++s) {
        const bool present = first + s < sources;
        const std::uint64_t address = tile.accesses[present ? first + s : 0].address + offset;
        shifts[s] = address % 16;
        packs[s][0] = detail::load_pack(address - shifts[s], present, 0);
        packs[s][1] = detail::load_pack(address - shifts[s] + 16, present && shifts[s] != 0, 0);
      }
#pragma unroll
      for (std::uint32_t s = 0; s < kSources; ++s) {
        if (first + s < sources) fold.add(sum, shifted(packs[s][0], packs[s][1], shifts[s]), first + s);
      }
    }
    const Pack<4> result = fold.template result<4>(sum);
#pragma unroll 1
    for (std::uint32_t d = sources; d < tile.operand_count(); ++d)
      detail::store_skewed(tile.accesses[d].address + offset, result);
  }
  return end;
}

/// Moves the whole 8-byte words of a tile that is aligned to them, on any wires, with up to `kSources` loads in flight.
/// Returns false on an abort.
template <int kSources, typename Fold>
__device__ __forceinline__ bool move_words(const Tile& tile, const Fold& fold, std::uint32_t& turn) {
  constexpr std::uint32_t kUnit = 32 * 8;
  const std::uint32_t end = tile.bytes & ~7U;
  const std::uint32_t start = detail::Warps::first_unit((end + kUnit - 1) / kUnit, turn) * kUnit;
#pragma unroll 1
  for (std::uint32_t offset = start + (threadIdx.x % 32 * 8); offset < end; offset += kThreads * 8) {
    const std::uint32_t sources = tile.source_count();
    typename Fold::template Sum<2> sum[1]{};
    std::uint32_t done = 0;
#pragma unroll 1
    for (; sources - done >= kSources; done += kSources) {
      if (!detail::add_words<kSources>(tile, fold, sum, done, {offset})) return false;
    }
    if (kSources > 4 && (sources & 4U) != 0) {
      if (!detail::add_words<4>(tile, fold, sum, done, {offset})) return false;
      done += 4;
    }
    if (kSources > 2 && (sources & 2U) != 0) {
      if (!detail::add_words<2>(tile, fold, sum, done, {offset})) return false;
      done += 2;
    }
    if (kSources > 1 && (sources & 1U) != 0 && !detail::add_words<1>(tile, fold, sum, done, {offset})) return false;
    const std::uint64_t word = detail::as_word(fold.template result<2>(sum[0]));
#pragma unroll 1
    for (std::uint32_t d = sources, operands = tile.operand_count(); d < operands; ++d)
      detail::store_line_or_word(tile.accesses[d], offset, word);
  }
  return true;
}

/// Likewise for exactly `kSources` sources, with two words a thread.
template <int kSources, typename Fold>
__device__ __forceinline__ bool move_word_pairs(const Tile& tile, const Fold& fold, std::uint32_t& turn) {
  constexpr std::uint32_t kRow = 32 * 8;
  const std::uint32_t end = tile.bytes & ~7U;
  const std::uint32_t start = detail::Warps::first_unit((end + (2 * kRow) - 1) / (2 * kRow), turn) * 2 * kRow;
#pragma unroll 1
  for (std::uint32_t offset = start + (threadIdx.x % 32 * 8); offset < end; offset += detail::kWarps * 2 * kRow) {
    // Loading the first word twice is cheaper than asking each time whether there is a second.
    const std::uint32_t offsets[2]{offset, offset + kRow < end ? offset + kRow : offset};
    typename Fold::template Sum<2> sums[2]{};
    if (!detail::add_words<kSources>(tile, fold, sums, 0, offsets)) return false;
#pragma unroll 1
    for (std::uint32_t d = kSources, operands = tile.operand_count(); d < operands; ++d) {
      detail::store_line_or_word(tile.accesses[d], offsets[0], detail::as_word(fold.template result<2>(sums[0])));
      if (offsets[1] != offset)
        detail::store_line_or_word(tile.accesses[d], offsets[1], detail::as_word(fold.template result<2>(sums[1])));
    }
  }
  return true;
}

/// Moves the tile from byte `begin` on, whatever its wires and alignment. Returns false on an abort.
template <typename Fold>
__device__ __forceinline__ bool move_rest(const Tile& tile, const Fold& fold, std::uint32_t begin,
                                          std::uint32_t& turn) {
  constexpr std::uint32_t kUnit = 32 * 8;
  const std::uint32_t start =
      begin + (detail::Warps::first_unit((tile.bytes - begin + kUnit - 1) / kUnit, turn) * kUnit);
#pragma unroll 1
  for (std::uint32_t offset = start + (threadIdx.x % 32 * 8); offset < tile.bytes; offset += kThreads * 8) {
    typename Fold::template Sum<2> sum[1]{};
#pragma unroll 1
    for (std::uint32_t s = 0; s < tile.source_count(); ++s) {
      if (tile.accesses[s].flag == 0) {
        fold.add(sum[0], detail::as_pack(detail::load_ragged(tile.accesses[s].address + offset, tile.bytes - offset)),
                 s);
      } else if (!detail::add_words<1>(tile, fold, sum, s, {offset})) {
        return false;
      }
    }
    const std::uint64_t word = detail::as_word(fold.template result<2>(sum[0]));
#pragma unroll 1
    for (std::uint32_t d = tile.source_count(); d < tile.operand_count(); ++d) {
      const Access access = tile.accesses[d];
      access.flag != 0 ? store_line(access.address + (std::uint64_t{2} * offset), {word, access.flag})
                       : detail::store_ragged(access.address + offset, word, tile.bytes - offset);
    }
  }
  return true;
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
