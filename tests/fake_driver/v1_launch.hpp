#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

#include "device/kit/abi/layout.hpp"

namespace tutti::test {

/// Reads the calls of a launch as release 0.1's kernels do, by that release's offsets and not through the library's
/// restatement of them, and gives them as today's. The tables of the GPU's schedulers are left to a real GPU.
inline std::vector<std::uint64_t> upgrade_v1_calls(const std::uint64_t* words, std::uint32_t calls) {
  constexpr std::size_t kCallBytes = 432;
  constexpr std::size_t kExtentCounts = 112;  // From here on, the two versions have the same fields.
  constexpr std::uint32_t kPrivateFlag = 256;
  static_assert(sizeof(kit::Call) - offsetof(kit::Call, extent_counts) == kCallBytes - kExtentCounts);
  std::vector<std::uint64_t> upgraded(calls);
  for (std::uint32_t y = 0; y < calls; ++y) {
    const std::uint64_t* old = words + static_cast<std::uint32_t>(words[y]);
    const auto at = [&](std::size_t offset) { return static_cast<std::uint32_t>(old[offset / 8] >> (offset % 8 * 8)); };
    kit::Call call{.program = old[0],
                   .workspace = old[1],
                   .lane_states = old[2],
                   .program_words = at(40),
                   .channel_count = at(48),
                   .step_count = at(96),
                   .operand_count = at(100),
                   .port_count = at(44),
                   .column_count = at(52)};
    std::memcpy(reinterpret_cast<std::byte*>(&call) + offsetof(kit::Call, extent_counts), old + (kExtentCounts / 8),
                kCallBytes - kExtentCounts);
    call.flags &= ~kPrivateFlag;
    const std::size_t first = upgraded.size();
    upgraded.resize(first + kit::kCallWords);
    std::memcpy(&upgraded[first], &call, sizeof call);
    upgraded.insert(upgraded.end(), old + (kCallBytes / 8), old + (words[y] >> 32U));
    upgraded[y] = first | (upgraded.size() - first) << 32U;
  }
  return upgraded;
}

}  // namespace tutti::test
