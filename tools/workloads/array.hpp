/// @file
/// A workload's data. Inputs are small whole numbers, whose sums are exact in any order.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <memory>
#include <vector>

#include "bench/team.hpp"
#include "common/problem.hpp"

namespace tutti::tools {

/// Values on the GPU: f32, or bf16 as 16 bits.
template <typename T>
class Array {
 public:
  Array(const Home& home, std::size_t count) : Array{home, count, home.allocate(count * sizeof(T))} {}
  Array(const Home& home, std::size_t count, std::shared_ptr<void> data)
      : home_{&home}, count_{count}, data_{std::move(data)} {}

  [[nodiscard]] T* data() const { return static_cast<T*>(data_.get()); }
  [[nodiscard]] std::size_t bytes() const { return count_ * sizeof(T); }

  template <typename Value>
  void fill(Value value_at) const {
    std::vector<T> values(count_);
    for (std::size_t i = 0; i < count_; ++i)
      values[i] = std::bit_cast<std::array<T, 4 / sizeof(T)>>(static_cast<float>(value_at(i))).back();
    home_->copy(data(), values.data(), bytes());
    home_->synchronize();
  }
  void spoil() const { home_->set(data(), 0xff, bytes()); }

  /// Whether each value is within `tolerance` of the expected one, as a share of that.
  template <typename Value>
  [[nodiscard]] bool holds(Value value_at, double tolerance = 0) const {
    std::vector<T> values(count_);
    home_->copy(values.data(), data(), bytes());
    home_->synchronize();
    for (std::size_t i = 0; i < count_; ++i) {
      std::array<T, 4 / sizeof(T)> wide{};
      wide.back() = values[i];
      const auto expected = static_cast<double>(value_at(i));
      if (!(std::abs(std::bit_cast<float>(wide) - expected) <= tolerance * std::abs(expected))) return false;
    }
    return true;
  }

 private:
  const Home* home_;
  std::size_t count_;
  std::shared_ptr<void> data_;
};
using Floats = Array<float>;
using Halves = Array<std::uint16_t>;

[[nodiscard]] inline int input_at(std::size_t i, int rank) { return static_cast<int>(((i * 7) + (i / 13) + rank) % 5); }

[[nodiscard]] inline int sum_at(std::size_t i, const Team& team) {
  int sum = 0;
  for (int rank = 0; rank < team.size(); ++rank) sum += input_at(i, rank);
  return sum;
}

inline void require_launch(const char* fault) {
  if (fault != nullptr) throw Problem{"cannot launch a workload's kernel: {}", fault};
}

}  // namespace tutti::tools
