/// @file
/// Finds the ranks that are always late. Time that a rank loses by waiting is lost again by those that wait for it, so
/// all ranks behind a straggler wait about equally long. The straggler is the one that is waited for, and does not.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/deadline.hpp"

namespace tutti::exec {

/// A job rank's latest waits on all its communicators, in few bytes: the older they are, the more share an entry.
struct WaitHistory {
  struct Wait {
    std::uint64_t peer = 0;  ///< A RankName::key; 0 for a wait that accuses nobody.
    Clock::time_point began;
    Clock::time_point ended;
  };
  /// Waits in a row. Times are nanoseconds, and moments count from the epoch.
  struct Entry {
    std::uint64_t peer = 0;  ///< Of the longest.
    std::int64_t began = 0;
    std::int64_t ended = 0;
    std::int64_t waited = 0;
    std::int64_t longest = 0;
    std::int64_t count = 0;
  };

  std::uint64_t key = 0;  ///< Whose it is.
  std::int64_t taken_at = 0;
  bool is_whole = true;        ///< Otherwise some of its waits go uncounted, and it may seem late when it is not.
  std::vector<Entry> entries;  ///< Newest first.

  [[nodiscard]] static WaitHistory of(std::uint64_t key, std::vector<Wait> waits, Clock::time_point now);
  [[nodiscard]] static std::int64_t time_of_day();
  /// Corrects for a machine whose clock is off, by what is certain: it was taken between question and answer.
  void align(std::int64_t asked_at, std::int64_t answered_at);
  void write(Writer& writer) const;
  [[nodiscard]] static WaitHistory read(Reader& reader);
};

struct Straggler {
  std::size_t index = 0;  ///< Among the histories.
  double late_milliseconds = 0;
  double lost_share = 0;
};

/// The worst first. Only ranks that have a history here are named.
[[nodiscard]] std::vector<Straggler> find_stragglers(std::span<const WaitHistory> histories);

}  // namespace tutti::exec
