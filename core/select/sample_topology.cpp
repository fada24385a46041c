#include "core/select/sample_topology.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace tutti::core {
namespace {

using Indices = std::vector<std::int32_t>;

bool is_power_of_two(std::int32_t count) { return std::has_single_bit(static_cast<std::uint32_t>(count)); }
std::int32_t run_length(const std::int32_t* starts, std::int32_t run) { return starts[run + 1] - starts[run]; }

bool has_gpu_home(const tutti_topology_t& topology, std::int32_t rank) {
  return topology.link_class(&topology, rank, rank) == TUTTI_LINK_SAME_GPU;
}

/// The largest count up to `limit` that is a power of two, or even, or odd, as `count` is; or the nearest to that.
std::int32_t shrunk(std::int32_t count, std::int32_t limit) {
  if (count <= limit) return count;
  if (is_power_of_two(count)) return static_cast<std::int32_t>(std::bit_floor(static_cast<std::uint32_t>(limit)));
  while (limit > 3 && (is_power_of_two(limit) || limit % 2 != count % 2)) --limit;
  return limit;
}

/// One level of the topology: the job's largest count there, and what the sample makes of it.
struct SampleLevel {
  std::int32_t most;
  std::int32_t kept;

  /// A count below the largest stays below it.
  [[nodiscard]] std::int32_t scale(std::int32_t count) const {
    return count == most ? kept : shrunk(count, std::max(kept - 1, 1));
  }
};

struct SampleLevels {
  SampleLevels(const TopologyForm& form, std::int32_t most_ranks)
      : machines{form.job.machine_count, shrunk(form.job.machine_count, most_ranks)},
        islands{form.most_islands, shrunk(form.most_islands, most_ranks)},
        members{form.largest_island, shrunk(form.largest_island, most_ranks)} {
    // Three of anything have a first, a middle and a last, so no level goes below that while another can give way.
    for (const std::int32_t floor : {4, 2, 1}) {
      for (SampleLevel* level : {&machines, &islands, &members}) {
        while (machines.kept * islands.kept * members.kept > most_ranks && level->kept > floor) {
          level->kept = shrunk(level->most, level->kept - 1);
        }
      }
    }
  }

  SampleLevel machines;
  SampleLevel islands;
  SampleLevel members;
};

/// `count` indices from `begin` up to `end`, in rising order: those of `wanted` that lie there, the last, and the first
/// ones.
std::set<std::int32_t> pick_indices(std::int32_t begin, std::int32_t end, std::int32_t count, const Indices& wanted) {
  std::set<std::int32_t> picked;
  const auto offer = [&](std::int32_t index) {
    if (index >= begin && index < end && std::ssize(picked) < count) picked.insert(index);
  };
  for (const std::int32_t index : wanted) offer(index);
  offer(end - 1);
  for (std::int32_t index = begin; index < end && std::ssize(picked) < count; ++index) offer(index);
  return picked;
}

/// Uneven islands may add up to a power of two, or cease to, by chance. This takes ranks away until they do as the
/// job's do.
void match_power_of_two(Indices& sizes, std::int32_t job_ranks) {
  std::int32_t total = std::accumulate(sizes.begin(), sizes.end(), 0);
  for (; is_power_of_two(total) != is_power_of_two(job_ranks); --total) {
    // From the smallest island that can spare one, which keeps them uneven; if possible, from one with a middle left.
    const auto donor = std::min_element(sizes.begin(), sizes.end(), [](std::int32_t a, std::int32_t b) {
      return std::tuple{a <= 3, a == 1, a} < std::tuple{b <= 3, b == 1, b};
    });
    if (*donor == 1) return;
    --*donor;
  }
}

}  // namespace

TopologyForm::TopologyForm(const tutti_topology_t& topology) : job{topology} {
  const auto leader = [&](std::int32_t island) { return job.order[job.island_start[island]]; };
  std::int32_t smallest = 0;
  std::int32_t largest = 0;
  std::int32_t other_home = 0;
  for (std::int32_t island = 0; island < job.island_count; ++island) {
    if (island == 0 || job.machine_of[leader(island)] != job.machine_of[leader(island - 1)]) {
      machine_start.push_back(island);
    }
    if (run_length(job.island_start, island) < run_length(job.island_start, smallest)) smallest = island;
    if (run_length(job.island_start, island) > run_length(job.island_start, largest)) largest = island;
    if (has_gpu_home(job, leader(island)) != has_gpu_home(job, leader(0))) other_home = island;
  }
  machine_start.push_back(job.island_count);

  std::int32_t emptiest = 0;
  std::int32_t fullest = 0;
  for (std::int32_t machine = 0; machine < job.machine_count; ++machine) {
    if (run_length(machine_start.data(), machine) < run_length(machine_start.data(), emptiest)) emptiest = machine;
    if (run_length(machine_start.data(), machine) > run_length(machine_start.data(), fullest)) fullest = machine;
  }
  most_islands = run_length(machine_start.data(), fullest);
  largest_island = run_length(job.island_start, largest);
  even = smallest == largest && emptiest == fullest;
  landmarks = {leader(other_home),
               leader(smallest),
               leader(largest),
               leader(machine_start[emptiest]),
               leader(machine_start[fullest]),
               0,
               job.rank_count - 1};
}

SampleTopology::SampleTopology(const TopologyForm& form, std::int32_t job_root, std::int32_t most_ranks)
    : job_{form.job} {
  Indices wanted_machines;
  Indices wanted_islands;
  Indices wanted_positions;
  const auto want = [&](std::int32_t rank) {
    const auto after = std::upper_bound(form.machine_start.begin(), form.machine_start.end(), job_.island_of[rank]);
    wanted_machines.push_back(static_cast<std::int32_t>(after - form.machine_start.begin()) - 1);
    wanted_islands.push_back(job_.island_of[rank]);
    wanted_positions.push_back(job_.position[rank]);
  };
  want(job_root);
  for (const std::int32_t rank : form.landmarks) want(rank);

  const SampleLevels levels{form, most_ranks};
  Indices islands;
  Indices sizes;
  for (const std::int32_t machine : pick_indices(0, job_.machine_count, levels.machines.kept, wanted_machines)) {
    const std::int32_t first = form.machine_start[machine];
    const std::int32_t end = form.machine_start[machine + 1];
    for (const std::int32_t island : pick_indices(first, end, levels.islands.scale(end - first), wanted_islands)) {
      islands.push_back(island);
      sizes.push_back(levels.members.scale(run_length(job_.island_start, island)));
    }
  }
  if (!form.even) match_power_of_two(sizes, job_.rank_count);

  for (std::size_t i = 0; i < islands.size(); ++i) {
    const std::int32_t* run = job_.island_start + islands[i];
    for (const std::int32_t position : pick_indices(run[0], run[1], sizes[i], wanted_positions)) {
      order_.push_back(job_.order[position]);
    }
    island_start_.push_back(static_cast<std::int32_t>(order_.size()));
  }
  job_ranks_ = order_;
  std::sort(job_ranks_.begin(), job_ranks_.end());
  root_ = sample_rank(job_root);
  position_.resize(order_.size());
  island_of_.resize(order_.size());
  for (std::int32_t island = 0; island < std::ssize(islands); ++island) {
    for (std::int32_t position = island_start_[island]; position < island_start_[island + 1]; ++position) {
      view_.gpu_rank_count += has_gpu_home(job_, order_[position]) ? 1 : 0;
      const std::int32_t rank = order_[position] = sample_rank(order_[position]);
      position_[rank] = position;
      island_of_[rank] = island;
    }
  }
  number_machines();

  view_.struct_size = sizeof view_;
  view_.rank_count = static_cast<std::int32_t>(order_.size());
  view_.island_count = static_cast<std::int32_t>(islands.size());
  view_.inner_class = job_.inner_class;
  view_.outer_class = view_.island_count > 1 ? job_.outer_class : job_.inner_class;
  view_.order = order_.data();
  view_.position = position_.data();
  view_.island_start = island_start_.data();
  view_.island_of = island_of_.data();
  view_.machine_of = machine_of_.data();
  view_.context = this;
  view_.link_class = [](const tutti_topology_t* self, std::int32_t from, std::int32_t to) {
    const auto& sample = *static_cast<const SampleTopology*>(self->context);
    return sample.job_.link_class(&sample.job_, sample.job_rank(from), sample.job_rank(to));
  };
}

std::int32_t SampleTopology::sample_rank(std::int32_t job_rank) const {
  return static_cast<std::int32_t>(std::lower_bound(job_ranks_.begin(), job_ranks_.end(), job_rank) -
                                   job_ranks_.begin());
}

/// As in a job, machines are numbered in the order of their runs.
void SampleTopology::number_machines() {
  machine_of_.resize(order_.size());
  std::int32_t latest = -1;
  for (const std::int32_t rank : order_) {
    const std::int32_t machine = job_.machine_of[job_rank(rank)];
    if (std::exchange(latest, machine) != machine) ++view_.machine_count;
    machine_of_[rank] = view_.machine_count - 1;
  }
}

}  // namespace tutti::core
