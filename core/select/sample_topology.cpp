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

/// One level of the topology: the full topology's largest count there, and what the sample makes of it.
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
      : machines{form.full.machine_count, shrunk(form.full.machine_count, most_ranks)},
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

/// Uneven islands may add up to a power of two, or cease to, by chance. This takes ranks away until they do as in
/// the full topology.
void match_power_of_two(Indices& sizes, std::int32_t full_ranks) {
  std::int32_t total = std::accumulate(sizes.begin(), sizes.end(), 0);
  for (; is_power_of_two(total) != is_power_of_two(full_ranks); --total) {
    // From the smallest island that can spare one, which keeps them uneven; if possible, from one with a middle left.
    const auto donor =
        std::ranges::min_element(sizes, {}, [](auto size) { return std::tuple{size <= 3, size == 1, size}; });
    if (*donor == 1) return;
    --*donor;
  }
}

}  // namespace

TopologyForm::TopologyForm(const tutti_topology_t& topology) : full{topology} {
  const auto leader = [&](std::int32_t island) { return full.order[full.island_start[island]]; };
  std::int32_t smallest = 0;
  std::int32_t largest = 0;
  std::int32_t other_home = 0;
  for (std::int32_t island = 0; island < full.island_count; ++island) {
    if (island == 0 || full.machine_of[leader(island)] != full.machine_of[leader(island - 1)]) {
      machine_start.push_back(island);
    }
    if (run_length(full.island_start, island) < run_length(full.island_start, smallest)) smallest = island;
    if (run_length(full.island_start, island) > run_length(full.island_start, largest)) largest = island;
    if (has_gpu_home(full, leader(island)) != has_gpu_home(full, leader(0))) other_home = island;
  }
  machine_start.push_back(full.island_count);

  std::int32_t emptiest = 0;
  std::int32_t fullest = 0;
  for (std::int32_t machine = 0; machine < full.machine_count; ++machine) {
    if (run_length(machine_start.data(), machine) < run_length(machine_start.data(), emptiest)) emptiest = machine;
    if (run_length(machine_start.data(), machine) > run_length(machine_start.data(), fullest)) fullest = machine;
  }
  most_islands = run_length(machine_start.data(), fullest);
  largest_island = run_length(full.island_start, largest);
  even = smallest == largest && emptiest == fullest;
  special_ranks = {leader(other_home),
                   leader(smallest),
                   leader(largest),
                   leader(machine_start[emptiest]),
                   leader(machine_start[fullest]),
                   0,
                   full.rank_count - 1};
}

SampleTopology::SampleTopology(const TopologyForm& form, std::int32_t full_root, std::int32_t most_ranks)
    : full_{form.full} {
  Indices wanted_machines;
  Indices wanted_islands;
  Indices wanted_positions;
  const auto want = [&](std::int32_t rank) {
    const auto after = std::ranges::upper_bound(form.machine_start, full_.island_of[rank]);
    wanted_machines.push_back(static_cast<std::int32_t>(after - form.machine_start.begin()) - 1);
    wanted_islands.push_back(full_.island_of[rank]);
    wanted_positions.push_back(full_.position[rank]);
  };
  want(full_root);
  for (const std::int32_t rank : form.special_ranks) want(rank);

  const SampleLevels levels{form, most_ranks};
  Indices islands;
  Indices sizes;
  for (const std::int32_t machine : pick_indices(0, full_.machine_count, levels.machines.kept, wanted_machines)) {
    const std::int32_t first = form.machine_start[machine];
    const std::int32_t end = form.machine_start[machine + 1];
    for (const std::int32_t island : pick_indices(first, end, levels.islands.scale(end - first), wanted_islands)) {
      islands.push_back(island);
      sizes.push_back(levels.members.scale(run_length(full_.island_start, island)));
    }
  }
  if (!form.even) match_power_of_two(sizes, full_.rank_count);

  for (std::size_t i = 0; i < islands.size(); ++i) {
    const std::int32_t* run = full_.island_start + islands[i];
    for (const std::int32_t position : pick_indices(run[0], run[1], sizes[i], wanted_positions)) {
      tables_.order.push_back(full_.order[position]);
    }
    tables_.close_island();
  }
  full_ranks_ = tables_.order;
  std::ranges::sort(full_ranks_);
  const auto sample_rank = [&](std::int32_t full_rank) {
    return static_cast<std::int32_t>(std::ranges::lower_bound(full_ranks_, full_rank) - full_ranks_.begin());
  };
  root_ = sample_rank(full_root);

  // As in any topology, machines are numbered in the order of their runs.
  tables_.machine_of.resize(full_ranks_.size());
  for (std::int32_t machine = -1, latest = -1; std::int32_t& rank : tables_.order) {
    if (std::exchange(latest, full_.machine_of[rank]) != full_.machine_of[rank]) ++machine;
    if (has_gpu_home(full_, rank)) ++view_.gpu_rank_count;
    rank = sample_rank(rank);
    tables_.machine_of[rank] = machine;
  }

  tables_.complete(view_);
  view_.inner_class = full_.inner_class;
  view_.outer_class = view_.island_count > 1 ? full_.outer_class : full_.inner_class;
  view_.context = this;
  view_.link_class = [](const tutti_topology_t* self, std::int32_t from, std::int32_t to) {
    const auto& sample = *static_cast<const SampleTopology*>(self->context);
    return sample.full_.link_class(&sample.full_, sample.full_rank(from), sample.full_rank(to));
  };
}

}  // namespace tutti::core
