/// @file
/// The kernels of the examples barrier_all_reduce and flag_all_reduce with nothing of Tutti in them: no signature, no
/// watched wait, and only aligned f32. They hang if a peer dies.
#pragma once

#include <tutti/device.h>

namespace tutti::tools {

inline constexpr uint32_t kMostBareBlocks = 128;
/// Of symmetric memory for each kernel's flags.
inline constexpr size_t kBareFlagBytes = size_t{kMostBareBlocks} << 17;

struct BareCall {
  tutti_symmetric_t flags;
  tutti_symmetric_t send;
  void* recv;
  uint32_t bytes;
  uint32_t blocks;
  int32_t rank;
  int32_t rank_count;
};

/// Each returns null, or why its launch failed.
[[nodiscard]] const char* launch_bare_barriers(const BareCall& call, void* stream);
[[nodiscard]] const char* launch_bare_flags(const BareCall& call, void* stream);

}  // namespace tutti::tools
