// What host and GPU share about a row.
#pragma once

#include <tutti/device.h>

#include <cmath>
#include <cstdint>
#include <tutti/kit/arithmetic.hpp>

namespace rmsnorm {

/// The call's extra buffers.
enum Extra : std::uint8_t { kResidual, kWeight, kExtraCount };

/// What `prepare` hands to a call's steps.
struct Arguments {
  std::uint32_t hidden;
  float epsilon;
};

/// A team of threads takes a row, in packs. The host adds up squares in the team's order, to get the same bits.
inline constexpr std::uint32_t kTeam = 128;
inline constexpr std::uint32_t kWarp = 32;
inline constexpr std::uint32_t kPackBytes = 16;

/// The native variant gives a row to a block, which keeps it in shared memory as words of 8 bytes.
inline constexpr std::uint32_t kNativeThreads = 1024;
inline constexpr std::uint32_t kMostRowWords = 2048;
inline constexpr std::int32_t kMostNativeRanks = 64;

/// The native kernels' parameter.
struct Rows {
  tutti_device_call_t call;
  tutti_mailbox_t mailbox;
  const void* send;
  void* recv;
  std::uint64_t* residual;
  const std::uint64_t* weight;
  std::uint64_t rows;
  std::uint32_t lanes;
  std::uint32_t words;  ///< In a row.
  /// The words of a row that each rank sums for all. With two ranks it is 0, and both sum the whole row.
  std::uint32_t part;
  std::uint32_t column_bits;  ///< Two to this many threads trade with each rank.
  Arguments arguments;
};

TUTTI_HOST_DEVICE float inverse_rms(float squares, const Arguments& arguments) {
  return 1 / std::sqrt((squares / static_cast<float>(arguments.hidden)) + arguments.epsilon);
}

/// The plans deliver a finished sum by a step from one source to the output. All other steps are plain folds.
TUTTI_HOST_DEVICE bool normalises(std::uint32_t source_count, std::uint32_t first_destination_kind) {
  return source_count == 1 && first_destination_kind == TUTTI_OPERAND_OUTPUT;
}

}  // namespace rmsnorm
