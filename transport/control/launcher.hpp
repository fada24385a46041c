#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "transport/control/mesh.hpp"

namespace tutti::transport {

/// Gives a variable's value, or empty text.
using Environment = std::function<std::string(const char* name)>;

/// What a launcher says about this process.
struct Launch {
  std::string launcher;  ///< Empty if there is none.
  std::int32_t rank = 0;
  std::int32_t size = 1;
  std::string root;  ///< host:port, where the launcher says enough to derive one.
};

[[nodiscard]] Launch read_launch(const Settings& settings, const Environment& environment);

}  // namespace tutti::transport
