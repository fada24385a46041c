#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/error.hpp"

namespace tutti {

[[nodiscard]] inline std::uint32_t checked_struct_size(std::uint32_t size, const char* name) {
  if (size >= sizeof size && size <= 4096) return size;
  fail(TUTTI_ERROR_INVALID_ARGUMENT, "{}.struct_size is {}; set it to the struct's sizeof", name, size);
}

/// Copies a caller's size-tagged struct. Fields that it lacks read as zero; unknown non-zero ones are refused.
template <typename T>
[[nodiscard]] T read_struct(const T* given, const char* name) {
  T copy{};
  if (given != nullptr) {
    if (given->struct_size == sizeof(T)) return *given;
    const std::uint32_t size = checked_struct_size(given->struct_size, name);
    const auto* bytes = reinterpret_cast<const unsigned char*>(given);
    if (size > sizeof(T) && std::any_of(bytes + sizeof(T), bytes + size, [](unsigned char b) { return b != 0; })) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} sets a field that this release does not know; upgrade libtutti", name);
    }
    std::memcpy(&copy, bytes, std::min<std::size_t>(size, sizeof(T)));
  }
  copy.struct_size = sizeof(T);
  return copy;
}

/// Fills a caller's size-tagged struct as far as it reaches, and zeroes fields from later releases.
template <typename T>
void write_struct(T* given, T value, const char* name) {
  if (given == nullptr) fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} is null; pass a struct to fill", name);
  const std::uint32_t size = checked_struct_size(given->struct_size, name);
  value.struct_size = size;
  std::memset(static_cast<void*>(given), 0, size);
  std::memcpy(static_cast<void*>(given), &value, std::min<std::size_t>(size, sizeof(T)));
}

}  // namespace tutti
