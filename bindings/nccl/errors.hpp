#pragma once

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "bindings/nccl/api.hpp"

namespace tutti::nccl {

/// A refusal or a failure, on its way to the exported function that returns its code.
struct Error : std::runtime_error {
  Error(ncclResult_t code, const std::string& text) : std::runtime_error{text}, result{code} {}
  ncclResult_t result;
};

template <typename... Values>
[[noreturn]] void refuse(ncclResult_t result, fmt::format_string<Values...> format, Values&&... values) {
  throw Error{result, fmt::format(format, std::forward<Values>(values)...)};
}

template <typename Target>
Target& required(Target* pointer, const char* name) {
  if (pointer == nullptr) refuse(ncclInvalidArgument, "`{}` is NULL", name);
  return *pointer;
}

/// A copy of one of NCCL's size-tagged structs, which may be of an older or a newer release. Missing fields are unset.
template <typename Struct>
[[nodiscard]] Struct read_versioned(const Struct& given, const char* initializer) {
  if (given.size < offsetof(Struct, version) + sizeof given.version || given.magic != kConfigMagic) {
    refuse(ncclInvalidArgument, "the config is not initialised; start from {}", initializer);
  }
  Struct known;
  std::memcpy(&known, &given, std::min(given.size, sizeof known));
  return known;
}

/// A user's text in quotes, with anything but printable ASCII escaped.
[[nodiscard]] std::string in_quotes(std::string_view text);

[[nodiscard]] Error error_of(tutti_status_t status, const char* text);

/// Throws the failure of the C call that this thread has just made, if it had one.
void check(tutti_status_t status);

/// Makes `text` the process's last error. NCCL has one for all threads, and PyTorch reads it on any of them.
void remember_error(const char* text) noexcept;

/// Remembers the exception that is being handled, and gives its code.
[[nodiscard]] ncclResult_t remember_exception() noexcept;

/// Runs the body of an exported function.
template <typename Body>
ncclResult_t guarded(Body&& body) noexcept {
  try {
    return std::forward<Body>(body)();
  } catch (...) {
    return remember_exception();
  }
}

}  // namespace tutti::nccl
