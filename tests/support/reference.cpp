#include "tests/support/reference.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace tutti::test {
namespace {

struct NarrowFormat {
  int exponent_bits;
  int fraction_bits;
  double largest;
  bool saturates;
  bool has_infinity;

  [[nodiscard]] int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  [[nodiscard]] Element sign() const { return Element{1} << (exponent_bits + fraction_bits); }
  [[nodiscard]] Element infinity() const { return sign() - (Element{1} << fraction_bits); }
};

NarrowFormat format_of(tutti_dtype_t dtype) {
  if (dtype == TUTTI_F16) return {5, 10, 65504, false, true};
  if (dtype == TUTTI_BF16) return {8, 7, 0x1.FEp127, false, true};
  if (dtype == TUTTI_F8E4M3) return {4, 3, 448, true, false};
  return {5, 2, 57344, true, true};
}

Element encode_narrow(const NarrowFormat& format, double value) {
  if (std::isnan(value)) return format.sign() - 1;
  const Element sign = std::signbit(value) ? format.sign() : 0;
  double magnitude = std::abs(value);
  if (std::isinf(value) && format.has_infinity) return sign | format.infinity();
  if (format.saturates) magnitude = std::min(magnitude, format.largest);
  if (magnitude == 0) return sign;
  const int exponent = std::max(std::ilogb(magnitude), format.least_exponent());
  const auto steps = static_cast<Element>(std::nearbyint(std::ldexp(magnitude, format.fraction_bits - exponent)));
  // The hidden bit of `steps` carries into the exponent.
  const Element bits = (static_cast<Element>(exponent - format.least_exponent()) << format.fraction_bits) + steps;
  return sign | (format.has_infinity ? std::min(bits, format.infinity()) : bits);
}

double decode_narrow(const NarrowFormat& format, Element element) {
  const Element bits = element & (format.sign() - 1);
  const double sign = (element & format.sign()) != 0 ? -1 : 1;
  if (format.has_infinity && bits == format.infinity()) return sign * std::numeric_limits<double>::infinity();
  if (format.has_infinity ? bits > format.infinity() : bits == format.sign() - 1) return std::nan("");
  const int above_least = std::max(static_cast<int>(bits >> format.fraction_bits) - 1, 0);
  const Element steps = bits - (static_cast<Element>(above_least) << format.fraction_bits);
  return sign * std::ldexp(static_cast<double>(steps), above_least + format.least_exponent() - format.fraction_bits);
}

bool is_signed(tutti_dtype_t dtype) { return dtype % 2 == 0; }
int spare_bits(tutti_dtype_t dtype) { return 64 - 8 * static_cast<int>(bytes_of(dtype)); }
Element wrapped(tutti_dtype_t dtype, Element bits) { return bits << spare_bits(dtype) >> spare_bits(dtype); }
std::int64_t signed_value(tutti_dtype_t dtype, Element bits) {
  return static_cast<std::int64_t>(bits << spare_bits(dtype)) >> spare_bits(dtype);
}

Element combine_integers(tutti_dtype_t dtype, tutti_op_t op, Element a, Element b) {
  const bool less = is_signed(dtype) ? signed_value(dtype, a) < signed_value(dtype, b) : a < b;
  switch (op) {
    case TUTTI_PROD:
      return wrapped(dtype, a * b);
    case TUTTI_MIN:
      return less ? a : b;
    case TUTTI_MAX:
      return less ? b : a;
    case TUTTI_AND:
      return a & b;
    case TUTTI_OR:
      return a | b;
    case TUTTI_XOR:
      return a ^ b;
    default:
      return wrapped(dtype, a + b);
  }
}

Element fold_integers(tutti_dtype_t dtype, tutti_op_t op, const std::vector<Element>& elements) {
  Element result = wrapped(dtype, elements[0]);
  for (std::size_t i = 1; i < elements.size(); ++i) {
    result = combine_integers(dtype, op, result, wrapped(dtype, elements[i]));
  }
  if (op != TUTTI_AVG) return result;
  if (!is_signed(dtype)) return result / elements.size();
  return wrapped(dtype, static_cast<Element>(signed_value(dtype, result) / std::ssize(elements)));
}

template <class Accumulator>
Element fold_floats(tutti_dtype_t dtype, tutti_op_t op, const std::vector<Element>& elements) {
  auto result = static_cast<Accumulator>(decode(dtype, elements[0]));
  for (std::size_t i = 1; i < elements.size(); ++i) {
    const auto next = static_cast<Accumulator>(decode(dtype, elements[i]));
    if (op == TUTTI_SUM || op == TUTTI_AVG) {
      result += next;
    } else if (op == TUTTI_PROD) {
      result *= next;
    } else if (std::isnan(next) || (op == TUTTI_MIN ? next < result : next > result)) {
      result = next;
    }
  }
  if (op == TUTTI_AVG) result /= static_cast<Accumulator>(elements.size());
  return encode(dtype, result);
}

}  // namespace

std::size_t bytes_of(tutti_dtype_t dtype) {
  constexpr std::array<std::size_t, kTypeCount> kBytes{1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};
  return kBytes.at(dtype);
}

int precision_of(tutti_dtype_t dtype) {
  if (dtype == TUTTI_F32) return 24;
  return dtype == TUTTI_F64 ? 53 : format_of(dtype).fraction_bits + 1;
}

Element encode(tutti_dtype_t dtype, double value) {
  if (!is_float(dtype)) return wrapped(dtype, static_cast<Element>(static_cast<std::int64_t>(value)));
  if (dtype == TUTTI_F32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return dtype == TUTTI_F64 ? std::bit_cast<Element>(value) : encode_narrow(format_of(dtype), value);
}

double decode(tutti_dtype_t dtype, Element element) {
  if (!is_float(dtype)) {
    return is_signed(dtype) ? static_cast<double>(signed_value(dtype, element)) : static_cast<double>(element);
  }
  if (dtype == TUTTI_F32) return std::bit_cast<float>(static_cast<std::uint32_t>(element));
  return dtype == TUTTI_F64 ? std::bit_cast<double>(element) : decode_narrow(format_of(dtype), element);
}

Element fold(tutti_dtype_t dtype, tutti_op_t op, const std::vector<Element>& elements) {
  if (!is_float(dtype)) return fold_integers(dtype, op, elements);
  return dtype == TUTTI_F64 ? fold_floats<double>(dtype, op, elements) : fold_floats<float>(dtype, op, elements);
}

}  // namespace tutti::test
