#pragma once

#include <functional>
#include <thread>

namespace tutti {

/// Starts a thread that takes none of the caller's signals or float modes. `name` has at most 15 characters.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace tutti
