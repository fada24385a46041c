#include "bench/pattern.hpp"

#include <doctest/doctest.h>

#include <array>
#include <cstring>

#include "common/api.hpp"

namespace tutti::tools {
namespace {

constexpr std::size_t kStart = 12345;

/// The f32 sum of some ranks' inputs, over more than two periods.
std::vector<float> sum_of(const Pattern& pattern, std::initializer_list<int> ranks) {
  std::vector<float> sum(2 * Pattern::kPeriod + 100);
  for (std::size_t i = 0; i < sum.size(); ++i) {
    for (const int rank : ranks) {
      float value = 0;
      std::memcpy(&value, pattern.input(rank, kStart + i), sizeof value);
      sum[i] += value;
    }
  }
  return sum;
}

auto compare_sum(const Pattern& pattern, const std::vector<float>& sum, std::size_t start = kStart) {
  return pattern.compare(reinterpret_cast<const std::byte*>(sum.data()), sum.size(), Pattern::kFold, start);
}

TEST_CASE("the benchmark's check accepts the sum in any order, and nothing else") {
  const Pattern pattern{TUTTI_F32, TUTTI_SUM, 3, 0};
  std::vector<float> sum = sum_of(pattern, {2, 0, 1});
  CHECK_FALSE(compare_sum(pattern, sum));
  CHECK(compare_sum(pattern, sum_of(pattern, {0, 1})));
  CHECK(compare_sum(pattern, sum_of(pattern, {0, 1, 1})));
  CHECK(compare_sum(pattern, sum, kStart + 65536));
  sum.back() += 1;
  CHECK(compare_sum(pattern, sum).value_or(Pattern::Mismatch{}).element == sum.size() - 1);
}

TEST_CASE("a prescaled sum passes only with each rank's own factor") {
  const Pattern pattern{TUTTI_F32, TUTTI_SUM, 2, 0, true};
  const auto scaled_sum = [&](int first_factor_of, int second_factor_of) {
    std::array<float, 2> factors{};
    std::memcpy(&factors.front(), pattern.factor(first_factor_of), sizeof(float));
    std::memcpy(&factors.back(), pattern.factor(second_factor_of), sizeof(float));
    std::vector<float> sum = sum_of(pattern, {0});
    const std::vector<float> second = sum_of(pattern, {1});
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] = (factors[0] * sum[i]) + (factors[1] * second[i]);
    return sum;
  };
  CHECK_FALSE(compare_sum(pattern, scaled_sum(0, 1)));
  CHECK(compare_sum(pattern, scaled_sum(0, 0)));
  CHECK(compare_sum(pattern, scaled_sum(1, 0)));
  CHECK(compare_sum(pattern, sum_of(pattern, {0, 1})));
}

TEST_CASE("a tolerance admits small errors but not a missing rank") {
  const Pattern pattern{TUTTI_F32, TUTTI_SUM, 3, 0.05};
  std::vector<float> sum = sum_of(pattern, {0, 1, 2});
  for (float& value : sum) value *= 1.01F;
  CHECK_FALSE(compare_sum(pattern, sum));
  CHECK(compare_sum(pattern, sum_of(pattern, {0, 1})));
}

TEST_CASE("an output that was never written, or holds one rank's input, fails for every type and op") {
  constexpr std::size_t count = 1024;
  const std::vector<std::byte> poison(count * 8, std::byte{0xFF});
  for (const tutti_dtype_t dtype : all_dtypes()) {
    for (tutti_op_t op = TUTTI_SUM; op <= (is_float(dtype) ? TUTTI_AVG : TUTTI_XOR); ++op) {
      CAPTURE(dtype);
      CAPTURE(op);
      const Pattern pattern{dtype, op, 4, 0};
      CHECK(pattern.compare(poison.data(), count, Pattern::kFold, 0));
      CHECK(pattern.compare(pattern.input(0, 0), count, Pattern::kFold, 0));
      CHECK(pattern.compare(pattern.input(1, 0), count, 2, 0));
    }
  }
}

}  // namespace
}  // namespace tutti::tools
