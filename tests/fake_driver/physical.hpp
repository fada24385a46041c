#pragma once

#include <cstddef>

#include "tests/fake_driver/fake.hpp"

namespace tutti::fake {

inline constexpr std::size_t kGranularity = std::size_t{2} << 20U;
/// In place of a GPU's number.
inline constexpr int kMulticastObject = -2;

/// What an allocation's handle points to: a file that holds the memory and then the number of its GPU.
struct Physical {
  int file;
  std::size_t bytes;
  int gpu;
  bool exports = false;
};

inline Physical& physical(Allocation allocation) {
  return *reinterpret_cast<Physical*>(device::pointer_to(allocation));
}

}  // namespace tutti::fake
