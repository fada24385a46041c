#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/bytes.hpp"

namespace tutti::core {

/// A set of ranks, with a bit for each.
class RankSet {
 public:
  /// The ranks from 0 to `size` - 1.
  [[nodiscard]] static RankSet all(std::int32_t size) {
    RankSet set;
    set.words_.assign(word_of(size), ~std::uint64_t{0});
    set.words_.push_back(bit_of(size) - 1);
    return set;
  }

  [[nodiscard]] bool contains(std::int32_t rank) const {
    return word_of(rank) < words_.size() && (words_[word_of(rank)] & bit_of(rank)) != 0;
  }
  void insert(std::int32_t rank) {
    if (word_of(rank) >= words_.size()) words_.resize(word_of(rank) + 1);
    words_[word_of(rank)] |= bit_of(rank);
  }
  void erase(std::int32_t rank) {
    if (contains(rank)) words_[word_of(rank)] ^= bit_of(rank);
  }

  [[nodiscard]] std::int32_t count() const {
    std::int32_t total = 0;
    for (const std::uint64_t word : words_) total += std::popcount(word);
    return total;
  }
  [[nodiscard]] bool empty() const { return count() == 0; }
  /// In rising order.
  [[nodiscard]] std::vector<std::int32_t> ranks() const {
    std::vector<std::int32_t> all;
    for (std::size_t i = 0; i < words_.size(); ++i) {
      for (std::uint64_t word = words_[i]; word != 0; word &= word - 1)
        all.push_back(static_cast<std::int32_t>(i * kWordBits) + std::countr_zero(word));
    }
    return all;
  }

  RankSet& operator|=(const RankSet& other) {
    words_.resize(std::max(words_.size(), other.words_.size()));
    for (std::size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
    return *this;
  }
  friend RankSet operator|(RankSet left, const RankSet& right) {
    left |= right;
    return left;
  }
  friend RankSet operator-(RankSet left, const RankSet& right) {
    for (std::size_t i = 0; i < std::min(left.words_.size(), right.words_.size()); ++i)
      left.words_[i] &= ~right.words_[i];
    return left;
  }
  friend RankSet operator&(const RankSet& left, const RankSet& right) { return left - (left - right); }
  bool operator==(const RankSet& other) const { return (*this - other).empty() && (other - *this).empty(); }

  void write(Writer& writer) const { writer.put_bytes(std::as_bytes(std::span{words_})); }
  /// Leaves out any rank from `size` up.
  [[nodiscard]] static RankSet read(Reader& reader, std::int32_t size) {
    const auto bytes = reader.get_bytes();
    RankSet set;
    set.words_.resize(std::min(bytes.size() / sizeof(std::uint64_t), word_of(size) + 1));
    if (!set.words_.empty()) std::memcpy(set.words_.data(), bytes.data(), set.words_.size() * sizeof(std::uint64_t));
    if (set.words_.size() > word_of(size)) set.words_.back() &= bit_of(size) - 1;
    return set;
  }

 private:
  static constexpr std::size_t kWordBits = 64;
  static std::size_t word_of(std::int32_t rank) { return static_cast<std::size_t>(rank) / kWordBits; }
  static std::uint64_t bit_of(std::int32_t rank) {
    return std::uint64_t{1} << (static_cast<std::size_t>(rank) % kWordBits);
  }

  std::vector<std::uint64_t> words_;
};

}  // namespace tutti::core
