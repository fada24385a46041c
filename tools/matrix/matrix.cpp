#include "matrix/matrix.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <span>

#include "common/problem.hpp"
#include "common/text.hpp"
#include "matrix/table.hpp"

namespace tutti::tools {
namespace {

using TableRows = std::vector<TableRow>;

constexpr std::size_t kMaxFileBytes = std::size_t{64} << 20;
constexpr std::size_t kRoomForLabels = 64;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kMarks = ".,' ";

bool looks_numeric(std::string_view cell) {
  return cell.find_first_of(kDigits) != std::string_view::npos &&
         cell.find_first_not_of("0123456789.,' +-eE") == std::string_view::npos;
}

std::size_t numeric_cells(const TableRow& row) {
  return std::count_if(row.cells.begin(), row.cells.end(), looks_numeric);
}

/// Whether the cells count up from 0 or 1, as rank labels do.
bool counts_up(std::span<const std::string> cells) {
  if (cells.empty()) return false;
  const auto holds = [](const std::string& cell, std::size_t number) {
    double value = -1;
    std::from_chars(cell.data(), cell.data() + cell.size(), value);
    return looks_numeric(cell) && value == static_cast<double>(number);
  };
  const std::size_t first = holds(cells.front(), 1) ? 1 : 0;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (!holds(cells[i], first + i)) return false;
  }
  return true;
}

std::size_t usual_width(const TableRows& rows) {
  std::map<std::size_t, std::size_t> votes;
  for (const TableRow& row : rows) votes[row.cells.size()] += numeric_cells(row);
  return std::max_element(votes.begin(), votes.end(), [](auto& a, auto& b) { return a.second < b.second; })->first;
}

/// Drops titles, headers of words, and notes below the table.
void drop_prose(TableRows& rows) {
  if (rows.empty()) return;
  const std::size_t width = usual_width(rows);
  const auto is_data = [width](const TableRow& row) {
    const std::size_t numbers = numeric_cells(row);
    return numbers == row.cells.size() || 2 * numbers > width || (2 * numbers == width && row.cells.size() == width);
  };
  rows.erase(rows.begin(), std::find_if(rows.begin(), rows.end(), is_data));
  while (!rows.empty() && !is_data(rows.back())) rows.pop_back();
}

std::vector<std::string> first_column(std::span<const TableRow> rows) {
  std::vector<std::string> column;
  for (const TableRow& row : rows) column.push_back(row.cells.front());
  return column;
}

void drop_first_column(TableRows& rows) {
  for (TableRow& row : rows) row.cells.erase(row.cells.begin());
}

/// Drops leading columns without a number in any row: margins and names.
void drop_name_columns(TableRows& rows) {
  const auto starts_with_name = [](const TableRow& row) {
    return row.cells.size() > 1 && !looks_numeric(row.cells[0]);
  };
  while (std::all_of(rows.begin(), rows.end(), starts_with_name)) drop_first_column(rows);
}

/// Drops a row and a column of rank numbers, where the shape shows that they cannot be sizes.
void drop_rank_labels(TableRows& rows) {
  const std::span<const std::string> top{rows.front().cells};
  const std::size_t width = rows.back().cells.size();
  const bool side_below_top = rows.size() > 1 && counts_up(first_column(std::span{rows}.subspan(1)));
  if (side_below_top && width == rows.size()) {
    const bool has_corner = top.size() == width && counts_up(top.subspan(1));
    if (has_corner && looks_numeric(top.front()) && width > 3) {
      throw Problem{
          "line {}: this row and the first column count up like rank labels, but the corner holds '{}'; "
          "if they are labels, leave it empty",
          rows.front().line, top.front()};
    }
    if ((has_corner && !looks_numeric(top.front())) || (top.size() + 1 == width && counts_up(top))) {
      rows.erase(rows.begin());
      drop_first_column(rows);
    }
  } else if (rows.size() == width + 1 && top.size() == width && counts_up(top)) {
    rows.erase(rows.begin());
  } else if (rows.size() + 1 == width && counts_up(first_column(rows))) {
    drop_first_column(rows);
  }
}

/// How many times `mark` occurs, if the cell could be a whole number with thousands set off by it; else 0.
std::size_t thousands_marks(std::string_view cell, char mark) {
  const std::size_t lead = cell.find_first_not_of(kDigits);
  if (lead == 0 || lead > 3 || cell.front() == '0') return 0;
  std::size_t marks = 0;
  for (cell.remove_prefix(lead); cell.starts_with(mark); cell.remove_prefix(4), ++marks) {
    if (std::min(cell.find_first_not_of(kDigits, 1), cell.size()) != 4) return 0;
  }
  return cell.empty() || cell.front() == '.' || cell.front() == ',' ? marks : 0;
}

/// Reads cells as sizes. Whether the mark in "4.000" sets off thousands is settled by the file's other cells.
class SizeReader {
 public:
  explicit SizeReader(const TableRows& rows) {
    for (const TableRow& row : rows) {
      for (const std::string& cell : row.cells) learn(cell);
    }
  }

  [[nodiscard]] std::uint64_t read(const std::string& cell, std::size_t line, std::size_t column) const {
    const auto refuse = [&](const char* cause) {
      return Problem{"line {}, column {}: '{}' {}", line, column + 1, cell.substr(0, 40), cause};
    };
    if (cell.empty()) throw Problem{"line {}, column {}: the cell is empty; write 0 for no bytes", line, column + 1};
    const std::optional<std::string> plain = without_marks(cell);
    if (!plain) throw refuse("is ambiguous: the mark may set off thousands or decimals; write plain digits");
    const char* const last = plain->data() + plain->size();
    double value = 0;
    const auto [end, error] = std::from_chars(plain->data() + (plain->starts_with('+') ? 1 : 0), last, value);
    if (error != std::errc{} || end != last || !std::isfinite(value)) throw refuse("is not a number of bytes");
    if (value < 0) throw refuse("is negative");
    if (value != std::floor(value)) throw refuse("is not a whole number of bytes");
    if (value > static_cast<double>(Matrix::kMaxCell)) throw refuse("is over the limit of 2^40 bytes");
    return static_cast<std::uint64_t>(value);
  }

 private:
  static bool proves_thousands(const std::string& cell, char mark) {
    const std::size_t marks = thousands_marks(cell, mark);
    if (marks == 0) return false;
    return marks > 1 || mark == ' ' || mark == '\'' || cell.find(mark == '.' ? ',' : '.') != std::string::npos;
  }

  void learn(const std::string& cell) {
    for (const char mark : kMarks) {
      if (cell.find(mark) == std::string::npos) continue;
      if (proves_thousands(cell, mark)) thousands_ |= bit(mark);
      if (thousands_marks(cell, mark) == 0) decimal_ |= bit(mark);
    }
  }

  [[nodiscard]] std::optional<std::string> without_marks(std::string cell) const {
    for (const char mark : kMarks) {
      if (thousands_marks(cell, mark) == 0) continue;
      const bool thousands = (thousands_ & bit(mark)) != 0;
      const bool proven = proves_thousands(cell, mark);
      if (!proven && thousands == ((decimal_ & bit(mark)) != 0)) return std::nullopt;
      if (proven || thousands) std::erase(cell, mark);
      break;
    }
    std::replace(cell.begin(), cell.end(), ',', '.');
    return cell;
  }

  static unsigned bit(char mark) { return 1U << kMarks.find(mark); }

  unsigned thousands_ = 0;
  unsigned decimal_ = 0;
};

void require_square(const TableRows& rows) {
  const std::size_t width = usual_width(rows);
  for (const TableRow& row : rows) {
    if (row.cells.size() == width) continue;
    throw Problem{"line {}: {} cells, where other rows have {}; every row needs a size for each rank", row.line,
                  row.cells.size(), width};
  }
  if (rows.size() != width) {
    throw Problem{
        "line {} to line {}: {} rows of {} cells; a size matrix has a row and a column for each rank, and "
        "no totals",
        rows.front().line, rows.back().line, rows.size(), width};
  }
  if (width > Matrix::kMaxRanks)
    throw Problem{"line {}: over the limit of {} ranks", rows.back().line, Matrix::kMaxRanks};
}

/// A pivot table's margins leave it square, so only their values give them away.
bool ends_in_totals(const Matrix& matrix) {
  const int last = matrix.ranks - 1;
  if (last < 2 || matrix.at(last, last) == 0) return false;
  for (int line = 0; line <= last; ++line) {
    std::uint64_t across = 0;
    std::uint64_t down = 0;
    for (int i = 0; i < last; ++i) {
      across += matrix.at(line, i);
      down += matrix.at(i, line);
    }
    if (across != matrix.at(line, last) || down != matrix.at(last, line)) return false;
  }
  return true;
}

}  // namespace

Matrix parse_matrix(std::string_view text) {
  TableRows rows = split_table(text, Matrix::kMaxRanks + kRoomForLabels, Matrix::kMaxRanks + kRoomForLabels);
  drop_prose(rows);
  if (rows.empty()) throw Problem{"no line holds a row of sizes"};
  drop_name_columns(rows);
  drop_rank_labels(rows);
  require_square(rows);

  const SizeReader reader{rows};
  Matrix matrix{static_cast<int>(rows.size()), {}};
  for (const TableRow& row : rows) {
    for (std::size_t column = 0; column < row.cells.size(); ++column) {
      matrix.cells.push_back(reader.read(row.cells[column], row.line, column));
    }
  }
  if (ends_in_totals(matrix)) {
    throw Problem{"line {}: this row and the last column are the totals of the others; remove them", rows.back().line};
  }
  return matrix;
}

Matrix read_matrix(const std::string& path) {
  const std::string text = read_file(path, kMaxFileBytes);
  try {
    return parse_matrix(text);
  } catch (const Problem& problem) {
    throw Problem{"{}: {}", path, problem.what()};
  }
}

}  // namespace tutti::tools
