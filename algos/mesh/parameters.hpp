/// @file
/// What the mesh module's host code hands its kernels.
#pragma once

#include <tutti/module.h>

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::algos::mesh {

inline constexpr std::uint32_t kMostRanks = 72;
inline constexpr std::uint32_t kMostLanes = 64;
inline constexpr std::uint32_t kWarp = 32;
inline constexpr std::uint32_t kThreads = 512;
/// Whole warps, with a thread for each rank.
inline constexpr std::uint32_t kOpeningThreads = (kMostRanks + kWarp - 1) / kWarp * kWarp;
inline constexpr std::uint32_t kVectorBytes = 16;
/// What a warp moves with one instruction. Spans are cut at multiples of it.
inline constexpr std::uint32_t kRowBytes = kWarp * kVectorBytes;
inline constexpr std::uint32_t kWarps = kThreads / kWarp;
/// With this many loads a thread, a block has 128 KiB in flight: what it moves during a round trip over NVLink.
inline constexpr std::uint32_t kCopyRows = 16;
inline constexpr std::uint32_t kCopyChunkBytes = kCopyRows * kRowBytes;
/// A copy from this rank's own input waits for no round trip, and then fewer loads let its stores flow more evenly.
inline constexpr std::uint32_t kPushRows = 8;

/// The packets that open a lane, from each rank to each. The first two also name a rank's buffers.
enum Word : std::uint8_t { kInput, kOutput, kSentBytes, kExpectedBytes, kOpeningWords, kFactor = kSentBytes };
/// In place of a buffer's address: peers cannot use it where it lies; they need not.
inline constexpr std::uint64_t kUnreachable = 0;
inline constexpr std::uint64_t kUnused = 1;

/// A rank's symmetric area starts with a counter for each lane and peer, and then tickets for each peer. The rest is
/// for staging.
inline constexpr std::uint32_t kCountersInLane = 80;
inline constexpr std::uint64_t kTicketsOffset = sizeof(std::uint64_t) * kCountersInLane * kMostLanes;
inline constexpr std::uint64_t kCounterBytes = kTicketsOffset + kRowBytes;
static_assert(kMostRanks * sizeof(std::uint32_t) <= kRowBytes);
/// A staged piece is used this many steps after it was written, so that its signal travels beside the step between.
inline constexpr std::uint32_t kLag = 2;
/// It takes as long again until its writer knows that it was used.
inline constexpr std::uint32_t kSlots = 2 * kLag;

/// How a call's data moves. A rank's *own part* is the one that it has for itself in Call::parts.
enum class Flow : std::uint8_t {
  kFold,         ///< A rank folds its own part of all inputs into its output: reduce-scatter.
  kFoldToAll,    ///< Into all outputs: all-reduce.
  kRelayToAll,   ///< It copies its own part of the root's input to all outputs: broadcast.
  kInputToAll,   ///< It copies its input to all outputs: all-gather.
  kPartForEach,  ///< Each rank has a part for each other: all-to-all.
};

/// Bytes of a buffer. If they are staged, the lanes take their pieces in turn.
struct Span {
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint64_t piece;
};

struct Buffer {
  tutti_peer_buffer_t for_peers;
  std::uint64_t address;
  bool is_unused;
};

/// What only opens a call.
struct Opening {
  tutti_device_call_t device;
  tutti_mailbox_t mailbox;
};

struct Call {
  tutti_device_call_t device;
  tutti_mailbox_t mailbox;
  tutti_symmetric_t area;
  Buffer buffers[2];
  std::uint32_t lanes;
  std::uint32_t words;  ///< That open a lane.
  std::uint32_t team;   ///< The warps that share a part of an all-to-all, if nothing is staged.
  std::int32_t root;
  tutti_dtype_t dtype;
  tutti_op_t op;
  Flow flow;
  bool is_counted;  ///< By the kernel that opened it.
  bool prescales;
  bool deposits_early;  ///< No peer can reach the input, so its first pieces are staged while the lane opens.
  bool streams;         ///< The buffers are too long to stay in L2.

  std::uint32_t element_bytes;
  std::uint64_t reciprocal;  ///< The largest 64-bit number over the number of ranks.
  std::uint64_t prescale;
  const void* deferred_prescale;
  /// Copy engines have fetched peer p's part from `copied_from + p * copied_stride`, unless the stride is 0.
  std::uint64_t copied_from;
  std::uint64_t copied_stride;

  std::uint32_t pieces;       ///< The most that a lane has of any span.
  std::uint32_t piece_bytes;  ///< Of the longest.
  std::uint32_t slot_bytes;   ///< No piece is longer, unless it is its span's only one in a lane.
  std::uint32_t cells;        ///< Of a lane's staging memory; each has kSlots slots.

  /// What each peer takes from this rank's input, and gives to its output. Only those in use are passed.
  Span parts[kMostRanks][2];
};

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)

/// X(name, folds) for each kernel that takes a Call. The indices in module.cpp follow this order.
#define TUTTI_MESH_KERNELS(X)                \
  X(tutti_mesh_copy, NoFolds)                \
  X(tutti_mesh_f32, HotSums<kit::Float32>)   \
  X(tutti_mesh_f16, HotSums<kit::Float16>)   \
  X(tutti_mesh_bf16, HotSums<kit::Bfloat16>) \
  X(tutti_mesh_any, AnyFolds)
