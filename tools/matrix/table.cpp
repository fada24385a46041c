#include "matrix/table.hpp"

#include <algorithm>

#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

struct TextLine {
  std::size_t number;
  std::string_view text;
};

/// Only digits and delimiters matter, so other characters need not survive.
std::string narrow_utf16(std::string_view text, bool big_endian) {
  std::string narrow;
  for (std::size_t i = 0; i + 1 < text.size(); i += 2) {
    const unsigned high = static_cast<unsigned char>(text[big_endian ? i : i + 1]);
    const unsigned code = high << 8 | static_cast<unsigned char>(text[big_endian ? i + 1 : i]);
    if (code == 0xA0 || code == 0x202F) {
      narrow += ' ';
    } else {
      narrow += code < 0x80 ? static_cast<char>(code) : '?';
    }
  }
  return narrow;
}

std::string decode_text(std::string_view text) {
  if (text.starts_with("\xFF\xFE")) return narrow_utf16(text.substr(2), false);
  if (text.starts_with("\xFE\xFF")) return narrow_utf16(text.substr(2), true);
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  if (text.ends_with('\x1A')) text.remove_suffix(1);
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i);
    const bool no_break = rest.starts_with("\xC2\xA0");
    const bool narrow_no_break = rest.starts_with("\xE2\x80\xAF");
    plain += no_break || narrow_no_break ? ' ' : text[i];
    if (no_break) i += 1;
    if (narrow_no_break) i += 2;
  }
  return plain;
}

/// A spreadsheet's error values, such as #N/A and #DIV/0!, are cells.
bool is_comment(std::string_view line) {
  const std::string_view word = line.substr(0, line.find_first_of(" \t,;|"));
  return word.starts_with('#') && word != "#N/A" && !word.ends_with('!') && !word.ends_with('?');
}

std::vector<TextLine> content_lines(std::string_view text, std::size_t max_rows) {
  std::vector<TextLine> lines;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = text.substr(0, end);
    text.remove_prefix(std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1)));
    if (line.find('\0') != std::string_view::npos) {
      throw Problem{"line {}: this is not a text file; save the matrix as CSV", number};
    }
    if (line.find_first_not_of(" \t,;|\"") == std::string_view::npos || is_comment(trim(line))) continue;
    if (lines.size() == max_rows) throw Problem{"line {}: over the limit of {} rows", number, max_rows};
    lines.push_back({number, line});
  }
  return lines;
}

bool separates_cells(std::string_view line, char delimiter) {
  bool quoted = false;
  return std::any_of(line.begin(), line.end(), [&](char character) {
    if (character == '"') quoted = !quoted;
    return character == delimiter && !quoted;
  });
}

/// Judged by the line with the most digits, since titles and notes hold any punctuation. A comma comes last of the
/// marks because it may also be part of a number.
char find_delimiter(const std::vector<TextLine>& lines) {
  std::string_view sample;
  std::ptrdiff_t best = -1;
  for (const TextLine& line : lines) {
    std::ptrdiff_t score = 0;
    for (const char character : line.text)
      score += (character >= '0' && character <= '9' ? 1 : 0) - (character >= 'A' ? 1 : 0);
    if (score < best) continue;
    best = score;
    sample = trim(line.text);
  }
  const bool tabs_only_pad = sample.find(",\t") != std::string_view::npos;
  for (const char delimiter : {';', '|', '\t', ','}) {
    if (separates_cells(sample, delimiter) && (delimiter != '\t' || !tabs_only_pad)) return delimiter;
  }
  return ' ';
}

TableRow split_line(const TextLine& line, char delimiter, std::size_t max_cells) {
  TableRow row{line.number, {}};
  std::string cell;
  const auto finish_cell = [&] {
    if (delimiter != ' ' || !cell.empty()) row.cells.emplace_back(trim(cell));
    if (row.cells.size() > max_cells) throw Problem{"line {}: over the limit of {} columns", line.number, max_cells};
    cell.clear();
  };
  bool quoted = false;
  for (const char character : line.text) {
    if (character == '"') {
      quoted = !quoted;
    } else if (!quoted && (character == delimiter || (delimiter == ' ' && character == '\t'))) {
      finish_cell();
    } else {
      cell += character;
    }
  }
  finish_cell();
  while (!row.cells.empty() && row.cells.back().empty()) row.cells.pop_back();
  return row;
}

}  // namespace

std::vector<TableRow> split_table(std::string_view text, std::size_t max_rows, std::size_t max_cells) {
  const std::string plain = decode_text(text);
  const std::vector<TextLine> lines = content_lines(plain, max_rows);
  const char delimiter = find_delimiter(lines);
  std::vector<TableRow> rows;
  for (const TextLine& line : lines) {
    TableRow row = split_line(line, delimiter, max_cells);
    if (!row.cells.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace tutti::tools
