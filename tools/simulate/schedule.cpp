#include "simulate/schedule.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <utility>

#include "common/api.hpp"

namespace tutti::tools::simulation {
namespace {

/// How many ranks ahead a link's reader is of its writer, and its tag.
using RelativeLink = std::pair<int, int>;

struct RelativeStep {
  std::vector<RelativeLink> reads;
  std::vector<RelativeLink> writes;
  std::size_t operands;
  std::size_t blocks;

  bool operator==(const RelativeStep&) const = default;
};
using RelativePlan = std::vector<std::vector<RelativeStep>>;

RelativePlan relative_plan(const tutti_model_t* model, const tutti_call_facts_t& call, const char* algorithm,
                           int rank) {
  const int ranks = tutti_model_topology(model)->rank_count;
  const auto links_among = [&](std::span<const tutti_operand_t> operands, int direction) {
    std::vector<RelativeLink> links;
    for (const tutti_operand_t& operand : operands) {
      if (operand.kind == TUTTI_OPERAND_LINK)
        links.emplace_back(((direction * (operand.index - rank)) + ranks) % ranks, operand.tag);
    }
    std::sort(links.begin(), links.end());
    return links;
  };
  const Plan plan = plan_for(model, call, algorithm, rank);
  RelativePlan channels(tutti_plan_channel_count(plan.get()));
  for (std::uint32_t channel = 0; channel < channels.size(); ++channel) {
    for (std::uint32_t i = 0; const tutti_step_t* step = tutti_plan_step(plan.get(), channel, i); ++i) {
      channels[channel].push_back({links_among({step->sources, step->source_count}, -1),
                                   links_among({step->destinations, step->destination_count}, 1),
                                   std::size_t{step->source_count} + step->destination_count, std::max(step->run, 1U)});
    }
  }
  return channels;
}

}  // namespace

Schedule read_schedule(const tutti_model_t* model, const tutti_call_facts_t& call, const char* algorithm, bool fold) {
  const tutti_topology_t& topology = *tutti_model_topology(model);
  const int ranks = topology.rank_count;
  const int machines = topology.machine_count;
  const int per_machine = ranks / machines;

  // Building every plan would take longer than the replay, so three machines stand for all in this comparison.
  const auto repeats_first = [&](int machine) {
    for (int place = 0; place < per_machine; ++place) {
      if (relative_plan(model, call, algorithm, place) !=
          relative_plan(model, call, algorithm, (machine * per_machine) + place))
        return false;
    }
    return true;
  };
  const bool even = ranks % machines == 0 && machines > 1 && topology.machine_of[per_machine] == 1;
  const int period = fold && even && std::ranges::all_of(std::array{1, machines / 2, machines - 1}, repeats_first)
                         ? per_machine
                         : ranks;

  Schedule schedule;
  std::map<std::pair<int, RelativeLink>, std::size_t> numbers;
  std::map<std::pair<int, int>, std::size_t> connections;
  const auto number_of = [&](int writer, RelativeLink link) {
    const auto [found, is_new] = numbers.try_emplace({writer, link}, numbers.size());
    if (is_new) {
      const int reader = (writer + link.first) % ranks;
      schedule.links.push_back({static_cast<std::size_t>(writer), static_cast<std::size_t>(reader % period),
                                topology.link_class(&topology, writer, reader),
                                connections.try_emplace({writer, reader}, connections.size()).first->second, 0});
    }
    return found->second;
  };
  for (int rank = 0; rank < period; ++rank) {
    auto& channels = schedule.ranks.emplace_back();
    for (const auto& steps : relative_plan(model, call, algorithm, rank)) {
      Schedule::Channel& channel = channels.emplace_back();
      for (const RelativeStep& given : steps) {
        Schedule::Step step{.operands = given.operands, .blocks = given.blocks};
        for (const RelativeLink& link : given.reads)
          step.reads.push_back(number_of((rank - link.first + ranks) % period, link));
        for (const RelativeLink& link : given.writes) step.writes.push_back(number_of(rank, link));
        for (const std::size_t link : step.writes) ++schedule.links[link].messages;
        schedule.has_runs = schedule.has_runs || step.blocks > 1;
        schedule.messages += step.writes.size();
        channel.push_back(std::move(step));
      }
    }
  }
  schedule.connections = connections.size();
  return schedule;
}

}  // namespace tutti::tools::simulation
