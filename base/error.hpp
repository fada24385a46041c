#pragma once

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <stdexcept>
#include <string>

namespace tutti {

/// The only exception that the library throws on purpose. Its text gives cause and remedy.
class Error : public std::runtime_error {
 public:
  Error(tutti_status_t status, const std::string& text) : std::runtime_error{text}, status_{status} {}
  Error(tutti_status_t status, const Error& same_text) noexcept : std::runtime_error{same_text}, status_{status} {}
  [[nodiscard]] tutti_status_t status() const noexcept { return status_; }

 private:
  tutti_status_t status_;
};

/// Whether a call that returns this status has sent nothing, and has left its communicator usable.
[[nodiscard]] constexpr bool is_refusal(tutti_status_t status) {
  return status == TUTTI_ERROR_INVALID_ARGUMENT || status == TUTTI_ERROR_UNSUPPORTED || status == TUTTI_ERROR_MODULE;
}

[[noreturn]] void throw_formatted(tutti_status_t status, fmt::string_view format, fmt::format_args arguments);

template <typename... Arguments>
[[noreturn]] void fail(tutti_status_t status, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  throw_formatted(status, format, fmt::make_format_args(arguments...));
}

[[nodiscard]] std::string describe_errno(int error);

/// The exception in flight, whatever its type. Call it inside a catch block.
[[nodiscard]] Error current_error() noexcept;

}  // namespace tutti
