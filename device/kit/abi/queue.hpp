/// @file
/// The memory of a link: a bounded queue for each lane, written by one rank and read by another. It starts zeroed.
///
/// A lane's queue is a control area and then `depth` slots. Message n (from 0) uses slot n % depth. A slot starts with
/// a header line; the payload follows it. All counters are offset by the communicator's `counter_start`.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define TUTTI_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define TUTTI_HOST_DEVICE inline
#endif

namespace tutti::kit {

/// Sixteen bytes that arrive together: whoever sees `flag` also sees `value`.
struct alignas(16) Line {
  std::uint64_t value;
  std::uint64_t flag;
};

/// Written by the queue's reader.
struct QueueControl {
  alignas(128) std::uint64_t credit;  ///< Messages that it has finished with, or 0.
  std::uint64_t zero;                 ///< The rest of the credit's line.
  alignas(64) std::uint64_t claim;    ///< Settles the race between using a loan and revoking it.
};

inline constexpr std::uint32_t kControlBytes = sizeof(QueueControl);
inline constexpr std::uint32_t kSlotOverhead = 128;  ///< A slot is this much longer than its payload on the wire.

/// A small payload shares the header's cache line; a larger one is aligned.
TUTTI_HOST_DEVICE constexpr std::uint32_t payload_offset(std::uint32_t wire_bytes) {
  return wire_bytes <= 48 ? sizeof(Line) : kSlotOverhead;
}

/// A longer bulk payload lies `payload_shift` bytes from its slot. So a network link can keep it in GPU memory, while
/// the proxy polls headers and copies short payloads in host memory.
inline constexpr std::uint32_t kLongestNearPayload = 4096;

/// A header's value: the bytes of the whole part, for checking, and those that follow in this slot.
TUTTI_HOST_DEVICE constexpr std::uint64_t header_value(std::uint64_t part_bytes, std::uint32_t wire_bytes) {
  return part_bytes << 22U | wire_bytes;
}
TUTTI_HOST_DEVICE constexpr std::uint32_t header_wire_bytes(std::uint64_t value) { return value & 0x3fffffU; }
TUTTI_HOST_DEVICE constexpr std::uint64_t header_part_bytes(std::uint64_t value) { return value >> 22U; }

/// A header's flag: the message's number, counted from 1, and the call's stamp. Every message rewrites its slot's
/// header, so 31 bits tell it from a stale one; the top bit tells it from fresh memory.
TUTTI_HOST_DEVICE constexpr std::uint64_t header_flag(std::uint64_t number, std::uint32_t stamp) {
  return (number | 0x80000000U) << 32U | stamp;
}
TUTTI_HOST_DEVICE constexpr bool header_is(std::uint64_t flag, std::uint64_t number) {
  return (flag ^ header_flag(number, 0)) >> 32U == 0;
}

/// On the flagged wire the payload is lines of 8 bytes each, whose flag is the message's whole number: a line may go
/// unwritten for any length of time. The header may arrive before them.
TUTTI_HOST_DEVICE constexpr std::uint32_t flagged_bytes(std::uint32_t bytes) { return (bytes + 7) / 8 * sizeof(Line); }

/// Among ranks that can run native variants, a transfer of 1 to this many bytes needs no fence: it travels as lines, in
/// room of their own at the end of its slot, where no other payload can be taken for a flag.
inline constexpr std::uint32_t kLongestFlaggedTransfer = 4096;
inline constexpr std::uint32_t kFlaggedTransferRoom = flagged_bytes(kLongestFlaggedTransfer);
TUTTI_HOST_DEVICE constexpr bool is_short_transfer(std::uint64_t bytes) { return bytes - 1 < kLongestFlaggedTransfer; }

/// The size of a link; the same at both ends.
struct QueueShape {
  std::uint32_t lanes;
  std::uint32_t depth;       ///< A power of two.
  std::uint32_t slot_bytes;  ///< With kSlotOverhead; a multiple of 128.
  std::uint32_t flagged;     ///< 1 if payloads are lines.

  [[nodiscard]] constexpr std::size_t lane_bytes() const { return kControlBytes + (std::size_t{depth} * slot_bytes); }
  [[nodiscard]] constexpr std::size_t bytes() const { return lanes * lane_bytes(); }
};

}  // namespace tutti::kit
