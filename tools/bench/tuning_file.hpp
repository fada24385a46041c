#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>

namespace tutti::tools {

/// Microseconds by collective, zero-copy, algorithm and bytes in a block.
using TuningPoints = std::map<std::tuple<std::string, bool, std::string, std::uint64_t>, double>;

/// Throws unless `path` can be written and is absent or a table that the library accepts.
void check_tuning_file(const std::string& path);
/// Puts the points into the table for `key`, and keeps all else. Readers see the old file or the new, never a part.
void merge_tuning_file(const std::string& path, const std::string& key, const TuningPoints& points);

}  // namespace tutti::tools
