#include "base/spelling.hpp"

#include <algorithm>
#include <vector>

namespace tutti {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  const std::size_t width = to.size() + 1;
  std::vector<std::size_t> table((from.size() + 1) * width);
  const auto at = [&](std::size_t i, std::size_t j) -> std::size_t& { return table[(i * width) + j]; };
  for (std::size_t i = 0; i <= from.size(); ++i) {
    for (std::size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        at(i, j) = i + j;
        continue;
      }
      at(i, j) = std::min({at(i - 1, j - 1) + (from[i - 1] == to[j - 1] ? 0 : 1), at(i - 1, j) + 1, at(i, j - 1) + 1});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        at(i, j) = std::min(at(i, j), at(i - 2, j - 2) + 1);
      }
    }
  }
  return table.back();
}

bool is_near_miss(std::string_view word, std::string_view real) {
  // Two changes make most short words into other words: "port" is not a slip for "root".
  const std::size_t most_slips = real.size() < 6 ? 1 : (real.size() < 12 ? 2 : 3);
  const bool cut_short = real.starts_with(word) && word.size() >= 4 && word.size() * 5 >= real.size() * 2;
  return cut_short || edit_distance(word, real) <= most_slips;
}

}  // namespace tutti
