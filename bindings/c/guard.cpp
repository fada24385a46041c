#include "bindings/c/guard.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "base/log.hpp"
#include "base/text.hpp"

namespace tutti::api {
namespace {
/// It has no destructor, which would run before the exit handlers that may still call us.
thread_local std::array<char, 8192> last_error_text;

void keep_error_text(const char* function, const char* text) noexcept {
  static_cast<void>(std::snprintf(last_error_text.data(), last_error_text.size(), "%s: %s", function, text));
}

}  // namespace

tutti_status_t remember_current_error(const char* function) noexcept {
  const Error error = current_error();
  try {
    keep_error_text(function, printable(error.what()).c_str());
  } catch (...) {
    keep_error_text(function, current_error().what());
  }
  log(TUTTI_LOG_ERROR, -1, "{}", last_error_text.data());
  return error.status();
}

char* export_text(std::string_view text) {
  auto* copy = static_cast<char*>(std::calloc(text.size() + 1, 1));
  if (copy == nullptr) throw std::bad_alloc{};
  text.copy(copy, text.size());
  return copy;
}

}  // namespace tutti::api

const char* tutti_last_error(void) { return tutti::api::last_error_text.data(); }
