// Follows who waited for whom at one moment, to those who waited for nobody, or else round a cycle.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "report/verdict.hpp"

namespace tutti::tools::report {
namespace {

const Call* latest_begun(const std::vector<Call>& calls, std::int64_t time) {
  const auto found = std::find_if(calls.rbegin(), calls.rend(), [&](const Call& call) { return call.begin <= time; });
  return found == calls.rend() ? nullptr : &*found;
}

bool is_known_to_run(const Call& call, std::int64_t time) {
  if (call.outcome == Outcome::kEnqueued || call.outcome == Outcome::kCaptured || call.begin > time) return false;
  return call.outcome != Outcome::kDone || call.end > time;
}

const Call* oldest_running(const std::vector<Call>& calls, std::int64_t time) {
  const auto found = std::ranges::find_if(calls, [&](const Call& call) { return is_known_to_run(call, time); });
  return found == calls.end() ? nullptr : &*found;
}

std::uint64_t collectives_begun_by(const Rank& rank, std::int64_t time) {
  if (const Call* latest = latest_begun(rank.collectives, time)) return latest->sequence;
  return rank.collectives.empty() ? rank.collectives_begun : rank.collectives.front().sequence - 1;
}

/// The ranks of a communicator that had begun the fewest collectives, each with that number, fewest first.
using Laggards = std::vector<std::pair<std::int32_t, std::uint64_t>>;

Laggards laggards_of(const Communicator& communicator, std::int64_t time) {
  constexpr std::size_t kMostLaggards = 256;
  Laggards laggards;
  for (const auto& [number, rank] : communicator.ranks)
    laggards.emplace_back(number, collectives_begun_by(*rank, time));
  std::ranges::stable_sort(laggards, {}, &Laggards::value_type::second);
  laggards.resize(std::min(laggards.size(), kMostLaggards));
  return laggards;
}

/// The peers that the rank was waiting for at that time.
std::vector<std::int32_t> awaited_peers(const Communicator& communicator, const Laggards& laggards, const Rank& rank,
                                        std::int64_t time) {
  // A rank looks at its waits only now and then.
  constexpr std::int64_t kStale = 500 * kMillisecond;
  if (rank.ended.value_or(time) < time || silence_of(rank, time)) return {};
  const Call* collective = oldest_running(rank.collectives, time);
  const Call* transfer = oldest_running(rank.transfers, time);
  std::uint64_t sequence = collective != nullptr ? collective->sequence : 0;
  std::vector<std::int32_t> peers;
  // A GPU may be in a call of which the host knows nothing.
  if (const LastWait& wait = rank.last_wait; (collective != nullptr || transfer != nullptr || rank.gpu >= 0) &&
                                             wait.seen >= time - kStale && wait.seen - wait.length <= time) {
    peers = wait.peers;
    if (sequence == 0) sequence = wait.sequence;
  }
  if (transfer != nullptr && communicator.participants.contains(transfer->root)) peers.push_back(transfer->root);
  // A collective also waits for all that have not begun it, whatever its links show. A split has no links.
  if (sequence == 0) return peers;
  for (const auto& [number, begun] : laggards) {
    if (begun >= sequence) break;
    peers.push_back(number);
  }
  return peers;
}

Participants awaited_by(const Job& job, const std::vector<Laggards>& laggards, std::size_t participant,
                        std::int64_t time) {
  Participants awaited;
  for (const Rank* rank : job.participants[participant].ranks) {
    const Communicator& communicator = job.communicators[rank->communicator];
    for (const std::int32_t peer : awaited_peers(communicator, laggards[rank->communicator], *rank, time))
      awaited.insert(communicator.participants.at(peer));
  }
  awaited.erase(participant);
  return awaited;
}

using WaitGraph = std::map<std::size_t, Participants>;

Finding cycle_in(const Job& job, const WaitGraph& graph, std::int64_t time) {
  constexpr std::size_t kMostTold = 4;
  const auto next = [&](std::size_t one) { return *graph.at(one).begin(); };
  std::size_t start = graph.begin()->first;
  for (Participants seen; seen.insert(start).second;) start = next(start);
  Finding finding{.time = time};
  for (std::size_t one = start; finding.culprits.insert(one).second; one = next(one)) {
    if (finding.culprits.size() > kMostTold) continue;
    finding.detail +=
        fmt::format("{}{} waited for {}. {}", finding.detail.empty() ? "" : " ", capitalized(names_of(job, {one})),
                    names_of(job, {next(one)}), latest_call_of(job.participants[one], time));
  }
  finding.headline = capitalized(names_of(job, finding.culprits)) + " waited for each other";
  return finding;
}

}  // namespace

std::optional<std::int64_t> silence_of(const Rank& rank, std::int64_t time) {
  constexpr std::int64_t kTenTicks = 500 * kMillisecond;
  if (!rank.joined || rank.ended.value_or(time) < time) return std::nullopt;
  // A rank that has heard of a failure by then is awake.
  if (rank.failure && rank.failure->time <= time + (kTenTicks / 2) && rank.failure->time >= time - kTenTicks)
    return std::nullopt;
  const std::int64_t pause_start = rank.pause_end - rank.pause_length;
  const std::int64_t since = pause_start <= time && time <= rank.pause_end ? pause_start : rank.last_sign;
  return time - since >= kTenTicks ? std::optional{time - since} : std::nullopt;
}

std::string latest_call_of(const Participant& participant, std::int64_t time) {
  const Rank* owner = nullptr;
  const Call* latest = nullptr;
  for (const Rank* rank : participant.ranks) {
    for (const Call* call : {latest_begun(rank->collectives, time), latest_begun(rank->transfers, time)}) {
      if (call != nullptr && (latest == nullptr || call->begin > latest->begin)) owner = rank, latest = call;
    }
  }
  if (latest == nullptr) return "The records hold no call of it before then.";
  const std::string call =
      call_text(*owner, *latest) +
      (participant.ranks.size() > 1 ? fmt::format(" on communicator {}", owner->communicator + 1) : "");
  if (is_known_to_run(*latest, time)) return fmt::format("It was in {}.", call);
  if (latest->outcome == Outcome::kDone)
    return fmt::format("It was in no call; its latest was {}, which ended at {}.", call, duration_text(latest->end));
  return fmt::format("Its latest call was {}, which it put {} at {}; how far its GPU had got is not recorded.", call,
                     latest->outcome == Outcome::kCaptured ? "in a graph" : "on a stream", duration_text(latest->end));
}

std::optional<Finding> find_stall(const Job& job, const Communicator& communicator, std::int64_t time) {
  std::vector<Laggards> laggards;
  laggards.reserve(job.communicators.size());
  for (const Communicator& each : job.communicators) laggards.push_back(laggards_of(each, time));
  WaitGraph graph;
  std::vector<std::size_t> open;
  for (const auto& [number, rank] : communicator.ranks) {
    if (!awaited_peers(communicator, laggards[rank->communicator], *rank, time).empty())
      open.push_back(rank->participant);
  }
  while (!open.empty()) {
    const std::size_t one = open.back();
    open.pop_back();
    if (graph.contains(one)) continue;
    const Participants& awaited = graph[one] = awaited_by(job, laggards, one, time);
    open.insert(open.end(), awaited.begin(), awaited.end());
  }
  Participants waiting;
  Finding finding{.time = time};
  for (const auto& [one, awaited] : graph) (awaited.empty() ? finding.culprits : waiting).insert(one);
  if (waiting.empty()) return std::nullopt;
  if (finding.culprits.empty()) return cycle_in(job, graph, time);

  const Participant& first = job.participants[*finding.culprits.begin()];
  finding.headline = capitalized(names_of(job, finding.culprits)) + " stalled";
  finding.detail = fmt::format("{} waited for {}, directly or through others. ", capitalized(names_of(job, waiting)),
                               finding.culprits.size() == 1 ? "it" : "them");
  const std::string name = capitalized(names_of(job, {*finding.culprits.begin()}));
  if (first.ranks.empty()) {
    finding.detail += name + " has no records, so it may itself have waited for another.";
    return finding;
  }
  const std::optional<std::int64_t> silence = silence_of(*first.ranks.back(), time);
  finding.detail += fmt::format(
      "{} ({}) {}. {}", name, place_of(job, first),
      silence ? "had given no sign of life for " + duration_text(*silence) + ", as if its process was stopped"
              : "waited for nobody",
      latest_call_of(first, time));
  return finding;
}

}  // namespace tutti::tools::report
