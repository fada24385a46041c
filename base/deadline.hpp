#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

namespace tutti {

/// The time for which the process has run. A cluster may suspend a whole job for longer than any timeout, and that
/// must not count as a hang.
///
/// Nothing tells a process that it was stopped. But every wait reads this clock several times a second, so a long gap
/// between two readings, on any threads, is time in which nothing ran or nothing waited. The clock skips it.
class Clock {
 public:
  using duration = std::chrono::nanoseconds;
  using rep = duration::rep;
  using period = duration::period;
  using time_point = std::chrono::time_point<Clock>;
  static constexpr bool is_steady = false;

  /// A wait must not sleep for longer than this between readings.
  static constexpr std::chrono::milliseconds kLongestNap{200};

  [[nodiscard]] static time_point now() noexcept {
    std::uint64_t seen = state_.load(std::memory_order_acquire);
    while (true) {
      const duration steady = std::chrono::steady_clock::now().time_since_epoch();
      const auto tick = static_cast<std::uint32_t>(steady / kTick);
      const std::uint32_t gap = tick - static_cast<std::uint32_t>(seen >> 32U);
      const std::uint32_t skipped = static_cast<std::uint32_t>(seen) + (gap > kLongestGap ? gap - 1 : 0);
      if (gap == 0 || state_.compare_exchange_weak(seen, std::uint64_t{tick} << 32U | skipped))
        return time_point{steady - (skipped * kTick)};
    }
  }

  /// All the time that it has left out, up to its last reading.
  [[nodiscard]] static duration skipped() noexcept { return static_cast<std::uint32_t>(state_.load()) * kTick; }

 private:
  static constexpr duration kTick{1 << 26};        // 67 ms.
  static constexpr std::uint32_t kLongestGap = 6;  // In ticks: twice the longest nap.
  /// The tick of the last reading, and the ticks skipped. One word, so that no thread sees half of a skip.
  static inline std::atomic<std::uint64_t> state_ = 0;
};

class Deadline {
 public:
  /// A negative time means never.
  explicit Deadline(std::int64_t milliseconds)
      : end_{milliseconds < 0 ? Clock::time_point::max() : Clock::now() + std::chrono::milliseconds{milliseconds}} {}

  [[nodiscard]] bool passed() const { return Clock::now() >= end_; }
  [[nodiscard]] Clock::time_point end() const { return end_; }
  /// How long a wait for this may sleep before it asks again.
  [[nodiscard]] Clock::duration nap() const {
    return std::clamp<Clock::duration>(end_ - Clock::now(), {}, Clock::kLongestNap);
  }

 private:
  Clock::time_point end_;
};

}  // namespace tutti
