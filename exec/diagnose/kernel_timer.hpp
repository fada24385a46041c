#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

#include "base/deadline.hpp"
#include "device/kit/abi/layout.hpp"
#include "exec/diagnose/note_sampler.hpp"

namespace tutti::exec {

/// Times a GPU rank's waits from their notes, and ends those that reach the timeout. A kernel cannot do that by itself:
/// it runs on while the job is stopped, and would take that for a stall. This has its own thread, since the control
/// thread calls the driver, and so may be held up by the very kernel that is stuck.
class KernelTimer {
 public:
  KernelTimer(kit::Status& status, std::uint64_t timeout_nanoseconds, NoteSampler sampler);
  ~KernelTimer();

 private:
  /// What is known of the waits that share one of the status's notes.
  struct Watch {
    std::uint64_t serial = 0;
    Clock::duration excused{};  ///< For which the process was stopped during these waits.
    Clock::time_point reviewed_at;
    Clock::duration longest{};  ///< Of the waits noted since then.
    kit::Note for_data{};       ///< The latest of a lane that waits for data, which tells more than one for room.
    Clock::time_point for_data_at;
  };

  void serve();
  void sample(std::size_t place, const kit::Note& note, Clock::time_point now) noexcept;
  void look(Watch& watch, const kit::Note& note, Clock::time_point now);

  kit::Status& status_;
  std::uint64_t timeout_nanoseconds_;
  NoteSampler sampler_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::exec
