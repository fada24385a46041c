/// @file
/// What the multicast module's host code hands its kernels.
///
/// A call's longer buffer has a *part* for each rank. Lanes take turns at the parts, a *piece* at a time: the same
/// stretch of every part. A piece passes through a *slot* of the lane's staging memory, which has a *cell* for each
/// part.
#pragma once

#include <tutti/module.h>

#include <cstdint>

namespace tutti::algos::multicast {

inline constexpr std::uint32_t kThreads = 512;
inline constexpr std::uint32_t kVectorBytes = 16;
/// The vectors that a thread has in flight. No cell holds more than the block then has.
inline constexpr std::uint32_t kRows = 8;
/// One piece is staged while the one before it crosses the switch, and the one before that is copied out.
inline constexpr std::uint32_t kSlots = 3;

enum class Collective : std::uint8_t { kAllReduce, kReduceScatter, kAllGather };

struct Call {
  tutti_device_call_t device;
  tutti_mailbox_t barriers;
  tutti_symmetric_t area;
  std::uint64_t input;
  std::uint64_t output;
  std::uint64_t bytes;       ///< Of the longer buffer.
  std::uint64_t part_bytes;  ///< An all-reduce's last parts may be shorter, or empty.
  std::uint64_t pieces;      ///< Of each lane; at least 1.
  std::uint32_t lanes;
  std::uint32_t cell_bits;  ///< A cell holds 2 to this power of vectors.
  Collective collective;
};

}  // namespace tutti::algos::multicast

/// X(name, form) for each kernel. The indices in module.cpp follow this order.
#define TUTTI_MULTICAST_KERNELS(X)                                 \
  X(tutti_multicast_copy, Unchanged<void>)                         \
  X(tutti_multicast_sum_f32, Unchanged<kit::Float32>)              \
  X(tutti_multicast_sum_f16, Unchanged<kit::Float16>)              \
  X(tutti_multicast_sum_bf16, Unchanged<kit::Bfloat16>)            \
  X(tutti_multicast_avg_f32, Averaged<kit::Float32, kit::Float32>) \
  X(tutti_multicast_avg_f16, Averaged<kit::Float16, kit::Float32>) \
  X(tutti_multicast_avg_bf16, Averaged<kit::Bfloat16, kit::Bfloat16>)
