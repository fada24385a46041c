#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "device/gpu.hpp"

namespace tutti::exec {

/// Zeroed memory in a rank's home that only this rank uses. Nothing is freed before the whole.
class HomeMemory {
 public:
  /// `gpu` is null for a host rank.
  explicit HomeMemory(std::shared_ptr<device::Gpu> gpu) : gpu_{std::move(gpu)} {}

  [[nodiscard]] std::uint64_t allocate(std::size_t bytes);
  [[nodiscard]] std::uint64_t store(std::span<const std::uint64_t> words);
  [[nodiscard]] std::uint64_t total_bytes() const { return total_bytes_.load(std::memory_order_relaxed); }

 private:
  std::shared_ptr<device::Gpu> gpu_;
  std::vector<std::shared_ptr<void>> chunks_;
  std::uint64_t next_ = 0;
  std::uint64_t end_ = 0;
  std::atomic<std::uint64_t> total_bytes_ = 0;
};

/// Memory that a rank's collectives share, since they run one at a time.
class SharedArea {
 public:
  /// An outgrown area stays, for the tasks that name it.
  [[nodiscard]] std::uint64_t at_least(HomeMemory& memory, std::size_t bytes) {
    if (bytes > bytes_) address_ = memory.allocate(std::bit_ceil(bytes)), bytes_ = std::bit_ceil(bytes);
    return address_;
  }

 private:
  std::uint64_t address_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace tutti::exec
