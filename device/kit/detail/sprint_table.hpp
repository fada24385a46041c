/// @file
/// What the host works out for the sprint scheduler. It is the one table that is left of kernel ABI 1, in that
/// version's layout, and exec/kernel_v1 makes it. A kernel that gets none takes another scheduler.
#pragma once

#include <cstdint>

#include "operand_state.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::kit {

/// The steps run in three legs: those that wait for no message, those that pass one on, and the rest.
inline constexpr std::uint32_t kLegs = 3;
enum LegBits : std::uint8_t { kLegWorks = 0x7f, kLegHasSteps = 0x80 };

/// The operand of one scheduler thread.
struct alignas(16) SprintOperand {
  LinkEnd end;  ///< Lane 0's.
  std::uint64_t states;
  std::uint32_t lane_bytes;
  std::uint32_t part;
  std::uint32_t block;  ///< Of `buffer`, which it touches or lends.
  std::uint32_t step_threads;
  std::uint8_t buffer;
  std::uint8_t empty;
  std::uint8_t leg;    ///< kLegs if the thread has no operand.
  std::uint8_t work;   ///< Its step's place among all legs' tiles.
  std::uint8_t leads;  ///< It writes that TileWork.
  std::uint8_t step;
  std::uint8_t source_count;
  std::uint8_t operand_count;
};

struct SprintTable {
  std::uint64_t operands;  ///< kSchedulerThreads of them; 0 if the program does not suit the scheduler.
  std::uint8_t legs[8];    ///< LegBits.
};

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
