#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/deadline.hpp"
#include "device/kit/abi/layout.hpp"
#include "exec/diagnose/wait_times.hpp"

namespace tutti::exec {

/// Makes a GPU rank's waits out of its lanes' notes. A note says that a wait goes on, and for how long it has; nothing
/// says that one has ended. All lanes write to the same place, so this sees only some of their notes.
class NoteSampler {
 public:
  NoteSampler(WaitTimes& times, std::int32_t size) : times_{times}, size_{size} {}

  /// Takes what stands in Status::waits[`place`] now.
  void look(std::size_t place, const kit::Note& note, Clock::time_point now);
  /// Ends the waits whose notes have stopped.
  void expire(Clock::time_point now);
  /// When to look again: soon while there are waits, so that few are overwritten unseen, and seldom otherwise.
  [[nodiscard]] Clock::duration period(Clock::time_point now) const;

 private:
  struct Seen {
    std::size_t place = 0;
    OpenWait wait;
    std::array<Clock::time_point, std::tuple_size_v<decltype(OpenWait::links)>> link_seen_at{};
    Clock::duration idle{};
    Clock::time_point seen_at;
    std::int32_t peer = 0;
  };

  template <typename HasEnded>
  void end_if(HasEnded has_ended);
  static void add_link(Seen& seen, const Awaited& link, Clock::time_point now);

  WaitTimes& times_;
  std::int32_t size_;
  std::array<std::uint64_t, 2> serials_{};
  Clock::time_point noted_at_ = Clock::now();
  std::vector<Seen> seen_;
};

}  // namespace tutti::exec
