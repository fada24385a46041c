#pragma once

#include "tests/support/call.hpp"
#include "tests/support/image.hpp"
#include "tests/support/reference.hpp"

namespace tutti::test {

/// The elements that each rank gives to a call, and their reduction. Unless the call is reproducible, floats are such
/// that every partial result is exact, so that any order of folding must give the same bits.
class Inputs {
 public:
  /// Elements before a pattern repeats: a prime, so that no tile or part is a multiple of it by design.
  static constexpr std::size_t kPeriod = 251;

  Inputs(Call call, int ranks) : call_{std::move(call)}, ranks_{ranks} {}

  [[nodiscard]] Pattern of_rank(int rank) const;
  [[nodiscard]] Pattern reduced() const;
  [[nodiscard]] Element factor(int rank) const;

 private:
  [[nodiscard]] Element element(int rank, std::size_t index) const;

  Call call_;
  int ranks_;
};

}  // namespace tutti::test
