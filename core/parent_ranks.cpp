#include "core/parent_ranks.hpp"

#include <charconv>
#include <string>
#include <string_view>

namespace tutti::core {

Error in_parent_ranks(const Error& error, std::span<const std::int32_t> parent_ranks) noexcept try {
  constexpr std::string_view kWord = "rank ";
  constexpr std::string_view kSuffix = " of the parent";
  std::string text;
  std::string_view rest = error.what();
  for (std::size_t at = rest.find(kWord); at != std::string_view::npos; at = rest.find(kWord)) {
    text += rest.substr(0, at + kWord.size());
    rest.remove_prefix(at + kWord.size());
    std::size_t rank = 0;
    const auto [end, problem] = std::from_chars(rest.begin(), rest.end(), rank);
    const std::string_view after{end, rest.end()};
    if (problem != std::errc{} || after.starts_with(kSuffix)) continue;
    if (!parent_ranks.empty() && rank >= parent_ranks.size()) continue;
    text += parent_ranks.empty() ? std::to_string(rank) : std::to_string(parent_ranks[rank]);
    text += kSuffix;
    rest = after;
  }
  return {error.status(), text.append(rest)};
} catch (...) {
  return current_error();
}

}  // namespace tutti::core
