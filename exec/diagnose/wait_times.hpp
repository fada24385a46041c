#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "base/deadline.hpp"

namespace tutti::exec {

/// A link on which a call cannot get on.
struct Awaited {
  std::int32_t peer = 0;
  bool sends = false;  ///< It waits for room, and not for data.
  std::uint64_t bytes = 0;
};

/// Lanes tell of a wait that goes on once it has lasted this long.
inline constexpr std::chrono::milliseconds kOpenWait{20};

/// A wait that goes on.
struct OpenWait {
  std::uint64_t call = 0;           ///< Its CallRecord::id.
  std::uint64_t lane_sequence = 0;  ///< As counted by the lanes; 0 if unknown.
  Clock::time_point began;
  bool queued = false;  ///< It is in a host rank's progress engine, so the caller need not be waiting.
  std::uint32_t link_count = 0;
  std::array<Awaited, 32> links{};  ///< Some of them, if there are more. Waiting must not allocate.

  [[nodiscard]] std::span<const Awaited> awaited() const { return std::span{links}.first(link_count); }
};

/// A time in which a call made no progress.
struct EndedWait {
  std::uint64_t call = 0;  ///< Its CallRecord::id.
  std::int32_t peer = 0;   ///< One of those that it waited for at its end.
  Clock::time_point began;
  Clock::time_point ended;
};

/// All of a rank's waits for one peer. Time in which several calls waited for it counts once.
struct PeerWaits {
  std::int32_t peer = 0;
  std::uint64_t waits = 0;
  std::uint64_t nanoseconds = 0;
};

/// How long one rank of a communicator has waited, and for whom. Only waits of kit::kNoteNanoseconds or more come here,
/// so a short call pays nothing for it. A host rank's lanes time their own waits. A GPU rank's are sampled from its
/// lanes' notes, and arrive up to 200 ms after they have ended. Thread-safe.
class WaitTimes {
 public:
  explicit WaitTimes(std::int32_t size);

  /// Adds or replaces the open wait of `wait.call`.
  void open(const OpenWait& wait);
  /// Counts a wait, and closes its call's open one, if any.
  void end(const EndedWait& wait);

  /// Those that a failure has cut short stay open.
  [[nodiscard]] std::vector<OpenWait> open_waits() const;
  /// The latest that have ended, oldest first.
  [[nodiscard]] std::vector<EndedWait> recent() const;
  /// Of the peers that were waited for, in rank order. Open waits are not in it.
  [[nodiscard]] std::vector<PeerWaits> totals() const;

  /// Whether a host rank should time this call's waits from their first poll. Usually it lets a number of polls pass
  /// before it reads the clock. But on a busy machine each poll may give the core away for milliseconds.
  [[nodiscard]] bool times_from_start(std::uint64_t call) const {
    constexpr std::uint64_t kCalls = 32;
    return call <= latest_call_.load(std::memory_order_relaxed) + kCalls || call % (2 * kCalls) == 0;
  }

  static constexpr std::size_t kMostRecent = 1024;

 private:
  struct Total {
    std::uint64_t waits = 0;
    Clock::duration time{};
    EndedWait latest;
  };

  mutable std::mutex mutex_;
  std::vector<OpenWait> open_;
  std::vector<EndedWait> ring_;
  std::uint64_t ended_ = 0;
  std::vector<Total> totals_;
  std::atomic<std::uint64_t> latest_call_ = 0;  ///< That has had a wait.
};

}  // namespace tutti::exec
