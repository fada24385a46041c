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
inline constexpr std::uint32_t kVectorBytes = 16;
/// What a warp moves with one instruction. Parts and pieces are multiples of it.
inline constexpr std::uint32_t kRowBytes = kWarp * kVectorBytes;
/// Packets that open a lane, from each rank to each.
inline constexpr std::uint32_t kOpeningWords = 4;

/// A rank's symmetric area starts with a counter for each lane and peer. The rest is for staging.
inline constexpr std::uint32_t kCountersInLane = 80;
inline constexpr std::uint64_t kCounterBytes = sizeof(std::uint64_t) * kCountersInLane * kMostLanes;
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

/// Bytes of a buffer. The lanes take its pieces in turn.
struct Span {
  std::uint64_t offset;
  std::uint64_t bytes;
  std::uint64_t piece;
};

/// What one peer takes from this rank's input, and gives to its output.
struct Part {
  Span send;
  Span recv;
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
  tutti_peer_buffer_t peer_send;
  tutti_peer_buffer_t peer_recv;
  std::uint64_t send;
  std::uint64_t recv;
  std::uint64_t prescale;
  const void* deferred_prescale;
  /// Copy engines have fetched peer p's part from `copied_from + p * copied_stride`, unless the stride is 0.
  std::uint64_t copied_from;
  std::uint64_t copied_stride;
  std::uint32_t lanes;
  std::uint32_t pieces;      ///< The most that a lane has of any span.
  std::uint32_t slot_bytes;  ///< No piece is longer.
  std::uint32_t cells;       ///< Of a lane's staging memory; each has kSlots slots.
  std::int32_t root;
  tutti_dtype_t dtype;
  tutti_op_t op;
  std::uint32_t element_bytes;
  Flow flow;
  bool is_counted;  ///< By the kernel that opened it.
  bool prescales;
  bool checks_sizes;
  bool misaligned_send;  ///< Folds take only aligned vectors, so such a buffer is staged even for its owner.
  bool misaligned_recv;
  bool has_result;         ///< The rank's output is right already: it is the root of a broadcast in place.
  std::uint8_t streams;    ///< The buffers are too long to stay in L2.
  Part parts[kMostRanks];  ///< Only those in use are passed.
};

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
