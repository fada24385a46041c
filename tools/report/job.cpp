#include "report/job.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

namespace tutti::tools::report {
namespace {

/// The ranks of one communicator, before jobs are told apart.
struct Gathering {
  std::map<std::int32_t, Rank*> ranks;
  std::int64_t first = 0;  ///< The times of day between which its ranks were waiting for each other.
  std::int64_t last = 0;
};

/// Ranks that joined know their communicator. The others belong with those who waited at the same address meanwhile.
std::vector<Gathering> gather(std::vector<Process>& processes) {
  constexpr std::int64_t kSlack = 2 * kSecond;
  constexpr std::int64_t kDefaultTimeout = 1800 * kSecond;
  std::vector<Gathering> all;
  std::map<std::pair<std::uint64_t, std::int32_t>, std::size_t> by_identity;
  std::map<std::pair<std::string, std::int32_t>, std::vector<std::size_t>> by_address;
  for (const bool of_joined : {true, false}) {
    for (Process& process : processes) {
      for (Rank& rank : process.ranks) {
        if (rank.joined.has_value() != of_joined) continue;
        const std::int64_t offset = process.wall_offset.value_or(0);
        const std::int64_t first = rank.born + offset;
        const std::int64_t last = rank.joined.value_or(rank.ended.value_or(rank.born + kDefaultTimeout)) + offset;
        std::vector<std::size_t>& at_address = by_address[{rank.rendezvous, rank.size}];
        std::size_t index = all.size();
        if (of_joined) {
          index = by_identity.try_emplace({rank.identity, rank.size}, index).first->second;
        } else if (!rank.rendezvous.empty()) {
          const auto found = std::ranges::find_if(at_address, [&](std::size_t other) {
            return !all[other].ranks.contains(rank.rank) && first <= all[other].last + kSlack &&
                   all[other].first <= last + kSlack;
          });
          if (found != at_address.end()) index = *found;
        }
        if (index < all.size() && all[index].ranks.contains(rank.rank)) index = all.size();
        if (index == all.size()) all.push_back({{}, first, last}), at_address.push_back(index);
        all[index].ranks[rank.rank] = &rank;
        all[index].first = std::min(all[index].first, first);
        all[index].last = std::max(all[index].last, last);
      }
    }
  }
  return all;
}

void order_communicators(Job& job) {
  for (Communicator& communicator : job.communicators) {
    communicator.born = std::numeric_limits<std::int64_t>::max();
    for (const auto& [number, rank] : communicator.ranks) communicator.born = std::min(communicator.born, rank->born);
  }
  std::ranges::stable_sort(job.communicators, {}, &Communicator::born);
  for (std::size_t index = 0; index < job.communicators.size(); ++index) {
    for (const auto& [number, rank] : job.communicators[index].ranks) rank->communicator = index;
  }
}

/// A rank that failed to join has no job rank. If it has no parent either, it is taken for one of its process and GPU.
std::size_t participant_for(Job& job, const Rank& rank, const Rank* parent, std::vector<std::size_t>& of_process) {
  if (parent != nullptr) return parent->participant;
  for (const std::size_t index : of_process) {
    const std::vector<const Rank*>& others = job.participants[index].ranks;
    const Rank& latest = *others.back();
    const bool is_known =
        rank.job_rank >= 0 && std::ranges::any_of(others, [](const Rank* one) { return one->job_rank >= 0; });
    if (is_known ? std::ranges::count(others, rank.job_rank_key, &Rank::job_rank_key) != 0
                 : latest.gpu == rank.gpu && std::ranges::count(others, rank.communicator, &Rank::communicator) == 0)
      return index;
  }
  job.participants.push_back({rank.communicator, rank.rank});
  return of_process.emplace_back(job.participants.size() - 1);
}

/// Puts them in order of their numbers, with a replacement after the one that it replaces.
void number_participants(std::vector<Participant>& participants) {
  for (Participant& participant : participants) {
    const auto named = std::ranges::find_if(participant.ranks, [](const Rank* rank) { return rank->job_rank >= 0; });
    participant.has_job_rank = named != participant.ranks.end();
    participant.number = participant.has_job_rank ? (*named)->job_rank : participant.rank;
  }
  const auto numbering = [](const Participant& one) { return one.has_job_rank ? 0 : one.communicator; };
  std::ranges::sort(participants, {},
                    [&](const Participant& one) { return std::tuple{numbering(one), one.number, one.communicator}; });
  for (std::size_t index = 0; index < participants.size(); ++index) {
    Participant& one = participants[index];
    one.is_ambiguous = numbering(one) != 0 || (index != 0 && participants[index - 1].number == one.number);
  }
}

void find_participants(Job& job) {
  for (Process& process : job.processes) {
    std::vector<std::size_t> of_process;
    for (Rank& rank : process.ranks) {
      const auto found = std::ranges::lower_bound(process.ranks, rank.parent_key, {}, &Rank::key);
      const Rank* parent = rank.parent_key < rank.key && found->key == rank.parent_key ? &*found : nullptr;
      rank.participant = participant_for(job, rank, parent, of_process);
      job.participants[rank.participant].ranks.push_back(&rank);
      // In a grown communicator, only the old ranks have a parent.
      Communicator& communicator = job.communicators[rank.communicator];
      if (parent != nullptr) communicator.parent = parent->communicator;
      if (parent != nullptr || communicator.how.empty()) communicator.how = rank.how;
    }
  }
  for (std::size_t index = 0; index < job.communicators.size(); ++index) {
    Communicator& communicator = job.communicators[index];
    const auto name = [&](std::int32_t peer) {
      if (!communicator.ranks.contains(peer) && communicator.participants.try_emplace(peer).second)
        job.participants.push_back({index, peer});
    };
    for (const auto& [number, rank] : communicator.ranks) {
      for (const std::int32_t peer : rank->lost) name(peer);
      for (const std::int32_t peer : rank->last_wait.peers) name(peer);
      for (const PeerWait& wait : rank->waits) name(wait.peer);
    }
  }
  number_participants(job.participants);
  for (std::size_t index = 0; index < job.participants.size(); ++index) {
    const Participant& participant = job.participants[index];
    job.communicators[participant.communicator].participants[participant.rank] = index;
    for (const Rank* rank : participant.ranks) {
      Communicator& communicator = job.communicators[rank->communicator];
      communicator.participants[rank->rank] = communicator.ranks.at(rank->rank)->participant = index;
    }
  }
}

void find_abandoned(Job& job) {
  const auto is_unused = [](const auto& entry) {
    return entry.second->collectives_begun == 0 && entry.second->transfers.empty();
  };
  for (Communicator& communicator : job.communicators) {
    communicator.is_abandoned = communicator.how == "recover" && std::ranges::all_of(communicator.ranks, is_unused) &&
                                (communicator.identity == 0 || communicator.first_to_fail() != nullptr);
  }
  for (const Communicator& child : job.communicators) {
    if (const auto& parent = child.parent) job.communicators[*parent].is_abandoned = false;
  }
}

void find_last_arrivals(const Communicator& communicator) {
  Collectives collectives{communicator};
  for (std::span<const Part> parts; !(parts = collectives.next()).empty();) {
    if (parts.size() != communicator.ranks.size() || !is_done_alike(parts)) continue;
    std::int64_t last = 0;
    for (const Part& part : parts) last = std::max(last, part.call->begin);
    for (const Part& part : parts) part.call->last_arrival = last;
  }
}

}  // namespace

const Rank* Communicator::first_to_fail() const {
  const Rank* first = nullptr;
  std::int64_t earliest = std::numeric_limits<std::int64_t>::max();
  for (const auto& [number, rank] : ranks) {
    if (const auto& failure = rank->failure; failure && failure->time < earliest)
      first = rank, earliest = failure->time;
  }
  return first;
}

std::vector<std::int32_t> Communicator::ranks_without_records(std::size_t most) const {
  std::vector<std::int32_t> missing;
  for (std::int32_t rank = 0; rank < size && missing.size() < most; ++rank) {
    if (!ranks.contains(rank)) missing.push_back(rank);
  }
  return missing;
}

const std::string& Job::machine_of(const Rank& rank) const {
  return rank.machine.empty() ? process_of(rank).host : rank.machine;
}

std::int64_t Job::clock_uncertainty() const {
  std::int64_t largest = 0;
  for (const MachineClock& clock : clocks) largest = std::max(largest, clock.uncertainty.value_or(0));
  return largest;
}

std::vector<Job> find_jobs(std::vector<Process> processes) {
  std::vector<std::size_t> leaders(processes.size());
  std::iota(leaders.begin(), leaders.end(), std::size_t{0});
  const auto leader_of = [&](std::size_t process) {
    while (leaders[process] != process) process = leaders[process] = leaders[leaders[process]];
    return process;
  };
  for (std::size_t index = 0; index < processes.size(); ++index) {
    for (Rank& rank : processes[index].ranks) rank.process = index;
  }
  std::vector<Gathering> gatherings = gather(processes);
  for (const Gathering& gathering : gatherings) {
    for (const auto& [number, rank] : gathering.ranks)
      leaders[leader_of(rank->process)] = leader_of(gathering.ranks.begin()->second->process);
  }

  std::map<std::size_t, Job> by_leader;
  for (Gathering& gathering : gatherings) {
    const Rank& first = *gathering.ranks.begin()->second;
    Communicator communicator{.size = first.size, .ranks = std::move(gathering.ranks)};
    for (const auto& [number, rank] : communicator.ranks) communicator.identity |= rank->identity;
    by_leader[leader_of(first.process)].communicators.push_back(std::move(communicator));
  }
  // To move a process leaves its ranks where they are.
  for (std::size_t index = 0; index < processes.size(); ++index) {
    if (processes[index].ranks.empty()) continue;
    std::vector<Process>& own = by_leader[leader_of(index)].processes;
    for (Rank& rank : processes[index].ranks) rank.process = own.size();
    own.push_back(std::move(processes[index]));
  }

  std::vector<Job> jobs;
  for (auto& [leader, job] : by_leader) {
    align_clocks(job);
    order_communicators(job);
    find_participants(job);
    find_abandoned(job);
    for (const Communicator& communicator : job.communicators) find_last_arrivals(communicator);
    jobs.push_back(std::move(job));
  }
  std::ranges::sort(jobs, {}, &Job::start);
  return jobs;
}

Collectives::Collectives(const Communicator& communicator) {
  for (const auto& [number, rank] : communicator.ranks) {
    if (!rank->collectives.empty()) cursors_.push_back({rank, rank->collectives.data()});
  }
}

std::span<const Part> Collectives::next() {
  std::erase_if(cursors_, [](const Part& part) { return part.call > &part.rank->collectives.back(); });
  std::uint64_t lowest = std::numeric_limits<std::uint64_t>::max();
  for (const Part& cursor : cursors_) lowest = std::min(lowest, cursor.call->sequence);
  parts_.clear();
  for (Part& cursor : cursors_) {
    if (cursor.call->sequence == lowest) parts_.push_back({cursor.rank, cursor.call++});
  }
  return parts_;
}

bool is_done_alike(std::span<const Part> parts) {
  return std::ranges::all_of(parts, [&](const Part& part) {
    return part.call->outcome == Outcome::kDone && part.call->stamp == parts.front().call->stamp;
  });
}

}  // namespace tutti::tools::report
