/// @file
/// What a lane keeps while it runs a program, on a GPU or a CPU. No part of the kernel ABI.
#pragma once

#include <cstdint>

#include "../abi/layout.hpp"

namespace tutti::kit {

/// Where a channel stands.
struct Cursor {
  std::uint32_t tile;
  std::uint32_t step;
  std::uint32_t message;
  std::uint16_t more;  ///< A step has a further tile.
  std::uint16_t lent;  ///< The step has made its loans, and waits for their return.
};
static_assert(sizeof(Cursor) == 16, "see resume_bytes()");

enum ChannelStage : std::uint32_t { kUnprepared, kPrepared, kEnded };

/// One tile of one step.
struct alignas(16) TileWork {
  std::uint32_t bytes;
  std::uint32_t source_count;
  std::uint32_t first_access;
  std::uint32_t misalignment;  ///< Has at least the low four bits that are set in any of its addresses.
  std::uint32_t operand_count;
  std::uint32_t step;
  std::uint64_t first;  ///< Its first byte, counted in its block.
};
using Job = TileWork;  ///< For sources that were written against release 0.1.

/// Where an operand's tile is.
struct alignas(16) Access {
  std::uint64_t address;
  std::uint64_t flag;  ///< Of its lines, on the flagged wire; else 0.
};

/// What an operand does with its link. Those from kReadsBulk on read its queue.
enum Role : std::uint16_t {
  kNoLink,
  kAwaitsReturn,
  kWritesBulk,
  kWritesLines,
  kLends,
  kReadsBulk,
  kReadsLines,
  kPulls,
  kPushes
};

/// What an operand tells its peer once its step has run: a writer the message's header, and a reader a credit.
struct Signal {
  Line line;  ///< The header. commit() replaces a reader's with the credit.
  std::uint64_t address;
  Role role;
  std::uint16_t depth;
  std::uint32_t port;
};

/// An operand of a channel's next step, with everything worked out that does not depend on a peer.
struct OperandState {
  Signal signal;
  Access access;
  std::uint64_t watched;  ///< The header or credit that it waits for; 0 once it is ready.
  std::uint64_t number;   ///< Of its message.

  /// Until a loan arrives it has no address, and that word holds its owner's rank. A field of its own would cost the
  /// zero-copy kernels a register that they lack: they then spill twice as much.
  [[nodiscard]] TUTTI_HOST_DEVICE std::uint64_t lender() const { return access.address; }
};

/// The bytes of its block that a step works through, in tiles.
struct TileRange {
  std::uint64_t start;
  std::uint64_t length;
  std::uint32_t tile_bytes;
  std::uint32_t pass_bytes;  ///< A tile of every lane.
};

/// One lane's view of a port.
struct LinkEnd {
  std::uint64_t queue;  ///< Also the address of its credit.
  std::uint64_t payload_shift;
  std::uint32_t slot_bytes;
  std::uint32_t peer;
  Role role;
  std::uint16_t depth;
  std::uint32_t port;
};

}  // namespace tutti::kit
