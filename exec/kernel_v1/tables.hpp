/// @file
/// Launches kernels of ABI 1, whose host worked out their schedulers' tables. Today's sprint scheduler still takes one
/// of those.
#pragma once

#include <cstdint>

#include "device/kit/detail/sprint_table.hpp"
#include "exec/kernel_v1/layout.hpp"
#include "exec/program/home_memory.hpp"
#include "exec/program/program.hpp"

namespace tutti::exec::v1 {

/// What is worked out once for a program.
struct Tables {
  /// The sprint table, and if `for_v1_kernel` all the others too. They go into `memory`.
  Tables(const Program& source, bool for_v1_kernel, HomeMemory& memory);

  /// Whether the sprint scheduler can serve the call: its blocks are equal, and a lane has at most one tile.
  [[nodiscard]] bool sprints(const kit::Call& call) const {
    return sprint.operands != 0 && (call.flags & kit::kUneven) == 0 &&
           call.part_bytes <= std::uint64_t{call.lanes} * call.tile_bytes;
  }
  /// The call as a kernel of version 1 takes it. Its extents follow it, as today.
  [[nodiscard]] Call translate(const kit::Call& call) const;

  kit::SprintTable sprint{};
  std::uint64_t program = 0;
  std::uint32_t program_words = 0;
  std::uint32_t split_channel = 0;
  std::uint32_t split_column = 0;
  bool has_assignments = false;
};

}  // namespace tutti::exec::v1
