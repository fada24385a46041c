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

/// In the native variant a *crew* of threads takes a row, or a stretch of the sum of many rows.
inline constexpr std::uint32_t kCrew = 512;
/// What a crew sends to one rank in a round of a row: all its words, or that rank's part of them and then its sums.
TUTTI_HOST_DEVICE constexpr std::uint32_t packets_of_crew(std::uint32_t column_bits) { return 4U << column_bits; }

/// The native kernels' parameter.
struct Rows {
  tutti_device_call_t call;
  tutti_mailbox_t mailbox;
  const void* send;
  void* recv;
  void* residual;
  const void* weight;
  std::uint64_t rows;
  std::uint32_t lanes;
  std::uint32_t column_bits;  ///< Of a crew's threads divided by the ranks.
  Arguments arguments;
  bool aligned;  ///< `send` and `recv` start on a pack, as the others must.
};

TUTTI_HOST_DEVICE float inverse_rms(float squares, const Arguments& arguments) {
  return 1 / std::sqrt((squares / static_cast<float>(arguments.hidden)) + arguments.epsilon);
}

/// The plans deliver a finished sum by a step from one source to the output. All other steps are plain folds.
TUTTI_HOST_DEVICE bool normalises(std::uint32_t source_count, std::uint32_t first_destination_kind) {
  return source_count == 1 && first_destination_kind == TUTTI_OPERAND_OUTPUT;
}

}  // namespace rmsnorm
