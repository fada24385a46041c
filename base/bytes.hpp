#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace tutti {

using Bytes = std::vector<std::byte>;

/// Builds a message. Ranks run one release on little-endian machines, so plain values travel as they are.
class Writer {
 public:
  template <typename T>
  Writer& put(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>);
    return append(&value, sizeof value);
  }
  Writer& put_bytes(std::span<const std::byte> bytes) {
    return put(static_cast<std::uint32_t>(bytes.size())).append(bytes.data(), bytes.size());
  }
  Writer& put_text(std::string_view text) { return put_bytes(std::as_bytes(std::span{text})); }
  [[nodiscard]] Bytes take() { return std::move(bytes_); }

 private:
  Writer& append(const void* data, std::size_t size) {
    const std::size_t end = bytes_.size();
    bytes_.resize(end + size);
    if (size != 0) std::memcpy(&bytes_[end], data, size);
    return *this;
  }
  Bytes bytes_;
};

/// Reads what a Writer built, and throws rather than read past the end.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_{bytes} {}

  template <typename T>
  [[nodiscard]] T get() {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_same_v<T, bool>);
    T value{};
    std::memcpy(&value, next(sizeof value).data(), sizeof value);
    return value;
  }
  [[nodiscard]] std::span<const std::byte> get_bytes() { return next(get<std::uint32_t>()); }
  [[nodiscard]] std::string get_text() {
    const auto bytes = get_bytes();
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  [[nodiscard]] bool empty() const { return rest_.empty(); }

 private:
  std::span<const std::byte> next(std::size_t size) {
    if (size > rest_.size()) fail(TUTTI_ERROR_MISMATCH, "a rank sent a short message; run one release on all ranks");
    const auto taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }
  std::span<const std::byte> rest_;
};

[[nodiscard]] constexpr std::uint64_t mix_hash(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  return (hash ^ (hash >> 29U)) + 0x632be59bd9b4e019U;
}

[[nodiscard]] constexpr std::uint64_t mix_hash(std::uint64_t hash, std::string_view text) {
  for (const char character : text) hash = mix_hash(hash, static_cast<unsigned char>(character));
  return mix_hash(hash, text.size());
}

[[nodiscard]] constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace tutti
