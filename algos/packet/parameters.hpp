/// @file
/// What the packet module's host code hands its kernels, and the list of those.
#pragma once

#include <tutti/module.h>

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::algos::packet {

inline constexpr std::uint32_t kWordBytes = 8;
inline constexpr std::uint32_t kWarp = 32;
inline constexpr std::uint32_t kMostThreads = 512;
/// Eight packets in flight take half of a thread's registers.
inline constexpr int kRanksAtOnce = 8;

/// One call. A rank sends each peer one *piece*: a block of its input, or in two shots a part of one.
struct Call {
  const std::byte* send;
  std::byte* recv;
  std::uint64_t id;
  std::uint32_t signature;
  std::int32_t piece_bytes;
  std::int32_t stride;  ///< Between the pieces of the input: 0 if all peers get the same one.
  std::int32_t limit;   ///< No piece goes past this byte of its buffer.
  std::uint32_t words;  ///< Of a piece. An empty one has a word too, which carries the signature.
  std::uint32_t share;  ///< Lane l has this many of each piece's words, from `l * share` on.
  std::int8_t root;     ///< The only rank that has an input, or -1.
  std::int8_t dtype;
  std::int8_t op;  ///< TUTTI_NO_OP if pieces are only copied.
};

struct Lone {
  tutti_device_call_t device;
  tutti_mailbox_t mailbox;
  Call call;
  std::uint32_t lanes;
};

/// Calls that each take one round. Only those in use are passed.
struct Batch {
  tutti_device_call_t device;
  tutti_mailbox_t mailbox;
  Call calls[TUTTI_MAX_BATCH_CALLS];
};

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)

/// X(name, parameter, body) for each kernel. A family has a kernel for sums and averages of f32, f16 and bf16, and then
/// perhaps one for every other fold. The table in module.cpp follows this order.
#define TUTTI_PACKET_HOT_FAMILY(X, name, parameter, body) \
  X(name##_f32, parameter, body<HotFold<kit::Float32>>)   \
  X(name##_f16, parameter, body<HotFold<kit::Float16>>)   \
  X(name##_bf16, parameter, body<HotFold<kit::Bfloat16>>)
#define TUTTI_PACKET_FAMILY(X, name, parameter, body) \
  TUTTI_PACKET_HOT_FAMILY(X, name, parameter, body) X(name##_any, parameter, body<AnyFold>)
#define TUTTI_PACKET_KERNELS(X)                                                   \
  TUTTI_PACKET_FAMILY(X, tutti_packet_pair, Lone, run_pair)                       \
  TUTTI_PACKET_FAMILY(X, tutti_packet_one_shot, Lone, run_one_shot)               \
  TUTTI_PACKET_FAMILY(X, tutti_packet_two_shot, Lone, run_two_shot)               \
  TUTTI_PACKET_FAMILY(X, tutti_packet_batch, Batch, run_batch)                    \
  X(tutti_packet_copy, Lone, run_copy)                                            \
  TUTTI_PACKET_HOT_FAMILY(X, tutti_packet_word_pair, Lone, run_word_pair)         \
  TUTTI_PACKET_HOT_FAMILY(X, tutti_packet_word_one_shot, Lone, run_word_one_shot) \
  TUTTI_PACKET_HOT_FAMILY(X, tutti_packet_word_scatter, Lone, run_word_scatter)   \
  TUTTI_PACKET_HOT_FAMILY(X, tutti_packet_word_two_shot, Lone, run_word_two_shot) \
  X(tutti_packet_word_exchange, Lone, run_word_exchange<kRanksAtOnce>)            \
  X(tutti_packet_word_exchange_pair, Lone, run_word_exchange<2>)                  \
  X(tutti_packet_word_broadcast, Lone, run_word_broadcast<kRanksAtOnce>)          \
  X(tutti_packet_word_broadcast_pair, Lone, run_word_broadcast<2>)
