#pragma once

#include <span>
#include <vector>

namespace tutti::tools::doctor {

/// For each rank, the rank with which it exchanges data in one round, or kIdle.
using Partners = std::vector<int>;
inline constexpr int kIdle = -1;

/// Rounds of disjoint pairs, in which no pair comes twice. At most `limit` rounds stay within machines, and as many
/// join machines; the two kinds take turns. If that is enough, every pair of ranks meets.
[[nodiscard]] std::vector<Partners> plan_rounds(std::span<const int> machine_of, int limit);

}  // namespace tutti::tools::doctor
