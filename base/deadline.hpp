#pragma once

#include <chrono>
#include <cstdint>

namespace tutti {

using Clock = std::chrono::steady_clock;

class Deadline {
 public:
  /// A negative time means never.
  explicit Deadline(std::int64_t milliseconds)
      : end_{milliseconds < 0 ? Clock::time_point::max() : Clock::now() + std::chrono::milliseconds{milliseconds}} {}

  [[nodiscard]] bool passed() const { return Clock::now() >= end_; }
  [[nodiscard]] Clock::time_point end() const { return end_; }

 private:
  Clock::time_point end_;
};

}  // namespace tutti
