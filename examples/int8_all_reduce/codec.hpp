// The wire format. Host and GPU share this code, so that they get the same bits.
#pragma once

#include <cmath>
#include <cstdint>
#include <tutti/kit/abi/queue.hpp>

namespace int8 {

inline constexpr std::uint32_t kGroup = 128;
inline constexpr float kLevels = 127;

/// `kGroup` floats on a link.
struct Packet {
  std::int8_t levels[kGroup];  // NOLINT(modernize-avoid-c-arrays): std::array's members are host functions.
  float scale;
};

/// What `prepare` hands to a call's steps.
struct Arguments {
  std::uint64_t seed;
  bool stochastic;
};

/// A NaN counts as infinite, so that a maximum does not lose it.
TUTTI_HOST_DEVICE float magnitude(float value) { return std::isnan(value) ? INFINITY : std::fabs(value); }

/// Rounds up with a chance that equals the fraction, so that errors cancel over many calls; or else to the nearest.
TUTTI_HOST_DEVICE float rounding_offset(const Arguments& arguments, std::uint64_t element) {
  if (!arguments.stochastic) return 0.5F;
  std::uint64_t bits = (arguments.seed * 0x9e3779b97f4a7c15U) + element;
  for (int round = 0; round < 2; ++round) bits = (bits ^ (bits >> 32U)) * 0xd6e8feb86659fd93U;
  return static_cast<float>(bits >> 40U) * 0x1p-24F;
}

/// With an infinite scale every level is 0, which decodes as NaN.
TUTTI_HOST_DEVICE std::int8_t encode(float value, float scale, float offset) {
  if (scale == 0 || std::isinf(scale)) return 0;
  return static_cast<std::int8_t>(std::fmin(std::fmax(std::floor((value / scale) + offset), -kLevels), kLevels));
}

TUTTI_HOST_DEVICE float decode(std::int8_t level, float scale) { return static_cast<float>(level) * scale; }

}  // namespace int8
