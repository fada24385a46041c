#pragma once

#include <cstddef>
#include <vector>

#include "bench/sweep.hpp"

namespace tutti::tools {

/// A run of a rank's output, and where it must come from.
struct Segment {
  static constexpr int kAllRanks = -1;

  std::size_t offset;
  std::size_t count;
  int source;  ///< A rank, or the fold of all.
  std::size_t source_offset;
};

/// One rank's buffers in a case, in elements.
struct Layout {
  Layout(const Case& call, int rank);

  std::size_t input_count = 0;
  std::size_t output_count = 0;
  std::size_t input_offset = 0;  ///< In place, both lie in one buffer.
  std::size_t output_offset = 0;
  std::vector<std::size_t> send_counts;
  std::vector<std::size_t> recv_counts;
  std::vector<Segment> segments;
};

}  // namespace tutti::tools
