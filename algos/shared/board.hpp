/// @file
/// The shared memory through which a communicator's host ranks work in *rounds*. In each, a rank posts a cell to every
/// peer, and then reads all of theirs. That checks the call, and it is the flow control: a rank that has heard round r
/// from a peer knows that it has left round r - 1. So two sets of cells and data serve all rounds of all calls in turn.
#pragma once

#include <tutti/module.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace tutti::algos::shared {

inline constexpr std::uint32_t kMostRanks = TUTTI_MAX_HOST_RUN_RANKS;
inline constexpr std::uint32_t kLineBytes = 64;
/// A rank's data of one round, for all of its peers.
inline constexpr std::uint32_t kRoundBytes = 512 << 10;

/// What a rank passes to one peer in a round. Up to about a core's L2, memcpy takes whole cache lines from their reader
/// without fetching them, which is three times as fast.
[[nodiscard]] constexpr std::uint64_t piece_bytes(std::uint32_t ranks, bool is_common) {
  return std::uint64_t{kRoundBytes} / (is_common ? 2 : ranks) / kLineBytes * kLineBytes;
}

/// What one rank tells another in a round. Up to 32 bytes of payload share the flag's cache line.
struct alignas(256) Cell {
  std::atomic<std::uint64_t> flag;  ///< The round, and the call's signature.
  std::uint64_t bytes;              ///< That the receiver gets from the sender in the whole call.
  std::uint64_t longest;            ///< The most that the sender sends to any rank.
  std::uint64_t address;            ///< Of those bytes, where the receiver reads them itself. Last, kUnread or 0.
  std::array<std::byte, 224> payload;
};

inline constexpr std::uint64_t kBytesBesideFlag = kLineBytes - offsetof(Cell, payload);

/// In place of an address: the sender could not read all that it was offered.
inline constexpr std::uint64_t kUnread = 1;

[[nodiscard]] constexpr bool fits_cell(std::uint64_t bytes) { return bytes <= sizeof Cell::payload; }

template <bool kToWrite>
void prefetch(const std::byte* line) {
  __builtin_prefetch(line, kToWrite ? 1 : 0);
  asm volatile("");  // GCC drops a loop that only prefetches.
}

class Board {
 public:
  [[nodiscard]] bool is_open() const { return base_ != nullptr; }
  [[nodiscard]] std::int32_t open(tutti_host_run_t& run) {
    rank = static_cast<std::uint32_t>(run.call->device.rank);
    ranks = static_cast<std::uint32_t>(run.call->device.rank_count);
    peers = (~std::uint64_t{0} >> (64 - ranks)) & ~(std::uint64_t{1} << rank);
    data_offset_ = ((2 * std::size_t{ranks}) + 1) * sizeof(Cell);
    tutti_symmetric_t memory{};
    const std::int32_t outcome = run.symmetric(&run, 0, data_offset_ + (2 * std::size_t{kRoundBytes}), &memory);
    base_ = static_cast<std::byte*>(memory.base);
    stride_ = memory.stride;
    return outcome;
  }

  /// Of this round, in the receiver's part.
  [[nodiscard]] Cell& cell(std::uint32_t sender, std::uint32_t receiver) const {
    return reinterpret_cast<Cell*>(part(receiver))[(2 * sender) + (round % 2)];
  }
  [[nodiscard]] std::byte* data(std::uint32_t owner, std::uint32_t rounds_ahead = 0) const {
    return part(owner) + data_offset_ + (std::size_t{(round + rounds_ahead) % 2} * kRoundBytes);
  }
  /// Where a piece of `bytes` in all goes from one rank to another. `offset` is its place in the sender's data.
  [[nodiscard]] std::byte* place(std::uint32_t sender, std::uint32_t receiver, std::uint64_t bytes,
                                 std::uint64_t offset) const {
    return fits_cell(bytes) ? cell(sender, receiver).payload.data() : data(sender) + offset;
  }
  /// Whether a piece's reader polls its cache lines with the flag's, so that their misses overlap. Polling more of them
  /// slows those who write them.
  [[nodiscard]] bool is_watched(std::uint64_t bytes) const { return fits_cell(bytes) || bytes * (ranks - 1) <= 512; }
  /// One such poll.
  void watch(std::uint32_t sender, std::uint64_t bytes, std::uint64_t offset) const {
    if (bytes <= kBytesBesideFlag || !is_watched(bytes)) return;
    const std::byte* const first = place(sender, rank, bytes, offset);
    for (std::uint64_t line = fits_cell(bytes) ? kBytesBesideFlag : 0; line < bytes; line += kLineBytes)
      prefetch<false>(first + line);
  }
  /// Starts to take back the cache lines in which the next round would pass as much again, since calls repeat. All
  /// peers must have been heard in this round.
  void reclaim(std::uint64_t bytes, std::uint64_t offset) const {
    constexpr std::uint64_t kMostBytes = 2048;  // memcpy needs no help with more.
    if (bytes > kMostBytes || is_watched(bytes)) return;
    for (std::uint64_t line = 0; line < bytes; line += kLineBytes) prefetch<true>(data(rank, 1) + offset + line);
  }
  /// Set once the owner has given up a call, so that its buffers are the caller's again.
  [[nodiscard]] std::atomic<std::uint64_t>& withdrawal(std::uint32_t owner) const {
    return reinterpret_cast<Cell*>(part(owner))[std::size_t{2} * ranks].flag;
  }

  std::uint32_t rank = 0;
  std::uint32_t ranks = 0;
  std::uint64_t peers = 0;  ///< A bit for each.
  std::uint32_t round = 0;  ///< Counted over all calls. It may wrap, since a cell is never more than two behind.

 private:
  [[nodiscard]] std::byte* part(std::uint32_t owner) const { return base_ + (owner * stride_); }

  std::byte* base_ = nullptr;
  std::size_t stride_ = 0;
  std::size_t data_offset_ = 0;
};

/// Calls `visit` with each rank that has a bit.
template <typename Visit>
void for_each_rank(std::uint64_t ranks, Visit visit) {
  for (; ranks != 0; ranks &= ranks - 1) visit(static_cast<std::uint32_t>(std::countr_zero(ranks)));
}

}  // namespace tutti::algos::shared
