#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::tools {

struct TableRow {
  std::size_t line = 0;
  std::vector<std::string> cells;  ///< Trimmed and unquoted. The last is never empty.
};

/// Cuts delimited text into cells, whatever its encoding, line ends and delimiter. Blank lines and comments go.
[[nodiscard]] std::vector<TableRow> split_table(std::string_view text, std::size_t max_rows, std::size_t max_cells);

}  // namespace tutti::tools
