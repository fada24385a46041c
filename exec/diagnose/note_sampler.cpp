#include "exec/diagnose/note_sampler.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

namespace tutti::exec {
namespace {

constexpr std::chrono::milliseconds kShortestPeriod{1};
constexpr std::chrono::milliseconds kLongestPeriod{50};
/// A lane that waits leaves a note at least every 20 ms.
constexpr std::chrono::milliseconds kWaitExpires{200};
/// Each of its notes names another link, so one link's turn may be long in coming.
constexpr std::chrono::seconds kLinkExpires{1};

}  // namespace

template <typename HasEnded>
void NoteSampler::end_if(HasEnded has_ended) {
  for (const Seen& seen : seen_) {
    if (has_ended(seen)) times_.end({seen.wait.call, seen.peer, seen.seen_at - seen.idle, seen.seen_at});
  }
  std::erase_if(seen_, has_ended);
}

void NoteSampler::look(std::size_t place, const kit::Note& note, Clock::time_point now) {
  if (std::exchange(serials_.at(place), note.serial) == note.serial || std::cmp_greater_equal(note.peer, size_)) return;
  noted_at_ = now;
  const Clock::duration idle{note.idle_nanoseconds};
  end_if([&](const Seen& seen) {
    // Collectives run one after another, whereas transfers wait side by side. A graph's replays share their ids.
    if (seen.wait.call != note.call) return place == 0 && seen.place == 0;
    return 4 * idle < 3 * seen.idle || now - idle > seen.seen_at;
  });
  auto seen = std::ranges::find(seen_, note.call, [](const Seen& each) { return each.wait.call; });
  if (seen == seen_.end()) seen = seen_.insert(seen_.end(), {place, {.call = note.call, .began = now - idle}});
  seen->idle = std::max(seen->idle, idle);
  seen->seen_at = now;
  seen->peer = static_cast<std::int32_t>(note.peer);
  if (note.sequence != 0) seen->wait.lane_sequence = note.sequence;
  add_link(*seen, {seen->peer, note.sends != 0, note.own_bytes}, now);
  // A short wait has probably ended by now, and would show as open until it expires.
  if (idle >= kOpenWait) times_.open(seen->wait);
}

void NoteSampler::add_link(Seen& seen, const Awaited& link, Clock::time_point now) {
  OpenWait& wait = seen.wait;
  std::uint32_t kept = 0;
  for (std::uint32_t i = 0; i < wait.link_count; ++i) {
    const bool replaced = wait.links[i].peer == link.peer && wait.links[i].sends == link.sends;
    const bool makes_room = i == 0 && wait.link_count == wait.links.size();
    if (replaced || makes_room || now - seen.link_seen_at[i] > kLinkExpires) continue;
    wait.links[kept] = wait.links[i];
    seen.link_seen_at[kept++] = seen.link_seen_at[i];
  }
  wait.links[kept] = link;
  seen.link_seen_at[kept] = now;
  wait.link_count = kept + 1;
}

void NoteSampler::expire(Clock::time_point now) {
  end_if([&](const Seen& seen) { return now - seen.seen_at > kWaitExpires; });
}

Clock::duration NoteSampler::period(Clock::time_point now) const {
  return std::clamp<Clock::duration>((now - noted_at_) / 8, kShortestPeriod, kLongestPeriod);
}

}  // namespace tutti::exec
