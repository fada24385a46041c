/// @file
/// How the report says things. The results are plain text, and may hold users' own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "report/job.hpp"

namespace tutti::tools::report {

using Participants = std::set<std::size_t>;

/// Such as "340 µs", "1.25 s" or "2 h 05 min".
[[nodiscard]] std::string duration_text(std::int64_t nanoseconds);
/// Likewise for a sum of many.
[[nodiscard]] std::string sum_text(double nanoseconds);
/// In UTC.
[[nodiscard]] std::string date_text(std::int64_t since_1970);
/// Such as "1 rank" or "1,024 ranks".
[[nodiscard]] std::string counted(std::uint64_t count, std::string_view noun);
[[nodiscard]] std::string with_commas(std::uint64_t number);
[[nodiscard]] std::string capitalized(std::string text);

/// Such as "rank 3" or "ranks 0–2, 7 and 9". The numbers must rise. `count` is more than theirs if they are only the
/// first of that many.
[[nodiscard]] std::string ranks_text(const std::vector<std::int32_t>& ranks, std::size_t count = 0);
/// Likewise by job ranks, with a communicator where those leave a doubt.
[[nodiscard]] std::string names_of(const Job& job, const Participants& participants);
/// Such as "process 4711 on node7, GPU 2".
[[nodiscard]] std::string place_of(const Job& job, const Participant& participant);
/// Such as "all_reduce #3 (count 8, f32, sum, ring/bulk)".
[[nodiscard]] std::string call_text(const Rank& rank, const Call& call);

}  // namespace tutti::tools::report
