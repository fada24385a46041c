/// @file
/// What the tests hand their native kernels.
#pragma once

#include <tutti/module.h>

#include <cstdint>

namespace tutti::test::native {

/// What a vendor might get wrong. `tutti verify` must find each.
enum class Fault : std::uint8_t {
  kNone,
  kOverrun,
  kUnderrun,
  kAlignment,
  kInPlace,
  kReplay,
  kImpatient,
  kDeaf,
  kUnsigned
};

inline constexpr std::uint32_t kMostRanks = 16;
inline constexpr std::uint32_t kThreads = 64;
/// The symmetric memory of test_signalled_sum: a counter for each rank, and then two slots for each.
inline constexpr std::uint32_t kSlotElements = 4096;
inline constexpr std::uint64_t kSignalledBytes = kMostRanks * (8 + (2 * sizeof(float) * kSlotElements));

struct Sum {
  tutti_device_call_t device;
  tutti_mailbox_t mailbox;
  tutti_symmetric_t memory;
  tutti_peer_buffer_t peers;
  const float* send;
  float* recv;
  std::uint64_t count;
  std::uint64_t* calls;
  std::uint64_t calls_on_host;
  Fault fault;
};

/// For a kernel that belongs to no module.
struct Rounds {
  tutti_device_call_t device;
  tutti_mailbox_t mailbox;
  std::uint32_t rounds;
  std::uint32_t length;  ///< Of each round.
  std::uint32_t used;    ///< Its first packets, which alone are sent.
  std::uint64_t word;    ///< Rank r sends this plus r.
  std::uint64_t* sum;    ///< Of the last round's words, for each index.
};

}  // namespace tutti::test::native

#define TUTTI_TEST_KERNELS(X) \
  X(test_signalled_sum, Sum)  \
  X(test_pulled_sum, Sum)     \
  X(test_pushed_gather, Sum)  \
  X(test_rounds, Rounds)      \
  X(test_meet, Rounds)        \
  X(test_idle, Rounds)
