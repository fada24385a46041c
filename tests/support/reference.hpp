#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <vector>

/// The arithmetic of <tutti/tutti.h>, one element at a time. It shares no code with the library.
namespace tutti::test {

inline constexpr int kTypeCount = 14;
inline constexpr int kOpCount = 8;

/// An element, in the low bytes.
using Element = std::uint64_t;

[[nodiscard]] std::size_t bytes_of(tutti_dtype_t dtype);
[[nodiscard]] inline bool is_float(tutti_dtype_t dtype) { return dtype >= TUTTI_F16; }
[[nodiscard]] inline bool makes_sense(tutti_dtype_t dtype, tutti_op_t op) { return op < TUTTI_AND || !is_float(dtype); }
/// Bits in a float's significand, the hidden one included.
[[nodiscard]] int precision_of(tutti_dtype_t dtype);

/// Floats round to nearest even. An integer's `value` must fit 64 signed bits.
[[nodiscard]] Element encode(tutti_dtype_t dtype, double value);
[[nodiscard]] double decode(tutti_dtype_t dtype, Element element);

/// Folds in order, and rounds once.
[[nodiscard]] Element fold(tutti_dtype_t dtype, tutti_op_t op, const std::vector<Element>& elements);

}  // namespace tutti::test
