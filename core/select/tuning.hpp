#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>

namespace tutti::core {

/// Measured microseconds by block bytes.
using Curve = std::map<std::uint64_t, double>;
/// Curves by collective, algorithm and zero-copy.
using TuningTable = std::map<std::tuple<std::string, std::string, bool>, Curve>;

/// A tuning file's tables, by key.
using TuningTables = std::map<std::string, TuningTable>;

/// Throws INVALID_ARGUMENT if any of the text is damaged.
[[nodiscard]] TuningTables parse_tuning(const std::string& text);

}  // namespace tutti::core
