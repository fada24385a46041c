#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace tutti::tools {

/// Ends a command. The text gives the cause and, where there is one, the remedy.
class Problem : public std::runtime_error {
 public:
  template <typename... Arguments>
  explicit Problem(fmt::format_string<Arguments...> format, Arguments&&... arguments)
      : std::runtime_error{fmt::format(format, std::forward<Arguments>(arguments)...)} {}
};

}  // namespace tutti::tools
