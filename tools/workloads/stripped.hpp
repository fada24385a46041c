/// @file
/// The kernels of the examples barrier_all_reduce and flag_all_reduce with nothing of Tutti in them: no signature, no
/// watched wait, and only aligned f32. They hang if a peer dies.
#pragma once

#include <tutti/device.h>

namespace tutti::tools {

inline constexpr uint32_t kMostStrippedBlocks = 128;
/// Of symmetric memory for each kernel's flags.
inline constexpr size_t kStrippedFlagBytes = size_t{kMostStrippedBlocks} << 17;

struct StrippedCall {
  tutti_symmetric_t flags;
  tutti_symmetric_t send;
  void* recv;
  uint32_t bytes;
  uint32_t blocks;
  int32_t rank;
  int32_t rank_count;
};

/// Each returns null, or why its launch failed.
[[nodiscard]] const char* launch_stripped_barriers(const StrippedCall& call, void* stream);
[[nodiscard]] const char* launch_stripped_flags(const StrippedCall& call, void* stream);

}  // namespace tutti::tools
