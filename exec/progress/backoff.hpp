#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>

#include "base/deadline.hpp"

namespace tutti::exec {

/// Measures a wait, reading the clock only once the wait is no longer short.
class IdleTimer {
 public:
  void reset() { ticks_ = 0; }
  [[nodiscard]] bool has_ticked() const { return ticks_ != 0; }
  /// Takes a wait that has not ticked for long from its first tick on.
  void skip_short() { ticks_ = kShort - 1; }
  [[nodiscard]] bool is_long() const { return ticks_ >= kShort; }
  /// When it became long.
  [[nodiscard]] Clock::time_point since() const { return since_; }
  /// Nanoseconds since the wait became long; 0 while it is short.
  [[nodiscard]] std::uint64_t tick() {
    if (++ticks_ < kShort) return 0;
    if (ticks_ == kShort) since_ = Clock::now();
    return static_cast<std::uint64_t>(std::chrono::nanoseconds{Clock::now() - since_}.count()) + 1;
  }

 private:
  static constexpr std::uint64_t kShort = 128;
  std::uint64_t ticks_ = 0;
  Clock::time_point since_;
};

/// Spins while a peer is likely to answer soon, then lets others run, and at last sleeps.
class Backoff {
 public:
  /// With more ranks than cores, spinning only keeps the peer from running.
  explicit Backoff(bool crowded) : crowded_{crowded} {}

  /// Follows a poll: it pauses unless that got on.
  void after(bool progressed) { progressed ? timer_.reset() : pause(); }
  void pause() {
    const std::uint64_t idle = timer_.tick();
    if (idle > 5'000'000) {
      std::this_thread::sleep_for(std::chrono::nanoseconds{std::min<std::uint64_t>(idle / 100, 1'000'000)});
    } else if (crowded_ || idle != 0) {
      sched_yield();
    }
  }

 private:
  bool crowded_;
  IdleTimer timer_;
};

}  // namespace tutti::exec
