#pragma once

#include <tutti/tutti.h>

#include <string_view>

#include "base/error.hpp"
#include "base/float_modes.hpp"

namespace tutti::api {

/// Keeps the exception in flight for tutti_last_error(), and returns its status.
tutti_status_t remember_current_error(const char* function) noexcept;

/// Runs the body of an exported function, so that no exception crosses the C ABI.
template <typename Body>
tutti_status_t guard(const char* function, Body&& body) noexcept {
  const DefaultFloatModes modes;
  try {
    body();
    return TUTTI_OK;
  } catch (...) {
    return remember_current_error(function);
  }
}

template <typename T>
T& require(T* pointer, const char* name) {
  if (pointer == nullptr) fail(TUTTI_ERROR_INVALID_ARGUMENT, "`{}` is null; pass a valid pointer", name);
  return *pointer;
}

/// A copy for tutti_text_free().
[[nodiscard]] char* export_text(std::string_view text);

}  // namespace tutti::api
