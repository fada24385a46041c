#pragma once

#include <cstddef>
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
/// Adds `item` to a list for a message.
void append_item(std::string& list, std::string_view item, std::string_view separator = ", ");
/// Nothing unless all of `text` is one decimal number.
[[nodiscard]] std::optional<std::int64_t> parse_integer(std::string_view text);
/// One line of valid UTF-8 that cannot steer a terminal. Control characters, line separators, marks that reorder text
/// and bytes that are not UTF-8 become escapes such as \n and \x1b. A second pass changes nothing.
[[nodiscard]] std::string printable(std::string_view text);

/// How many characters must be added, dropped, changed or swapped with the next to turn one word into the other.
[[nodiscard]] std::size_t edit_distance(std::string_view from, std::string_view to);
/// Whether `word` is `real` with a typo, or cut short.
[[nodiscard]] bool is_near_miss(std::string_view word, std::string_view real);

}  // namespace tutti
