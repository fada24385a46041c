#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace tutti::tools {

/// Text from a user, a file, a module or another rank, as one line that cannot steer a terminal or spoil an SVG.
/// Control characters and bytes that are not UTF-8 become escapes such as \n and \x1b.
[[nodiscard]] inline std::string printable(std::string_view text) {
  const std::string literal = fmt::format("{:?}", text);
  // It is to read as prose, so the quotes around it go, and quotes and backslashes inside it stay as they were.
  std::string shown;
  for (std::size_t i = 1; i + 1 < literal.size(); ++i) {
    if (literal[i] == '\\' && (literal[i + 1] == '\\' || literal[i + 1] == '"')) ++i;
    shown += literal[i];
  }
  return shown;
}

}  // namespace tutti::tools
