#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "device/kit/layout.hpp"

/// Gives each operand of a small program a scheduler thread of its own.
namespace tutti::exec {

/// Empty unless each step's operands can have threads in one warp.
[[nodiscard]] std::vector<kit::Duty> assign_duties(std::span<const kit::Channel> channels,
                                                   std::span<const kit::Step> steps);

struct Errands {
  std::vector<std::uint64_t> words;
  std::array<std::uint8_t, kit::kLegs> legs{};
};

/// Empty unless each link carries one message a tile, no step uses scratch, and legs keep each channel's order.
[[nodiscard]] Errands assign_errands(std::span<const kit::Duty> duties, std::span<const kit::Step> steps,
                                     std::span<const kit::Operand> operands, std::span<const kit::Port> ports);

}  // namespace tutti::exec
