/// @file
/// The memory behind <tutti/device.h>. Native kernels compile these layouts in, so they are part of the kernel ABI.
///
/// A rank's part of a mailbox has a ring of packets for each lane and sender. A lane's *position* counts
/// the packets of its rounds so far, and is the same on all ranks. A round takes at most half a ring, so a rank that
/// has heard from a peer in one round knows that the peer has left the places of the next: no credits are needed.
#pragma once

#include <tutti/device.h>

#include <cstdint>

#include "queue.hpp"

namespace tutti::kit {

/// Eight bytes of payload. Only 8-byte stores are atomic on every path between GPUs, so each half has a flag of its
/// own: the ring's lap in its upper 16 bits, and half of the call's signature in the others.
struct alignas(16) Packet {
  std::uint64_t low;
  std::uint64_t high;
};

/// Rounds start on cache lines.
inline constexpr std::uint32_t kLineBytes = 128;
inline constexpr std::uint32_t kPacketsInLine = kLineBytes / sizeof(Packet);

/// A lane's rings take turns line by line, so that a packet from the next sender is always kLineBytes further on. This
/// is the place of sender 0's, in packets. A ring holds two rounds of `capacity`.
TUTTI_HOST_DEVICE constexpr std::uint32_t place_in_rings(std::uint32_t position, std::uint32_t capacity,
                                                         std::uint32_t senders) {
  return ((position & ((2 * capacity) - kPacketsInLine)) * senders) + (position % kPacketsInLine);
}

/// The top bit tells a packet from fresh memory.
TUTTI_HOST_DEVICE constexpr std::uint32_t lap_mark(std::uint32_t lap) { return (lap | 0x8000U) << 16U; }
/// A place may go unwritten for any number of laps. So the reader clears the rounds that start in two laps of each
/// 16,384, which cover the ring, and an old packet is gone before its mark comes round again.
TUTTI_HOST_DEVICE constexpr bool is_clearing_lap(std::uint32_t lap) { return (~lap & 0x3ffeU) == 0; }

/// A lane's counter, in its own rank's memory.
struct alignas(32) MailboxState {
  std::uint32_t position;
};

/// Shared by the threads that wait, in their GPU's memory. They take turns to reach the status page, which is slow.
struct Watch {
  std::uint64_t status;
  std::uint64_t note;   ///< One of Status::waits.
  std::uint64_t lanes;  ///< The rank's LaneStates, of which tutti_device_call::counter is the first.
  std::uint64_t abort_due;
  std::uint64_t note_due;
  std::uint64_t aborted;
};

/// Marks a word that describes a buffer as an offset in its owner's part. Without it, the word is an address.
inline constexpr std::uint64_t kInPart = std::uint64_t{1} << 63U;

/// Bits of tutti_device_call::flags.
enum DeviceCallFlag : std::uint64_t {
  kLendsOutput = 1,  ///< Peers write the caller's own buffer, so a failure must warn of those that still may.
  kUncounted = 2,    ///< A program's own kernel, which has no place among the collectives.
};

}  // namespace tutti::kit
