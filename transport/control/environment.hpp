#pragma once

#include <functional>
#include <string>

namespace tutti::transport {

/// Gives a variable's value, or empty text.
using Environment = std::function<std::string(const char* name)>;
/// Each call gives the environment with which the next older ancestor began, from the parent on. An empty function
/// means that there is none left, or that it may not be read.
using Ancestry = std::function<Environment()>;

[[nodiscard]] Environment own_environment();
[[nodiscard]] Ancestry own_ancestry();

}  // namespace tutti::transport
