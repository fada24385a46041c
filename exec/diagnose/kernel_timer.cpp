#include "exec/diagnose/kernel_timer.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "base/thread.hpp"
#include "device/kit/detail/notes.hpp"
#include "exec/diagnose/watchdog.hpp"

namespace tutti::exec {
namespace {

/// A wait that has left no note for this long is over.
constexpr std::chrono::seconds kNoteLasts{1};

}  // namespace

KernelTimer::KernelTimer(kit::Status& status, std::uint64_t timeout_nanoseconds, NoteSampler sampler)
    : status_{status},
      timeout_nanoseconds_{timeout_nanoseconds},
      sampler_{std::move(sampler)},
      thread_{start_thread("tutti-timer", [this] { serve(); })} {}

KernelTimer::~KernelTimer() {
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void KernelTimer::serve() {
  std::array<Watch, std::extent_v<decltype(kit::Status::waits)>> watches;
  Clock::duration skipped = Clock::skipped();
  for (std::unique_lock lock{mutex_};
       !wake_.wait_for(lock, sampler_.period(Clock::now()), [this] { return stopping_; });) {
    for (std::size_t i = 0; i < watches.size(); ++i) {
      // The note first: if it tells of time for which the process was stopped, so does the clock.
      const kit::Note note = read_note(status_.waits[i]);
      const Clock::time_point now = Clock::now();
      const Clock::duration before = std::exchange(skipped, Clock::skipped());
      if (skipped != before) {
        for (Watch& watch : watches) watch.excused += skipped - before, watch.reviewed_at = now;
      }
      sample(i, note, now);
      if (timeout_nanoseconds_ != kit::kNoTimeout) look(watches[i], note, now);
    }
  }
}

void KernelTimer::sample(std::size_t place, const kit::Note& note, Clock::time_point now) noexcept try {
  sampler_.look(place, note, now);
  // The waits that a fault has cut short are what explains it.
  if (kit::load_acquire(device::address_of(&status_.abort)) == 0) sampler_.expire(now);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a sample is lost, and timeouts still work.
}

void KernelTimer::look(Watch& watch, const kit::Note& note, Clock::time_point now) {
  if (now - watch.reviewed_at > kNoteLasts) {
    // A stop excuses only the waits that it fell into.
    watch.excused = std::min(watch.excused, std::exchange(watch.longest, {}));
    watch.reviewed_at = now;
  }
  if (std::exchange(watch.serial, note.serial) == note.serial) return;
  watch.longest = std::max<Clock::duration>(watch.longest, std::chrono::nanoseconds{note.idle_nanoseconds});
  if (note.sends == 0) watch.for_data = note, watch.for_data_at = now;
  if (note.idle_nanoseconds < timeout_nanoseconds_ + static_cast<std::uint64_t>(watch.excused.count())) return;
  const kit::Note& told =
      watch.for_data.call == note.call && now - watch.for_data_at < kNoteLasts ? watch.for_data : note;
  kit::report_fault(device::address_of(&status_), told.call, kit::kTimeoutNote, told.sequence, told.peer, told.sends,
                    told.own_bytes, 0, 0);
}

}  // namespace tutti::exec
