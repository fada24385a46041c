#pragma once

#include <fmt/format.h>
#include <nanobind/nanobind.h>
#include <tutti/tutti.h>

#include <string>
#include <utility>
#include <vector>

namespace tutti::python {

namespace nb = nanobind;

/// What a function of the C API returned. It needs no GIL until it is raised.
struct Outcome {
  tutti_status_t status = TUTTI_OK;
  std::string text;
  std::vector<std::int32_t> lost;

  Outcome() = default;
  /// Make it on the thread of the call, before that makes another.
  explicit Outcome(tutti_status_t returned) : status{returned} {
    if (is_error()) text = tutti_last_error();
  }
  Outcome(tutti_status_t returned, std::string why) : status{returned}, text{std::move(why)} {}

  [[nodiscard]] bool is_error() const { return status != TUTTI_OK && status != TUTTI_IN_PROGRESS; }
  [[nodiscard]] bool is_refusal() const {
    return status == TUTTI_ERROR_INVALID_ARGUMENT || status == TUTTI_ERROR_UNSUPPORTED || status == TUTTI_ERROR_MODULE;
  }
  /// Throws the status's exception.
  [[noreturn]] void raise() const;
  void check() const {
    if (is_error()) raise();
  }
};

inline void check(tutti_status_t status) { Outcome{status}.check(); }

template <typename... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  Outcome{TUTTI_ERROR_INVALID_ARGUMENT, fmt::format(format, std::forward<Arguments>(arguments)...)}.raise();
}

/// A function of the package's Python half.
inline nb::object python_function(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

}  // namespace tutti::python
