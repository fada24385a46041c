#pragma once

#include <string_view>

namespace tutti::transport {

/// Makes one shared library, the one that holds `member`, call `replacement` for the function that it imports as
/// `name`. No other library's calls change, and no code is written. Returns whether it has that import.
[[nodiscard]] bool redirect_import(const void* member, std::string_view name, void* replacement);

}  // namespace tutti::transport
