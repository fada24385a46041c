/// @file
/// Launches kernels of ABI 1, whose host worked out their schedulers' tables.
#pragma once

#include <cstdint>

#include "exec/kernel_v1/layout.hpp"
#include "exec/program/home_memory.hpp"
#include "exec/program/program.hpp"

namespace tutti::exec::v1 {

/// What is worked out once for a program.
struct Tables {
  /// They go into `memory`.
  Tables(const Program& source, HomeMemory& memory);

  /// The call as a kernel of version 1 takes it. Its extents follow it, as today.
  [[nodiscard]] Call translate(const kit::Call& call) const;

  std::uint64_t program = 0;
  std::uint32_t program_words = 0;
  std::uint32_t split_channel = 0;
  std::uint32_t split_column = 0;
  bool has_assignments = false;
};

}  // namespace tutti::exec::v1
