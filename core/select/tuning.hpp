#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <tuple>

namespace tutti::core {

/// Measured microseconds by block bytes.
using Curve = std::map<std::uint64_t, double>;
/// Curves by collective, algorithm and zero-copy.
using TuningTable = std::map<std::tuple<std::string, std::string, bool>, Curve>;

/// Checks the whole text, and returns its table for `key`, which is empty if there is none. Throws INVALID_ARGUMENT.
[[nodiscard]] TuningTable parse_tuning(const std::string& text, std::string_view key);

}  // namespace tutti::core
