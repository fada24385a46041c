/// @file
/// Where kernel ABI 1, of release 0.1, differs from today's. Compiled kernels depend on every byte, so nothing here may
/// change. Links, ports, the status page, the parts of a program and the head of a launch are as in the kit's
/// layout.hpp; a version that changes one of those must first copy it here.
#pragma once

#include <array>
#include <cstdint>

#include "device/kit/abi/layout.hpp"

namespace tutti::exec::v1 {

/// A program has two more tables between its operands and its ports: each column's channel, and then, if the static
/// scheduler can serve it, one of these for each scheduler thread.
struct alignas(4) Assignment {
  std::uint8_t step;
  std::uint8_t place;  ///< Among the step's operands.
  std::uint8_t after;  ///< A thread of the step that precedes this one in its channel.
  std::uint8_t flags;
};
enum AssignmentFlag : std::uint8_t { kHasOperand = 1, kFirstStep = 2, kOnlyStep = 4 };

/// A bit of Call::flags: the program's assignments suit the call.
inline constexpr std::uint32_t kUsesAssignments = 256;

/// The host lays out the kernel's workspace. These are offsets in bytes.
struct Workspace {
  std::uint32_t program, port_states, operand_states, static_operands, accesses, works, signals, channel_states;
  std::uint32_t end, reserved;
};

/// Fields mean what those of kit::Call do.
struct Call {
  std::uint64_t program, workspace, lane_states;
  std::array<std::uint64_t, 2> unused;  ///< Of a third scheduler, which a kernel takes only if its launch says so.
  std::uint32_t program_words, port_count, channel_count, column_count;
  Workspace layout;
  std::uint32_t step_count, operand_count;
  std::uint32_t split_channel, split_column;  ///< The first that the second scheduler warp serves.
  std::array<std::uint32_t, 2> extent_counts;
  std::array<kit::Buffer, 2> buffers;
  std::uint64_t block_bytes, part_bytes;
  std::uint32_t tile_bytes, lanes, lane_reciprocal, flags, stamp, rank_count;
  std::int32_t dtype, op;
  std::uint32_t element_bytes, variant, granule_bytes, wire_bytes;
  std::uint64_t prescale, scratch, counter_start, status, id, timeout_nanoseconds, resume, doorbell;
  std::array<std::uint64_t, 2> dynamic_counts, dynamic_offsets, capacities;
  std::uint64_t home_state;
  std::array<std::uint64_t, 4> operands, arguments;
};
static_assert(sizeof(Call) == 432 && kit::kSchedulerThreads == 64);

}  // namespace tutti::exec::v1
