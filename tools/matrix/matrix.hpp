#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::tools {

/// A square table of byte counts.
struct Matrix {
  static constexpr int kMaxRanks = 2048;
  static constexpr std::uint64_t kMaxCell = std::uint64_t{1} << 40;

  int ranks = 0;
  std::vector<std::uint64_t> cells;

  [[nodiscard]] std::uint64_t at(int row, int column) const {
    return cells[static_cast<std::size_t>(row) * ranks + column];
  }
};

/// Reads a matrix as people and spreadsheets save it. What is wrong or ambiguous throws a Problem with the line.
[[nodiscard]] Matrix parse_matrix(std::string_view text);
[[nodiscard]] Matrix read_matrix(const std::string& path);

}  // namespace tutti::tools
