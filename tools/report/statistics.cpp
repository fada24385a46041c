#include "report/statistics.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>
#include <utility>

#include "common/collective.hpp"

namespace tutti::tools::report {
namespace {

struct Samples {
  std::vector<std::uint64_t> bytes;
  std::vector<std::int64_t> times;
  std::vector<double> bandwidths;
  std::string algorithm;
};
using SampleTable = std::map<std::tuple<std::string, std::int32_t, int>, Samples>;

void add_sample(SampleTable& table, const CallName& name, std::int32_t ranks, std::uint64_t bytes, std::int64_t time) {
  if (bytes == 0 || time <= 0) return;
  Samples& samples = table[{name.call, ranks, static_cast<int>(std::bit_width(bytes))}];
  samples.bytes.push_back(bytes);
  samples.times.push_back(time);
  samples.bandwidths.push_back(static_cast<double>(bytes) / static_cast<double>(time));
  samples.algorithm = name.algorithm;
}

template <typename T>
T median_of(std::vector<T>& values) {
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

/// Calls that were submitted together are known to end only together, so they count as one.
bool ends_with_next(const Call& call, const std::vector<Call>& calls) {
  return &call != &calls.back() && (&call + 1)->end == call.end;
}

void sample_collectives(SampleTable& table, const Communicator& communicator) {
  Collectives collectives{communicator};
  std::uint64_t group_bytes = 0;
  std::int64_t group_begin = 0;
  bool is_in_group = false;
  for (std::span<const Part> parts; !(parts = collectives.next()).empty();) {
    const bool was_in_group = std::exchange(is_in_group, false);
    if (parts.size() != communicator.ranks.size() || !is_done_alike(parts)) continue;
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::uint64_t bytes = 0;
    for (const auto& [rank, call] : parts) {
      // A call with a request starts only when the one before it has ended.
      const std::int64_t free = call == rank->collectives.data() ? 0 : (call - 1)->end;
      begin = std::max({begin, call->begin, free});
      end = std::max(end, call->end);
      bytes = std::max(bytes, call->bytes);
      is_in_group = is_in_group || ends_with_next(*call, rank->collectives);
    }
    group_bytes = bytes + (was_in_group ? group_bytes : 0);
    if (!was_in_group) group_begin = begin;
    if (is_in_group) continue;
    add_sample(table, was_in_group ? CallName{"group of collectives"} : parts[0].name(), communicator.size, group_bytes,
               end - group_begin);
  }
}

void sample_transfers(SampleTable& table, const Rank& rank) {
  const Call* first = nullptr;
  std::uint64_t bytes = 0;
  for (const Call& call : rank.transfers) {
    if (first == nullptr) first = &call, bytes = 0;
    bytes += call.bytes;
    if (ends_with_next(call, rank.transfers)) continue;
    const bool is_alone = first == &call && call.count == 1;
    // A send may end as soon as it is buffered.
    if (call.outcome == Outcome::kDone && !(is_alone && rank.names[call.name].call == "send"))
      add_sample(table, {is_alone ? "recv" : "group of transfers"}, rank.size, bytes, call.end - first->begin);
    first = nullptr;
  }
}

}  // namespace

std::vector<BandwidthRow> bandwidths(const Job& job) {
  SampleTable table;
  for (const Communicator& communicator : job.communicators) {
    sample_collectives(table, communicator);
    for (const auto& [number, rank] : communicator.ranks) sample_transfers(table, *rank);
  }
  std::vector<BandwidthRow> rows;
  for (auto& [key, samples] : table) {
    const auto& [call, ranks, magnitude] = key;
    const Collective* known = find_collective(call);
    const double bandwidth = median_of(samples.bandwidths);
    rows.push_back({call, ranks, median_of(samples.bytes), samples.times.size(), median_of(samples.times), bandwidth,
                    bandwidth * (known != nullptr ? known->bus_factor(ranks) : 1), samples.algorithm});
  }
  return rows;
}

WaitTable wait_table(const Job& job) {
  WaitTable table;
  for (const Communicator& communicator : job.communicators) {
    for (const auto& [number, rank] : communicator.ranks) {
      for (const PeerWait& wait : rank->waits)
        table[{rank->participant, communicator.participants.at(wait.peer)}] += static_cast<double>(wait.length);
    }
  }
  return table;
}

CallCounts count_calls(const Job& job) {
  CallCounts counts;
  for (const Process& process : job.processes) {
    for (const Rank& rank : process.ranks) {
      std::uint64_t made = rank.collectives_begun;
      for (const std::vector<Call>* calls : {&rank.collectives, &rank.transfers}) {
        for (const Call& call : *calls) {
          made = std::max(made, call.id);
          ++counts.kept;
          counts.enqueued += call.outcome == Outcome::kEnqueued ? 1 : 0;
          counts.captured += call.outcome == Outcome::kCaptured ? 1 : 0;
        }
      }
      counts.made += made;
    }
  }
  return counts;
}

}  // namespace tutti::tools::report
