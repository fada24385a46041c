/// @file
/// How a lane hears of an abort, and tells the watchdog what it waits for or what went wrong.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../abi/layout.hpp"
#include "ordering.hpp"

#ifdef __CUDACC__
#define TUTTI_COLD __host__ __device__ __noinline__ inline
#else
#define TUTTI_COLD [[gnu::cold]] inline
#endif

namespace tutti::kit {

/// A wait this long is noted: about a quarter of a millisecond.
inline constexpr std::uint64_t kNoteNanoseconds = 1U << 18U;
/// How often a waiting lane reads the abort flag. A GPU's reads of host memory queue up behind each other.
inline constexpr std::uint64_t kAbortNanoseconds = 1'000'000;
/// How long a failed lane waits for a peer to finish with a loan. Only a dead or stopped one takes this long.
inline constexpr std::uint64_t kRevokeNanoseconds = 500'000'000;

/// From the note of a wait of `idle` to its next, both in units of kNoteNanoseconds. So its last note gives a wait's
/// length to an eighth, and a long one leaves a note every 17 ms.
TUTTI_HOST_DEVICE constexpr std::uint32_t note_interval(std::uint32_t idle) { return idle < 512 ? (idle / 8) + 1 : 64; }

#ifdef __CUDACC__
__device__ __forceinline__ std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
#endif

TUTTI_HOST_DEVICE bool aborted(const Call& call) { return load_acquire(call.status + offsetof(Status, abort)) != 0; }

TUTTI_HOST_DEVICE void report_stop(const Call& call) {
  store_release(call.status + offsetof(Status, stopped), 1);
  store_release(call.status + offsetof(Status, abort), 1);
}

TUTTI_HOST_DEVICE std::uint64_t wait_note_of(const Call& call) {
  return call.status + offsetof(Status, waits) + ((call.flags & kTransfer) != 0 ? sizeof(Note) : 0);
}

TUTTI_HOST_DEVICE void write_note(std::uint64_t address, const Note& note) {
  static_assert(offsetof(Note, serial) == 0);
  std::uint64_t words[sizeof(Note) / 8];
  std::memcpy(words, &note, sizeof note);
  for (std::size_t i = 1; i < sizeof(Note) / 8; ++i) store_alone(address + (8 * i), words[i]);
  store_release(address, note.serial);
}

/// Keeps the rank's first fault, and stops its other lanes.
TUTTI_COLD void report_fault(std::uint64_t status, std::uint64_t call, std::uint64_t kind, std::uint64_t sequence,
                             std::uint64_t peer, std::uint64_t sends, std::uint64_t own_bytes, std::uint64_t seen_bytes,
                             std::uint64_t stamp_difference) {
  if (exchange_at_home(status + offsetof(Status, fault_taken), 1) != 0) return;
  write_note(status + offsetof(Status, fault),
             {1, kind, call, sequence, peer, sends, own_bytes, seen_bytes, stamp_difference, 0});
  store_release(status + offsetof(Status, abort), 1);
}

/// Turns the counts in `extents[..].bytes` of a dynamic all-to-all-v into extents. With given send offsets, those are
/// in `extents[..].offset`. Returns false, with a fault, if a block lies outside its buffer.
TUTTI_COLD bool settle_dynamic_extents(const Call& call, Extent* extents, bool writes_offsets) {
  for (std::uint32_t side = 0; side < 2; ++side) {
    const bool packed = side == 1 || call.dynamic_offsets[0] == 0;
    const std::uint64_t capacity = call.capacities[side];
    std::uint64_t next = 0;
    for (std::uint32_t peer = 0; peer < call.rank_count; ++peer) {
      Extent& extent = extents[(side * call.rank_count) + peer];
      const std::uint64_t first = packed ? next : extent.offset;
      const std::uint64_t count = extent.bytes;
      if (count != 0 && (first > capacity || count > capacity - first)) {
        report_fault(call.status, call.id, kSendCapacityNote + side, 0, peer, 0, capacity, count, first);
        return false;
      }
      if (side == 1 && writes_offsets) at<std::uint64_t>(call.dynamic_offsets[1])[peer] = first;
      extent = {first * call.element_bytes, count * call.element_bytes};
      next = first + count;
    }
  }
  return true;
}

/// Entry `index` of both tables, as settle_dynamic_extents() wants it.
TUTTI_HOST_DEVICE Extent read_dynamic_extent(const Call& call, std::uint32_t index) {
  const std::uint32_t side = index < call.rank_count ? 0 : 1;
  const std::uint64_t entry = 8 * std::uint64_t{index - (side * call.rank_count)};
  const bool given = side == 0 && call.dynamic_offsets[0] != 0;
  return {given ? *at<std::uint64_t>(call.dynamic_offsets[0] + entry) : 0,
          *at<std::uint64_t>(call.dynamic_counts[side] + entry)};
}

}  // namespace tutti::kit
