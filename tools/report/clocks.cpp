// Machines' clocks differ, by more than a call takes. But where no rank can end before all have begun, as in creation
// or an all-reduce, the times of each such event bound the difference from both sides.
#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <string_view>
#include <vector>

#include "report/job.hpp"

namespace tutti::tools::report {
namespace {

/// No sum of a few recorded times comes near it.
constexpr std::int64_t kFarOff = std::int64_t{1} << 61U;

/// What the ranks with one clock saw of an event: it lies between their last begin and their first end.
struct Bounds {
  std::int64_t low = -kFarOff;
  std::int64_t high = kFarOff;

  void narrow(std::int64_t begin, std::int64_t end) { low = std::max(low, begin), high = std::min(high, end); }
};
using Event = std::map<std::size_t, Bounds>;

bool needs_every_rank(const Part& part) {
  constexpr std::array<std::string_view, 4> kNames{"all_reduce", "all_gather", "reduce_scatter", "all_to_all"};
  const std::string& name = part.name().call;
  return name == "barrier" || (part.call->bytes != 0 && std::ranges::find(kNames, name) != kNames.end());
}

/// Each communicator's come latest first, since clocks drift and the end of a job matters most.
std::vector<Event> shared_events(const Job& job, const std::vector<std::size_t>& clock_of) {
  constexpr std::uint64_t kMostCollectives = 500;
  std::vector<Event> events;
  for (const Communicator& communicator : job.communicators) {
    const std::size_t first = events.size();
    std::uint64_t latest = 0;
    Event creation;
    for (const auto& [number, rank] : communicator.ranks) {
      if (const auto& joined = rank->joined) creation[clock_of[rank->process]].narrow(rank->born, *joined);
      latest = std::max(latest, rank->collectives_begun);
    }
    if (creation.size() < 2) continue;
    events.push_back(std::move(creation));
    Collectives collectives{communicator};
    for (std::span<const Part> parts; !(parts = collectives.next()).empty();) {
      if (latest - parts[0].call->sequence > kMostCollectives || !is_done_alike(parts) || !needs_every_rank(parts[0]))
        continue;
      Event& event = events.emplace_back();
      for (const Part& part : parts) event[clock_of[part.rank->process]].narrow(part.call->begin, part.call->end);
    }
    std::reverse(events.begin() + static_cast<std::ptrdiff_t>(first), events.end());
  }
  return events;
}

using Offsets = std::vector<std::optional<std::int64_t>>;

/// What the events say of a clock's offset.
struct Evidence {
  Bounds bounds;
  std::vector<std::int64_t> by_ends;  ///< The offsets at which the ranks would have ended each event together.

  /// Where ranks wait long, the bounds are wide. But ranks end a collective at about the same time, whenever they
  /// began.
  [[nodiscard]] std::int64_t likeliest() {
    const auto middle = by_ends.begin() + (std::ssize(by_ends) / 2);
    std::nth_element(by_ends.begin(), middle, by_ends.end());
    return std::clamp(std::clamp(*middle, bounds.low, bounds.high), -kFarOff / 4, kFarOff / 4);
  }
};

/// For the clocks that are not set yet, going by those that are.
std::map<std::size_t, Evidence> find_evidence(const std::vector<Event>& events, const Offsets& offsets) {
  std::map<std::size_t, Evidence> found;
  for (const Event& event : events) {
    Bounds known;
    for (const auto& [clock, seen] : event) {
      if (const auto& offset = offsets[clock]) known.narrow(seen.low + *offset, seen.high + *offset);
    }
    for (const auto& [clock, seen] : event) {
      if (offsets[clock] || known.high == kFarOff) continue;
      Bounds narrowed = found.contains(clock) ? found[clock].bounds : Bounds{};
      narrowed.narrow(known.low - seen.high, known.high - seen.low);
      if (narrowed.low > narrowed.high) continue;
      found[clock].bounds = narrowed;
      found[clock].by_ends.push_back(known.high - seen.high);
    }
  }
  return found;
}

}  // namespace

void align_clocks(Job& job) {
  // The clock of the largest communicator's lowest rank is the one that the others are set against.
  const Communicator& largest = *std::ranges::max_element(job.communicators, {}, &Communicator::size);
  const Process& reference = job.process_of(*largest.ranks.begin()->second);
  std::vector<const Process*> owners{&reference};
  std::map<std::uint64_t, std::size_t> numbers;
  if (reference.wall_offset) numbers[reference.clock] = 0;
  std::vector<std::size_t> clock_of;
  for (const Process& process : job.processes) {
    std::size_t clock = &process == &reference ? 0 : owners.size();
    if (process.wall_offset) clock = numbers.try_emplace(process.clock, clock).first->second;
    if (clock == owners.size()) owners.push_back(&process);
    clock_of.push_back(clock);
  }
  const auto by_time_of_day = [&](std::size_t clock) {
    const std::optional<std::int64_t>& own = owners[clock]->wall_offset;
    return own && reference.wall_offset ? std::clamp(*own - *reference.wall_offset, -kFarOff / 4, kFarOff / 4) : 0;
  };

  for (const Process* owner : owners) job.clocks.push_back({owner->host});
  job.clocks[0].uncertainty = 0;
  Offsets offsets(owners.size());
  offsets[0] = 0;
  const std::vector<Event> events = owners.size() > 1 ? shared_events(job, clock_of) : std::vector<Event>{};
  for (std::map<std::size_t, Evidence> found; !(found = find_evidence(events, offsets)).empty();) {
    for (auto& [clock, evidence] : found) {
      constexpr std::size_t kFewEvents = 5;
      const Bounds& bounds = evidence.bounds;
      const std::int64_t assumed = by_time_of_day(clock);
      const bool is_possible = assumed >= bounds.low && assumed <= bounds.high;
      const std::int64_t offset = is_possible && evidence.by_ends.size() < kFewEvents ? assumed : evidence.likeliest();
      offsets[clock] = offset;
      if (!is_possible && owners[clock]->wall_offset && reference.wall_offset)
        job.clocks[clock].error = assumed - offset;
      job.clocks[clock].uncertainty = std::max(offset - bounds.low, bounds.high - offset);
    }
  }

  const auto offset_of = [&](std::size_t process) {
    return offsets[clock_of[process]].value_or(by_time_of_day(clock_of[process]));
  };
  std::int64_t first = std::numeric_limits<std::int64_t>::max();
  for (std::size_t index = 0; index < job.processes.size(); ++index) {
    for (const Rank& rank : job.processes[index].ranks) first = std::min(first, rank.born + offset_of(index));
  }
  job.start = first + reference.wall_offset.value_or(0);
  for (std::size_t index = 0; index < job.processes.size(); ++index) {
    Process& process = job.processes[index];
    const std::int64_t shift = offset_of(index) - first;
    for (Rank& rank : process.ranks) rank.shift(shift);
    process.last_sign += shift;
    job.length = std::max(job.length, process.last_sign);
  }
}

}  // namespace tutti::tools::report
