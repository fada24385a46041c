#include "exec/diagnose/stragglers.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <unordered_map>

namespace tutti::exec {
namespace {

using HistoryEntry = WaitHistory::Entry;

/// A rank's latest waits are cut into this many stretches. To be always late is to be late in each of them.
constexpr std::size_t kStretches = 4;
/// The waits in a stretch, and how many times as long as the straggler a waiter must have waited in it.
struct Scale {
  std::int64_t waits;
  double ratio;
};
/// Few waits must be clearer, or chance would pass. Many find a rank that is late once a step, among short waits that
/// are nobody's fault.
constexpr std::array<Scale, 4> kScales{{{6, 6}, {24, 3}, {96, 3}, {224, 3}}};
constexpr std::int64_t kShortestStretch = 25'000'000;
/// In a stretch, a waiter must lose at least this much more than the straggler.
constexpr std::int64_t kLeastLoss = 2'000'000;
/// Waits that are older than this, and than their own span, say nothing of the present.
constexpr std::int64_t kOutdated = 30'000'000'000;

/// Some of one rank's waits in a row.
struct Stretch {
  std::span<const HistoryEntry> entries;
  std::int64_t began = 0;
  std::int64_t ended = 0;
  double waited = 0;

  /// The part of it that was spent on this peer.
  [[nodiscard]] double share_of(std::uint64_t peer) const {
    double sum = 0;
    for (const HistoryEntry& entry : entries) sum += entry.peer == peer ? static_cast<double>(entry.waited) : 0;
    return sum / waited;
  }
  /// The length of the wait that a random moment of its waiting falls into, on average.
  [[nodiscard]] double typical_wait() const {
    double sum = 0;
    for (const HistoryEntry& entry : entries)
      sum += static_cast<double>(entry.longest) * static_cast<double>(entry.waited);
    return sum / waited;
  }
};
using Stretches = std::array<Stretch, kStretches>;

std::optional<Stretches> cut_stretches(const WaitHistory& history, std::int64_t waits) {
  Stretches stretches;
  std::span rest{history.entries};
  for (Stretch& stretch : stretches) {
    std::size_t length = 0;
    for (std::int64_t count = 0; count < waits || stretch.ended - stretch.began < kShortestStretch; ++length) {
      if (length == rest.size()) return std::nullopt;
      count += rest[length].count;
      stretch.waited += static_cast<double>(rest[length].waited);
      stretch.ended = rest.front().ended;
      stretch.began = length + 1 < rest.size() ? rest[length + 1].ended : rest[length].began;
    }
    stretch.entries = rest.first(length);
    rest = rest.subspan(length);
  }
  const std::int64_t span = stretches.front().ended - stretches.back().began;
  if (history.taken_at - stretches.front().ended > std::max(kOutdated, span)) return std::nullopt;
  return stretches;
}

/// How long the rank itself waited meanwhile.
double waited_during(const WaitHistory& history, const Stretch& stretch) {
  double sum = 0;
  for (const HistoryEntry& entry : history.entries) {
    const std::int64_t shared = std::min(entry.ended, stretch.ended) - std::max(entry.began, stretch.began);
    if (shared > 0)
      sum += static_cast<double>(entry.waited) * static_cast<double>(shared) /
             static_cast<double>(entry.ended - entry.began);
  }
  return sum;
}

constexpr std::int64_t kMostInHistory = 1024;

bool reaches_back_to(const WaitHistory& history, std::int64_t moment) {
  std::int64_t count = 0;
  for (const HistoryEntry& entry : history.entries) count += entry.count;
  return count < kMostInHistory / 2 || history.entries.back().began <= moment;
}

/// What its waiters hold against one rank. Each weighs as much as the part of its waits that it spent on that rank.
/// Where all ranks wait for all, that part is small, but the waiters are many.
struct Evidence {
  std::array<double, kStretches> weights{};
  double late = 0;
  double lost = 0;

  void add(const Stretches& stretches, const WaitHistory& accused, double ratio) {
    if (!accused.is_whole || !reaches_back_to(accused, stretches.back().began)) return;
    double loss = 0;
    std::array<double, kStretches> typical{};
    for (std::size_t i = 0; i < kStretches; ++i) {
      const double own = waited_during(accused, stretches[i]);
      if (stretches[i].waited < std::max(ratio * own, own + kLeastLoss)) return;
      loss += stretches[i].waited - own;
      typical[i] = stretches[i].typical_wait();
    }
    std::ranges::sort(typical);
    for (std::size_t i = 0; i < kStretches; ++i) {
      const double share = stretches[i].share_of(accused.key);
      weights[i] += share;
      late += share * typical[kStretches / 2];
      lost += share * loss / static_cast<double>(stretches.front().ended - stretches.back().began);
    }
  }
  [[nodiscard]] double weight() const { return std::accumulate(weights.begin(), weights.end(), 0.0); }
  /// One long wait is not enough, and neither is a trickle.
  [[nodiscard]] bool convicts() const {
    return weight() >= kStretches / 4.0 && std::ranges::count_if(weights, [](double each) { return each < 0.1; }) <= 1;
  }
};

}  // namespace

std::int64_t WaitHistory::time_of_day() {
  return std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
}

WaitHistory WaitHistory::of(std::uint64_t key, std::vector<Wait> waits, Clock::time_point now) {
  // Time in which several calls waited counts once.
  std::ranges::sort(waits, {}, &Wait::began);
  Clock::time_point counted = Clock::time_point::min();
  for (Wait& wait : waits) {
    wait.began = std::max(wait.began, counted);
    counted = std::max(wait.ended, counted);
  }
  std::erase_if(waits, [](const Wait& wait) { return wait.ended <= wait.began; });

  WaitHistory history{key, time_of_day()};
  for (std::int64_t age = 0; age < std::min<std::int64_t>(std::ssize(waits), kMostInHistory); ++age) {
    const Wait& wait = waits[waits.size() - 1 - age];
    const std::int64_t length = (wait.ended - wait.began).count();
    const std::int64_t ended = history.taken_at - (now - wait.ended).count();
    if (age == 0 || history.entries.back().count > age / 16) history.entries.push_back({.ended = ended});
    Entry& entry = history.entries.back();
    if (length > entry.longest) entry.longest = length, entry.peer = wait.peer;
    entry.began = ended - length;
    entry.waited += length;
    ++entry.count;
  }
  return history;
}

void WaitHistory::align(std::int64_t asked_at, std::int64_t answered_at) {
  const std::int64_t shift = std::min(std::max(taken_at, asked_at), answered_at) - taken_at;
  taken_at += shift;
  for (Entry& entry : entries) entry.began += shift, entry.ended += shift;
}

void WaitHistory::write(Writer& writer) const {
  writer.put(key).put(taken_at).put<std::uint8_t>(is_whole ? 1 : 0).put(static_cast<std::uint32_t>(entries.size()));
  for (const Entry& entry : entries) writer.put(entry);
}

WaitHistory WaitHistory::read(Reader& reader) {
  WaitHistory history{reader.get<std::uint64_t>(), reader.get<std::int64_t>(), reader.get<std::uint8_t>() != 0};
  for (auto left = reader.get<std::uint32_t>(); left != 0; --left) history.entries.push_back(reader.get<Entry>());
  return history;
}

std::vector<Straggler> find_stragglers(std::span<const WaitHistory> histories) {
  std::unordered_map<std::uint64_t, std::size_t> index_of;
  for (std::size_t index = 0; index < histories.size(); ++index) index_of.emplace(histories[index].key, index);

  std::vector<Straggler> found;
  for (const auto [waits, ratio] : kScales) {
    std::map<std::size_t, Evidence> against;
    for (const WaitHistory& waiter : histories) {
      const std::optional<Stretches> stretches = cut_stretches(waiter, waits);
      if (!stretches) continue;
      std::vector<std::uint64_t> peers;
      for (const Stretch& stretch : *stretches) {
        for (const HistoryEntry& entry : stretch.entries) {
          const auto accused = index_of.find(entry.peer);
          if (accused == index_of.end() || std::ranges::count(peers, entry.peer) != 0) continue;
          peers.push_back(entry.peer);
          against[accused->second].add(*stretches, histories[accused->second], ratio);
        }
      }
    }
    for (const auto& [index, evidence] : against) {
      if (!evidence.convicts() || std::ranges::count(found, index, &Straggler::index) != 0) continue;
      found.push_back({index, evidence.late / evidence.weight() / 1e6, evidence.lost / evidence.weight()});
    }
  }
  std::ranges::stable_sort(found, std::greater{}, &Straggler::lost_share);
  return found;
}

}  // namespace tutti::exec
