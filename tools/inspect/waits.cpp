#include "inspect/waits.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/text.hpp"

namespace tutti::tools {
namespace {

using WaitEdges = std::vector<std::vector<int>>;

int number_of(const std::vector<RankState>& ranks, int index) {
  return ranks[index].number < 0 ? index : ranks[index].number;
}

/// The ranks that wait for `rank`, directly or through others.
std::vector<int> held_up_by(const WaitEdges& waiters, int rank) {
  std::vector<bool> seen(waiters.size());
  std::vector<int> found{rank};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const int waiter : waiters[found[next]]) {
      if (!seen[waiter]) found.push_back(waiter);
      seen[waiter] = true;
    }
  }
  found.erase(found.begin());
  return found;
}

/// Every rank that can be reached from `start` waits, so a walk must come round.
std::string describe_cycle(const std::vector<RankState>& ranks, const WaitEdges& awaited, int start) {
  std::vector<bool> seen(awaited.size());
  for (; !seen[start]; start = awaited[start].front()) seen[start] = true;
  std::string text = fmt::format("a cycle of waits: rank {}", number_of(ranks, start));
  int rank = start;
  do {
    rank = awaited[rank].front();
    text += fmt::format(" -> {}", number_of(ranks, rank));
  } while (rank != start);
  return text + "; if it stays, compare those ranks' calls";
}

}  // namespace

std::string name_ranks(std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::vector<std::string> runs;
  for (std::size_t first = 0; first < ranks.size();) {
    std::size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(last == first ? std::to_string(ranks[first]) : fmt::format("{}-{}", ranks[first], ranks[last]));
    first = last + 1;
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + join(runs, ", ");
}

std::vector<std::string> diagnose_waits(const std::vector<RankState>& ranks) {
  const auto size = static_cast<int>(ranks.size());
  WaitEdges awaited(size);
  WaitEdges waiters(size);
  for (int rank = 0; rank < size; ++rank) {
    for (const int other : ranks[rank].awaited) {
      if (other < 0 || other >= size || other == rank) continue;
      awaited[rank].push_back(other);
      waiters[other].push_back(rank);
    }
  }
  std::vector<std::string> findings;
  for (int rank = 0; rank < size; ++rank) {
    if (!awaited[rank].empty() || waiters[rank].empty()) continue;
    std::vector<int> held_up = held_up_by(waiters, rank);
    for (int& other : held_up) other = number_of(ranks, other);
    const RankState& state = ranks[rank];
    findings.push_back(fmt::format("rank {} holds up {}: it {}{}", number_of(ranks, rank), name_ranks(held_up),
                                   state.activity, state.place.empty() ? "" : ". Look at " + state.place));
  }
  if (!findings.empty()) return findings;
  const auto waiting = std::find_if(awaited.begin(), awaited.end(), [](auto& others) { return !others.empty(); });
  if (waiting == awaited.end()) return {"no rank waits for another"};
  return {describe_cycle(ranks, awaited, static_cast<int>(waiting - awaited.begin()))};
}

}  // namespace tutti::tools
