/// @file
/// Sums over a job's calls. Times are in nanoseconds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "report/job.hpp"

namespace tutti::tools::report {

/// Calls of one name, on communicators of one size, whose sizes lie between two powers of two.
struct BandwidthRow {
  std::string call;
  std::int32_t ranks = 0;
  std::uint64_t bytes = 0;  ///< The median, as are the time and the bandwidth.
  std::size_t calls = 0;
  std::int64_t time = 0;
  double bandwidth = 0;      ///< GB/s.
  double bus_bandwidth = 0;  ///< As nccl-tests defines it.
  std::string algorithm;     ///< The latest.
};

/// Of the calls whose ends are known. A collective takes from the last rank's begin to the last rank's end, so that the
/// wait for a late rank does not count.
[[nodiscard]] std::vector<BandwidthRow> bandwidths(const Job& job);

/// For how long one participant, the first of the pair, has waited for another, over all communicators.
using WaitTable = std::map<std::pair<std::size_t, std::size_t>, double>;
[[nodiscard]] WaitTable wait_table(const Job& job);

struct CallCounts {
  std::uint64_t made = 0;  ///< Over all ranks, as are the others.
  std::uint64_t kept = 0;
  std::uint64_t enqueued = 0;
  std::uint64_t captured = 0;
};
[[nodiscard]] CallCounts count_calls(const Job& job);

}  // namespace tutti::tools::report
