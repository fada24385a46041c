#pragma once

#include <cstddef>
#include <string_view>

namespace tutti {

/// How many letters must be added, dropped, changed or swapped with the next to turn one word into the other.
[[nodiscard]] std::size_t edit_distance(std::string_view from, std::string_view to);
/// Whether `word` is `real` with a slip of the hand, or cut short.
[[nodiscard]] bool is_near_miss(std::string_view word, std::string_view real);

}  // namespace tutti
