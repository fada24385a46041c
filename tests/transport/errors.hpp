/// @file
/// Checks on the exceptions that the transport throws, for tests that call it directly.
#pragma once

#include <functional>
#include <string_view>

#include "base/error.hpp"

// Keeps the symbols of these helpers apart from those of tests/support, with which they are linked.
namespace tutti::test::inline transport_support {

/// The error that `action` throws; TUTTI_OK if it throws none.
[[nodiscard]] inline Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {TUTTI_OK, ""};
}

[[nodiscard]] inline bool mentions(const Error& error, std::string_view text) {
  return std::string_view{error.what()}.find(text) != std::string_view::npos;
}

}  // namespace tutti::test::inline transport_support
