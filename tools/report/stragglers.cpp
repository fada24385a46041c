// Finds ranks that keep the others waiting again and again, though nothing fails.
#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <vector>

#include "report/statistics.hpp"
#include "report/verdict.hpp"

namespace tutti::tools::report {
namespace {

/// What a straggler must cost: so many delays, so much of the time, and so long in all.
constexpr std::uint64_t kFewestTimes = 5;
constexpr double kLeastShare = 0.1;
constexpr double kLeastDelay = 20 * kMillisecond;

/// How a participant arrived at collectives, against the middle one of their ranks.
struct Lateness {
  std::uint64_t calls = 0;
  std::uint64_t late_calls = 0;
  double total = 0;
  double longest = 0;
  std::int64_t first = 0;  ///< The times between which those calls lie.
  std::int64_t last = 0;

  /// One long pause, such as for a checkpoint, makes no straggler.
  [[nodiscard]] double habitual() const { return total - longest; }
};

/// The lower median.
std::int64_t middle_of(std::span<const Part> parts, std::int64_t (*time_of)(const Call&)) {
  std::vector<std::int64_t> times;
  times.reserve(parts.size());
  for (const Part& part : parts) times.push_back(time_of(*part.call));
  const auto middle = times.begin() + ((std::ssize(times) - 1) / 2);
  std::nth_element(times.begin(), middle, times.end());
  return *middle;
}

std::vector<Lateness> lateness_of(const Job& job) {
  constexpr std::int64_t kNoise = kMillisecond / 10;
  std::vector<Lateness> all(job.participants.size());
  for (const Communicator& communicator : job.communicators) {
    Collectives collectives{communicator};
    for (std::span<const Part> parts; !(parts = collectives.next()).empty();) {
      if (parts.size() < 2 || parts.size() != communicator.ranks.size() || !is_done_alike(parts)) continue;
      const std::int64_t usual_begin = middle_of(parts, [](const Call& call) { return call.begin; });
      const std::int64_t usual_lead = middle_of(parts, [](const Call& call) { return call.begin - call.end; });
      for (const auto& [rank, call] : parts) {
        Lateness& own = all[rank->participant];
        own.first = own.calls++ == 0 ? call->begin : std::min(own.first, call->begin);
        own.last = std::max(own.last, call->end);
        std::int64_t late = call->begin - usual_begin;
        // Clocks may be off, but a rank that is truly late also spends less time in the call.
        if (job.clocks.size() > 1) late = std::min(late, call->begin - call->end - usual_lead);
        if (late <= kNoise) continue;
        ++own.late_calls;
        own.total += static_cast<double>(late);
        own.longest = std::max(own.longest, static_cast<double>(late));
      }
    }
  }
  return all;
}

Finding slow(const Job& job, Participants culprits, std::size_t worst, const std::string& evidence) {
  const std::string headline =
      capitalized(names_of(job, culprits)) + (culprits.size() == 1 ? " was slow" : " were slow");
  return {.severity = Severity::kWarning,
          .headline = headline,
          .detail = fmt::format("{} ({}) {}.", capitalized(names_of(job, {worst})),
                                place_of(job, job.participants[worst]), evidence),
          .culprits = std::move(culprits)};
}

std::optional<Finding> by_arrivals(const Job& job) {
  const std::vector<Lateness> all = lateness_of(job);
  std::vector<double> totals;
  totals.reserve(all.size());
  for (const Lateness& one : all) totals.push_back(one.habitual());
  std::ranges::sort(totals);
  // Somebody is last in every call. A straggler is so far more than the others are.
  const double usual = totals[(totals.size() - 1) / 2];
  const double least = std::max({5 * usual, totals.back() / 3, kLeastDelay});
  Participants culprits;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Lateness& one = all[index];
    if (one.late_calls >= kFewestTimes &&
        one.habitual() >= std::max(least, kLeastShare * static_cast<double>(one.last - one.first)))
      culprits.insert(index);
  }
  if (culprits.empty()) return std::nullopt;
  const std::size_t worst = *std::ranges::max_element(culprits, {}, [&](std::size_t one) { return all[one].total; });
  const Lateness& own = all[worst];
  return slow(job, std::move(culprits), worst,
              fmt::format("came late to {} of its {}, by {} on average. That is {:.0f}% of the time that they span",
                          with_commas(own.late_calls), counted(own.calls, "recorded collective"),
                          sum_text(own.total / static_cast<double>(own.late_calls)),
                          100 * own.total / static_cast<double>(std::max<std::int64_t>(own.last - own.first, 1))));
}

/// For calls on streams, whose begins are unknown. A straggler is the one that is waited for and need not wait itself.
std::optional<Finding> by_waits(const Job& job) {
  struct Sums {
    double waited = 0;
    double awaited = 0;
    std::uint64_t times_awaited = 0;
  };
  std::vector<Sums> all(job.participants.size());
  for (const Communicator& communicator : job.communicators) {
    for (const auto& [number, rank] : communicator.ranks) {
      all[rank->participant].waited += static_cast<double>(rank->waited);
      for (const PeerWait& wait : rank->waits) {
        Sums& sums = all[communicator.participants.at(wait.peer)];
        sums.awaited += static_cast<double>(wait.length);
        sums.times_awaited += wait.times;
      }
    }
  }
  std::vector<Sums> sorted = all;
  std::ranges::sort(sorted, {}, &Sums::waited);
  const double usual = sorted[sorted.size() / 2].waited;
  if (usual < std::max(kLeastDelay, kLeastShare * static_cast<double>(job.length))) return std::nullopt;
  Participants culprits;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Sums& own = all[index];
    if (!job.participants[index].ranks.empty() && own.times_awaited >= kFewestTimes && own.awaited >= usual / 2 &&
        own.waited <= usual / 4)
      culprits.insert(index);
  }
  if (culprits.empty()) return std::nullopt;
  const std::size_t worst = *std::ranges::max_element(culprits, {}, [&](std::size_t one) { return all[one].awaited; });
  return slow(job, std::move(culprits), worst,
              fmt::format("was waited for {}, for {} in all. It waited for {} itself, and a usual rank for {}",
                          counted(all[worst].times_awaited, "time"), sum_text(all[worst].awaited),
                          sum_text(all[worst].waited), sum_text(usual)));
}

}  // namespace

std::optional<Finding> find_stragglers(const Job& job) {
  std::optional<Finding> found = by_arrivals(job);
  const CallCounts calls = count_calls(job);
  return found || calls.enqueued + calls.captured == 0 ? found : by_waits(job);
}

}  // namespace tutti::tools::report
