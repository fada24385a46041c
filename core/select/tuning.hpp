/// @file
/// Tuning files: reading them (tuning.cpp), and finding the table that fits a communicator (tuning_fit.cpp).
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "core/select/costs.hpp"
#include "core/select/registry.hpp"

namespace tutti::core {

/// Measured microseconds by block bytes.
using Curve = std::map<std::uint64_t, double>;
/// Curves by collective, algorithm and zero-copy.
using TuningTable = std::map<std::tuple<std::string, std::string, bool>, Curve>;

/// A tuning file's tables, by key.
using TuningTables = std::map<std::string, TuningTable>;

/// The text of TUTTI_TUNING_FILE, checked; empty if none is set.
[[nodiscard]] std::string read_tuning_file(const Settings& settings);
/// Throws INVALID_ARGUMENT if any of the text is damaged.
[[nodiscard]] TuningTables parse_tuning(const std::string& text);

/// Names the kind of communicator, in words of the form name=value.
[[nodiscard]] std::string tuning_key_of(const transport::Topology& topology, const exec::Geometry& geometry,
                                        const CostModel& costs);

/// The table with the communicator's `key`. Failing that, and unless the user has `set_channels`, the one that differs
/// least in `channels` and in nothing else, since their default number may change between releases. Failing that, an
/// empty one. It logs which it took, and warns of points that have no effect.
[[nodiscard]] TuningTable choose_table(const TuningTables& tables, const std::string& key, bool set_channels,
                                       const Modules& modules);

/// Warnings that hold for any communicator: keys that none can have, and points for no loaded variant.
[[nodiscard]] std::vector<std::string> tuning_warnings(const TuningTables& tables, const Modules& modules);

}  // namespace tutti::core
