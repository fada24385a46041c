#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

[[nodiscard]] std::string_view trimmed(std::string_view text);
[[nodiscard]] std::string in_lower_case(std::string_view text);
/// The trimmed, non-empty pieces.
[[nodiscard]] std::vector<std::string_view> split_at(std::string_view text, char separator);
/// Nothing unless all of `text` is one decimal number.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);
/// One line of valid UTF-8 that cannot steer a terminal. Control characters, line separators, marks that reorder text
/// and bytes that are not UTF-8 become escapes such as \n and \x1b. A second pass changes nothing.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace tutti
