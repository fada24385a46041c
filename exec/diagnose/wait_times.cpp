#include "exec/diagnose/wait_times.hpp"

#include <algorithm>
#include <utility>

namespace tutti::exec {
namespace {

Clock::duration time_outside(const EndedWait& wait, const EndedWait& other) {
  const Clock::duration shared = std::min(wait.ended, other.ended) - std::max(wait.began, other.began);
  return wait.ended - wait.began - std::max(shared, Clock::duration{});
}

}  // namespace

WaitTimes::WaitTimes(std::int32_t size) : totals_(static_cast<std::size_t>(size)) {
  open_.reserve(4);
  ring_.reserve(kMostRecent);
}

void WaitTimes::open(const OpenWait& wait) {
  const std::lock_guard lock{mutex_};
  const auto found = std::ranges::find(open_, wait.call, &OpenWait::call);
  (found != open_.end() ? *found : open_.emplace_back()) = wait;
}

void WaitTimes::end(const EndedWait& wait) {
  latest_call_.store(wait.call, std::memory_order_relaxed);
  const std::lock_guard lock{mutex_};
  std::erase_if(open_, [&](const OpenWait& each) { return each.call == wait.call; });
  Total& total = totals_.at(static_cast<std::size_t>(wait.peer));
  ++total.waits;
  total.time += time_outside(wait, std::exchange(total.latest, wait));

  // A group's calls wait side by side, and would crowd all earlier waits out of the ring.
  if (ended_ != 0) {
    EndedWait& before = ring_[(ended_ - 1) % kMostRecent];
    if (8 * time_outside(wait, before) < wait.ended - wait.began) {
      before.began = std::min(before.began, wait.began);
      before.ended = std::max(before.ended, wait.ended);
      return;
    }
  }
  (ring_.size() < kMostRecent ? ring_.emplace_back() : ring_[ended_ % kMostRecent]) = wait;
  ++ended_;
}

std::vector<OpenWait> WaitTimes::open_waits() const {
  const std::lock_guard lock{mutex_};
  return open_;
}

std::vector<EndedWait> WaitTimes::recent() const {
  const std::lock_guard lock{mutex_};
  std::vector<EndedWait> waits;
  waits.reserve(ring_.size());
  for (std::uint64_t i = ended_ - ring_.size(); i < ended_; ++i) waits.push_back(ring_[i % kMostRecent]);
  return waits;
}

std::vector<PeerWaits> WaitTimes::totals() const {
  const std::lock_guard lock{mutex_};
  std::vector<PeerWaits> peers;
  for (std::size_t peer = 0; peer < totals_.size(); ++peer) {
    const Total& total = totals_[peer];
    if (total.waits != 0)
      peers.push_back({static_cast<std::int32_t>(peer), total.waits, static_cast<std::uint64_t>(total.time.count())});
  }
  return peers;
}

}  // namespace tutti::exec
