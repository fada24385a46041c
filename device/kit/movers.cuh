/// @file
/// Moves a tile's bytes with a block. A tile is cut into units, and a warp takes a unit at a time.
///
/// A `Fold` has `template <int kWords> struct Sum`, `add(Sum&, Pack, source)`, which starts the sum with source 0, and
/// `result(Sum)`. Each thread reads its bytes of all sources before it writes them, so a destination may be a source.
#pragma once

#include <cstdint>

#include "arithmetic.hpp"
#include "block.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::kit {

template <int kWords>
struct Pack {
  std::uint32_t words[kWords];
};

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

/// This warp's first unit. Jobs of few units start at different warps.
__device__ __forceinline__ std::uint32_t first_unit(std::uint32_t units, std::uint32_t& turn) {
  const std::uint32_t first = ((threadIdx.x / 32) - turn) % (kThreads / 32);
  turn += units;
  return first;
}

// These take their conditions as predicates, since a branch around each load would keep them from being issued
// together.

/// A `brief` access lets L2 drop its bytes first.
__device__ __forceinline__ Pack<4> load_pack(std::uint64_t address, bool wanted, [[maybe_unused]] std::uint32_t brief) {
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
      : "l"(address), "r"(static_cast<std::uint32_t>(wanted)), "l"(brief != 0 ? first_out : usual));
#else
  if (wanted) pack = bits_as<Pack<4> >(*at<uint4>(address));
#endif
  return pack;
}

__device__ __forceinline__ void store_pack(std::uint64_t address, const Pack<4>& pack, bool wanted,
                                           std::uint32_t brief) {
  asm volatile(
      "{.reg .pred w, b, k; setp.ne.u32 w, %5, 0; setp.ne.and.u32 b|k, %6, 0, w;"
      "@b st.global.cs.v4.u32 [%0], {%1, %2, %3, %4}; @k st.global.v4.u32 [%0], {%1, %2, %3, %4};}" ::"l"(address),
      "r"(pack.words[0]), "r"(pack.words[1]), "r"(pack.words[2]), "r"(pack.words[3]),
      "r"(static_cast<std::uint32_t>(wanted)), "r"(brief));
}

__device__ __forceinline__ Line load_line_if(std::uint64_t address, bool wanted) {
  Line line;
  asm volatile(
      "{.reg .pred w; .reg .b128 t; setp.ne.u32 w, %3, 0; mov.b64 %0, 0; mov.b128 t, {%0, %0};"
      "@w ld.relaxed.sys.global.b128 t, [%2]; mov.b128 {%0, %1}, t;}"
      : "=&l"(line.value), "=&l"(line.flag)
      : "l"(address), "r"(static_cast<std::uint32_t>(wanted)));
  return line;
}

/// A bit for each of the first 32 operands that is a caller's buffer too large to stay in L2.
__device__ __forceinline__ std::uint32_t brief_operands(const Tile& tile) {
  const std::uint32_t i = threadIdx.x % 32;
  const bool brief = (tile.call.flags & kStreaming) != 0 && i < tile.operand_count() &&
                     ((tile.step.wires & kZeroCopy) != 0 || tile.kind(i) <= TUTTI_OPERAND_OUTPUT);
  return __ballot_sync(~0U, static_cast<int>(brief));
}

/// The slow half of load_word().
__device__ __noinline__ inline std::uint64_t load_ragged(std::uint64_t address, std::uint32_t bytes) {
  if (bytes >= 8 && address % 4 == 0)
    return at<std::uint32_t>(address)[0] | std::uint64_t{at<std::uint32_t>(address)[1]} << 32U;
  std::uint64_t word = 0;
#pragma unroll
  for (std::uint32_t i = 0; i < 8; ++i) word |= i < bytes ? std::uint64_t{at<std::uint8_t>(address)[i]} << (8 * i) : 0;
  return word;
}

__device__ __noinline__ inline void store_ragged(std::uint64_t address, std::uint64_t word, std::uint32_t bytes) {
  if (bytes >= 8 && address % 4 == 0) {
    at<std::uint32_t>(address)[0] = static_cast<std::uint32_t>(word);
    at<std::uint32_t>(address)[1] = static_cast<std::uint32_t>(word >> 32U);
    return;
  }
  for (std::uint32_t i = 0; i < 8 && i < bytes; ++i)
    at<std::uint8_t>(address)[i] = static_cast<std::uint8_t>(word >> (8 * i));
}

/// Up to 8 of `bytes` bytes, at any address.
__device__ __forceinline__ std::uint64_t load_word(std::uint64_t address, std::uint32_t bytes) {
  return bytes >= 8 && address % 8 == 0 ? __ldcg(at<std::uint64_t>(address)) : load_ragged(address, bytes);
}

__device__ __forceinline__ void store_word(std::uint64_t address, std::uint64_t word, std::uint32_t bytes) {
  bytes >= 8 && address % 8 == 0 ? __stcg(at<std::uint64_t>(address), word) : store_ragged(address, word, bytes);
}

__device__ __forceinline__ Pack<2> as_pack(std::uint64_t word) {
  return {static_cast<std::uint32_t>(word), static_cast<std::uint32_t>(word >> 32U)};
}
__device__ __forceinline__ std::uint64_t as_word(const Pack<2>& pack) {
  return pack.words[0] | std::uint64_t{pack.words[1]} << 32U;
}

}  // namespace detail

/// Whether move_packs() can serve the tile: no operand is flagged, and all are aligned to 16 bytes.
__device__ __forceinline__ bool is_packed(const Tile& tile) {
  std::uint64_t odd = 0;
  for (std::uint32_t i = threadIdx.x % 32; i < tile.operand_count(); i += 32) odd |= tile.accesses[i].address % 16;
  return (tile.step.wires & kFlagged) == 0 && detail::Warp::all(odd == 0);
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
  const std::uint32_t start = detail::first_unit((end + kUnit - 1) / kUnit, turn) * kUnit;
  if (start >= end) return;
  const std::uint32_t brief = detail::brief_operands(tile);
  for (std::uint32_t offset = start + (threadIdx.x % 32 * 16); offset < end; offset += kThreads / 32 * kUnit) {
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
          packs[s][p] = detail::load_pack(address + (p * kRow), present && (p == 0 || offset + (p * kRow) < end),
                                          brief >> ((first + s) % 32) & 1U);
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
        detail::store_pack(address + (p * kRow), results[p], p == 0 || offset + (p * kRow) < end,
                           brief >> (d % 32) & 1U);
      }
    }
  }
}

/// Moves the tile from byte `begin` on, 8 bytes a thread, whatever its wires and alignment. A flagged source's writer
/// is already in its step, so its lines come unless it dies; returns false on the abort that then follows.
template <int kSources, bool kLines, typename Fold>
__device__ __forceinline__ bool move_words(const Tile& tile, const Fold& fold, std::uint32_t begin,
                                           std::uint32_t& turn) {
  constexpr std::uint32_t kUnit = 32 * 8;
  const std::uint32_t sources = tile.source_count();
  const std::uint32_t operands = tile.operand_count();
  const Access* accesses = tile.accesses;
  const std::uint32_t start = begin + (detail::first_unit((tile.bytes - begin + kUnit - 1) / kUnit, turn) * kUnit);
  if (start >= tile.bytes) return true;
  // A step has seldom more than one source that is not flagged. Its load goes out ahead of the lines'.
  const std::uint32_t lane = threadIdx.x % 32;
  const std::uint32_t early =
      __ffs(static_cast<int>(__ballot_sync(~0U, static_cast<int>(lane < sources && accesses[lane].flag == 0)))) - 1;
  for (std::uint32_t offset = start + (lane * 8); offset < tile.bytes; offset += kThreads * 8) {
    const std::uint32_t left = tile.bytes - offset;
    const std::uint64_t early_word = early < sources ? detail::load_word(accesses[early].address + offset, left) : 0;
    typename Fold::template Sum<2> sum{};
    for (std::uint32_t first = 0; first < sources; first += kSources) {
      Line lines[kSources]{};
      // All of a group's loads are repeated together until every line is there.
      for (std::uint32_t polls = 1; kLines; ++polls) {
        std::uint64_t missing = 0;
#pragma unroll
        for (int s = 0; s < kSources; ++s) {
          const bool present = s == 0 || first + s < sources;
          const Access access = accesses[present ? first + s : 0];
          lines[s] = detail::load_line_if(access.address + (2 * offset), present && access.flag != 0);
        }
#pragma unroll
        for (int s = 0; s < kSources; ++s) {
          if (s == 0 || first + s < sources)
            missing |= lines[s].flag ^ static_cast<const volatile Access*>(accesses)[first + s].flag;
        }
        if (missing == 0) break;
        if (polls % 1024 == 0 && aborted(tile.call)) return false;
      }
#pragma unroll
      for (int s = 0; s < kSources; ++s) {
        if (s != 0 && first + s >= sources) continue;
        std::uint64_t word = first + s == early ? early_word : lines[s].value;
        if (lines[s].flag == 0 && first + s != early)
          word = detail::load_ragged(accesses[first + s].address + offset, left);
        fold.add(sum, detail::as_pack(word), first + s);
      }
    }
    const std::uint64_t word = detail::as_word(fold.template result<2>(sum));
#pragma unroll 1
    for (std::uint32_t d = sources; d < operands; ++d) {
      const Access access = accesses[d];
      kLines&& access.flag != 0 ? store_line(access.address + (2 * offset), {word, access.flag})
                                : detail::store_word(access.address + offset, word, left);
    }
  }
  return true;
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
