#include "tests/support/inputs.hpp"

#include <algorithm>
#include <cmath>

#include "tests/support/world.hpp"

namespace tutti::test {
namespace {

template <class ElementAt>
Pattern pattern_of(tutti_dtype_t dtype, const ElementAt& element_at) {
  const std::size_t width = bytes_of(dtype);
  auto bytes = std::make_shared<Bytes>(Inputs::kPeriod * width);
  for (std::size_t i = 0; i < Inputs::kPeriod; ++i) {
    const Element element = element_at(i);
    std::memcpy(bytes->data() + i * width, &element, width);
  }
  return bytes;
}

}  // namespace

Element Inputs::element(int rank, std::size_t index) const {
  Random random{(call_.seed * 64 + rank) * kPeriod + index};
  if (!is_float(call_.dtype) || !folds(call_.collective)) return random.bits();
  const double sign = random.one_in(2) ? -1 : 1;
  if ((call_.flags & TUTTI_REPRODUCIBLE) != 0 || call_.op == TUTTI_MIN || call_.op == TUTTI_MAX) {
    const double fraction = std::ldexp(static_cast<double>(random.bits()), -64);
    return encode(call_.dtype, sign * std::ldexp(1 + fraction, random.below(4) - 2));
  }
  // Where only a few ranks can have a telling value, they take turns.
  const auto turn = static_cast<std::int64_t>((rank + index) % ranks_);
  if (call_.op == TUTTI_PROD) {
    constexpr std::array kFactors{3.0, 2.0, 0.25, 2.0};
    return encode(call_.dtype, sign * (turn < std::ssize(kFactors) ? kFactors.at(turn) : 1));
  }
  const std::int64_t exact_up_to = std::int64_t{1} << precision_of(call_.dtype);
  const std::int64_t share = std::max<std::int64_t>(exact_up_to / ranks_, 1);
  return encode(call_.dtype, turn < exact_up_to ? sign * static_cast<double>(1 + random.below(share)) : 0);
}

Element Inputs::factor(int rank) const {
  if (!is_float(call_.dtype)) return encode(call_.dtype, 3 - 2 * rank);
  if ((call_.flags & TUTTI_REPRODUCIBLE) != 0) return encode(call_.dtype, 0.7 + 0.1 * (rank % 8));
  if (call_.op == TUTTI_PROD) return encode(call_.dtype, rank == 0 ? 2 : -1);
  return encode(call_.dtype, rank % 2 == 0 ? 2 : -2);
}

Pattern Inputs::of_rank(int rank) const {
  return pattern_of(call_.dtype, [&](std::size_t index) { return element(rank, index); });
}

Pattern Inputs::reduced() const {
  std::vector<Element> column(ranks_);
  return pattern_of(call_.dtype, [&](std::size_t index) {
    for (int rank = 0; rank < ranks_; ++rank) {
      column[rank] = element(rank, index);
      if (call_.prescale) column[rank] = fold(call_.dtype, TUTTI_PROD, {column[rank], factor(rank)});
    }
    return fold(call_.dtype, call_.op, column);
  });
}

}  // namespace tutti::test
