/// @file
/// The kernels that surround a collective in a transformer layer. All values are bf16. Each function returns null, or
/// why its launch failed.
#pragma once

#include <cstdint>

namespace tutti::tools {

inline constexpr std::uint32_t kHidden = 4096;

struct Product {
  const void* matrix;  ///< kHidden rows of `columns`, which is a multiple of 8.
  const void* vector;
  void* result;
  std::uint32_t columns;
};
[[nodiscard]] const char* launch_product(const Product& product, void* stream);

/// Adds `values` to the residual, and writes its RMS norm.
struct Norm {
  const void* values;
  void* residual;
  const void* weight;
  void* result;
  std::uint32_t rows;
};
/// With `early`, as a programmatic dependent launch.
[[nodiscard]] const char* launch_norm(const Norm& norm, void* stream, bool early);

}  // namespace tutti::tools
