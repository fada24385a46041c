/// @file
/// The memory traffic of an f32 all-reduce and nothing else: one kernel reads each input once and writes each output
/// once. It waits for nobody and has the whole GPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti::tools {

inline constexpr std::uint32_t kMostFloorRanks = 32;
inline constexpr std::size_t kFloorPackBytes = 16;

struct FloorBuffers {
  const void* inputs[kMostFloorRanks];
  void* outputs[kMostFloorRanks];
  std::uint32_t ranks;
  std::size_t bytes;  ///< Of each. They and the addresses are multiples of kFloorPackBytes.
};

struct FloorGrid {
  std::uint32_t threads;
  std::uint32_t packs_per_thread;
};

/// Returns null, or why the launch failed.
[[nodiscard]] const char* launch_floor(const FloorBuffers& buffers, FloorGrid grid, void* stream);

}  // namespace tutti::tools
