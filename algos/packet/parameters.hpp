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

/// Of the kernels in rounds.cuh, a short call's has no loops, and a word for each thread. A long one's threads have
/// several in each round. Both send the same packets, so each rank chooses for itself.
enum Length : std::uint8_t { kShort, kLong };
inline constexpr std::uint32_t kWordsInFlight = 4;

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
  std::uint32_t round;  ///< The most words of a piece in one.
};

/// Calls that each take one round. Only those in use are passed.
struct Batch {
  tutti_device_call_t device;
  tutti_mailbox_t mailbox;
  Call calls[TUTTI_MAX_BATCH_CALLS];
};

/// Among up to kFewRanks, a round holds more calls and a thread needs fewer registers, so a block has more warps.
struct WideBatch : Batch {};
inline constexpr std::uint32_t kFewRanks = 4;

template <typename Parameter>
inline constexpr std::uint32_t kThreadsFor = kMostThreads;
template <>
inline constexpr std::uint32_t kThreadsFor<WideBatch> = 2 * kMostThreads;

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)

// NOLINTBEGIN(bugprone-macro-parentheses): `body` is a template.
/// X(name, parameter, body) for each kernel. Sums and averages of f32, f16 and bf16 have kernels of their own. The
/// indices in module.cpp follow this order.
#define TUTTI_PACKET_HOT_KERNELS(X, name, body, form)    \
  X(name##_f32, Lone, body<form, HotFold<kit::Float32>>) \
  X(name##_f16, Lone, body<form, HotFold<kit::Float16>>) \
  X(name##_bf16, Lone, body<form, HotFold<kit::Bfloat16>>)
#define TUTTI_PACKET_ROW_KERNELS(X, prefix, length)                    \
  TUTTI_PACKET_HOT_KERNELS(X, prefix##_one_shot, run_one_shot, length) \
  TUTTI_PACKET_HOT_KERNELS(X, prefix##_two_shot, run_two_shot, length) \
  X(prefix##_exchange, Lone, run_exchange<length>)                     \
  X(prefix##_relay, Lone, run_relay<length>)                           \
  X(prefix##_one_shot_any, Lone, run_one_shot<length, AnyFold>)        \
  X(prefix##_two_shot_any, Lone, run_two_shot<length, AnyFold>)        \
  X(prefix##_broadcast, Lone, run_broadcast<length>)
#define TUTTI_PACKET_WORD_KERNELS(X, prefix, ranks)                        \
  TUTTI_PACKET_HOT_KERNELS(X, prefix##_one_shot, run_word_one_shot, ranks) \
  TUTTI_PACKET_HOT_KERNELS(X, prefix##_two_shot, run_word_two_shot, ranks) \
  X(prefix##_exchange, Lone, run_word_exchange<ranks>)                     \
  X(prefix##_relay, Lone, run_word_relay<ranks>)                           \
  TUTTI_PACKET_HOT_KERNELS(X, prefix##_scatter, run_word_scatter, ranks)
#define TUTTI_PACKET_BATCH_KERNELS(X, prefix, Parameter, at_once)         \
  X(prefix##_f32, Parameter, run_batch<HotFold<kit::Float32>, at_once>)   \
  X(prefix##_f16, Parameter, run_batch<HotFold<kit::Float16>, at_once>)   \
  X(prefix##_bf16, Parameter, run_batch<HotFold<kit::Bfloat16>, at_once>) \
  X(prefix##_any, Parameter, run_batch<AnyFold, at_once>)
#define TUTTI_PACKET_KERNELS(X)                               \
  TUTTI_PACKET_ROW_KERNELS(X, tutti_packet_short, kShort)     \
  TUTTI_PACKET_ROW_KERNELS(X, tutti_packet_long, kLong)       \
  TUTTI_PACKET_WORD_KERNELS(X, tutti_packet_words2, 2)        \
  TUTTI_PACKET_WORD_KERNELS(X, tutti_packet_words4, 4)        \
  TUTTI_PACKET_WORD_KERNELS(X, tutti_packet_words8, 8)        \
  TUTTI_PACKET_BATCH_KERNELS(X, tutti_packet_batch, Batch, 8) \
  TUTTI_PACKET_BATCH_KERNELS(X, tutti_packet_batch_wide, WideBatch, 2)
// NOLINTEND(bugprone-macro-parentheses)
