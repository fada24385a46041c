/// @file
/// Reads and writes a caller's buffer as words.
#pragma once

#include <cstdint>

#include "parameters.hpp"

namespace tutti::algos::packet {

__device__ __noinline__ inline std::uint64_t load_bytes(const std::byte* from, std::int32_t count) {
  std::uint64_t word = 0;
#pragma unroll
  for (std::int32_t i = 0; i < std::int32_t{kWordBytes}; ++i)
    word |= i < count ? static_cast<std::uint64_t>(from[i]) << (8 * i) : 0;
  return word;
}

__device__ __noinline__ inline void store_bytes(std::byte* to, std::int32_t count, std::uint64_t word) {
#pragma unroll
  for (std::int32_t i = 0; i < std::int32_t{kWordBytes}; ++i) {
    if (i < count) to[i] = static_cast<std::byte>(word >> (8 * i));
  }
}

/// A piece of a buffer as words. It may start anywhere and end anywhere; words past its end read as zero.
template <typename Byte>
class Piece {
 public:
  __device__ __forceinline__ Piece(const Call& call, Byte* buffer, std::int32_t start)
      : data_{buffer + start},
        bytes_{call.limit - start < call.piece_bytes ? call.limit - start : call.piece_bytes},
        whole_words_{reinterpret_cast<std::uintptr_t>(data_) % kWordBytes == 0 && bytes_ > 0 ? bytes_ / kWordBytes
                                                                                             : 0} {}

  [[nodiscard]] __device__ __forceinline__ std::uint64_t load(std::uint32_t word) const {
    if (word < whole_words_) return *reinterpret_cast<const std::uint64_t*>(at(word));
    return load_bytes(at(word), left(word));
  }
  __device__ __forceinline__ void store(std::uint32_t word, std::uint64_t value) const {
    if (word >= whole_words_) return store_bytes(at(word), left(word), value);
    *reinterpret_cast<std::uint64_t*>(at(word)) = value;
  }

 private:
  [[nodiscard]] __device__ Byte* at(std::uint32_t word) const { return data_ + (std::size_t{word} * kWordBytes); }
  [[nodiscard]] __device__ std::int32_t left(std::uint32_t word) const {
    return bytes_ - static_cast<std::int32_t>(word * kWordBytes);
  }

  Byte* data_;
  std::int32_t bytes_;
  std::uint32_t whole_words_;
};

/// The lane's words of each piece, which start at `lane * call.share`; none if the call has too few.
__device__ __forceinline__ std::uint32_t share_of(const Call& call, std::uint32_t lane) {
  const std::uint32_t first = lane * call.share;
  const std::uint32_t left = first < call.words ? call.words - first : 0;
  return left < call.share ? left : call.share;
}

}  // namespace tutti::algos::packet
