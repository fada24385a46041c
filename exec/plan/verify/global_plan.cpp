#include "exec/plan/verify/global_plan.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.hpp"

namespace tutti::exec {
namespace {

struct MessageEnd {
  StepId step;
  std::uint32_t operand;
};

/// The messages of one link, in order.
struct LinkTraffic {
  std::int32_t from = 0;
  std::int32_t to = 0;
  tutti_operand_t link{};
  std::vector<MessageEnd> sends;
  std::vector<MessageEnd> receives;

  [[nodiscard]] std::string name() const {
    return fmt::format("the {} link from rank {} to rank {} with tag {}", kWireNames.at(link.wire), from, to, link.tag);
  }
};

std::vector<LinkTraffic> traffic_of(const GlobalPlan& plans) {
  std::vector<LinkTraffic> links;
  std::unordered_map<std::uint64_t, std::size_t> index;
  for (StepId id = 0; id < plans.steps().size(); ++id) {
    const GlobalStep& step = plans.steps()[id];
    const auto operands = plans.operands(id);
    for (std::uint32_t i = 0; i < operands.size(); ++i) {
      if (!is_link(operands[i])) continue;
      const bool receives = i < step.source_count;
      const std::int32_t from = receives ? operands[i].index : step.rank;
      const std::int32_t to = receives ? step.rank : operands[i].index;
      const std::uint64_t key = (static_cast<std::uint64_t>(from) << 32U) | link_key(to, operands[i]);
      const auto [entry, is_new] = index.try_emplace(key, links.size());
      if (is_new) links.push_back({from, to, operands[i], {}, {}});
      LinkTraffic& link = links[entry->second];
      (receives ? link.receives : link.sends).push_back({id, step.first_operand + i});
    }
  }
  return links;
}

void check_message_counts(const GlobalPlan& plans, const LinkTraffic& link) {
  const std::size_t sent = link.sends.size();
  const std::size_t received = link.receives.size();
  if (sent > received) {
    plans.reject("a leftover message",
                 fmt::format("{} sends message {} on {}, but only {} are received",
                             plans.locate(link.sends[received].step), received + 1, link.name(), received));
  }
  if (received > sent) {
    plans.reject("a deadlock", fmt::format("{} waits for message {} on {}, but only {} are sent",
                                           plans.locate(link.receives[sent].step), sent + 1, link.name(), sent));
  }
}

/// Of the ranks that receive on too many links of one wire, it names the one with the most.
void check_link_counts(const GlobalPlan& plans, const std::vector<LinkTraffic>& links) {
  const std::uint32_t stated = plans.recipe().shape.max_links;
  std::vector<std::array<std::uint32_t, kWireNames.size()>> counts(static_cast<std::size_t>(plans.ranks()));
  std::uint32_t most = stated;
  const LinkTraffic* worst = nullptr;
  for (const LinkTraffic& link : links) {
    const std::uint32_t count = ++counts[static_cast<std::size_t>(link.to)].at(link.link.wire);
    if (count > most) worst = &link;
    most = std::max(most, count);
  }
  if (stated == 0 || worst == nullptr) return;
  plans.reject("a wrong shape", fmt::format("rank {} receives on more than `max_links` = {} {} links", worst->to,
                                            stated, kWireNames.at(worst->link.wire)));
}

}  // namespace

GlobalPlan::GlobalPlan(const PlanRecipe& recipe, std::size_t most_operands, bool check_max_links) : recipe_{recipe} {
  // A right plan writes every part of every output, and reads every part of every input.
  std::uint64_t blocks = 0;
  for (std::int32_t rank = 0; rank < ranks(); ++rank) {
    blocks += static_cast<std::uint64_t>(recipe.blocks(true, rank) + recipe.blocks(false, rank));
  }
  if (blocks * recipe.shape.parts > most_operands) refuse_as_too_large(recipe);

  std::vector<StepId> latest_of_extent(recipe.pattern->uneven ? blocks : recipe.shape.parts, kNoStep);
  for (std::int32_t rank = 0; rank < ranks(); ++rank) {
    const Plan plan = build_plan(recipe, rank, most_operands);
    most_operands -= plan.block_operands;
    append(plan, rank, latest_of_extent);
  }
  channel_starts_.push_back(static_cast<StepId>(steps_.size()));
  match_messages(check_max_links);
}

void GlobalPlan::append(const Plan& plan, std::int32_t rank, std::vector<StepId>& latest_of_extent) {
  const auto first_operand = static_cast<std::uint32_t>(operands_.size());
  for (const tutti_operand_t& operand : plan.operands) operands_.push_back({operand});
  first_channel_of_rank_.push_back(static_cast<std::uint32_t>(channel_starts_.size()));
  for (const PlanChannel& channel : plan.channels) {
    const auto number = static_cast<std::uint32_t>(channel_starts_.size());
    const auto start = static_cast<StepId>(steps_.size());
    channel_starts_.push_back(start);
    for (const PlanStep& step : std::span{plan.steps}.subspan(channel.first_step, channel.step_count)) {
      const std::uint32_t extent = extent_of(recipe_, rank, plan, step);
      const StepId latest = std::exchange(latest_of_extent[extent], static_cast<StepId>(steps_.size()));
      const bool passive =
          is_link(plan.sources(step)[0], TUTTI_WIRE_PUSH) || is_link(plan.destinations(step)[0], TUTTI_WIRE_PULL);
      steps_.push_back({rank, number, step.part, extent, latest >= start ? latest : kNoStep,
                        first_operand + step.first_operand, step.source_count, step.destination_count, passive,
                        step.run, step.width});
    }
  }
}

void GlobalPlan::match_messages(bool check_max_links) {
  const std::vector<LinkTraffic> links = traffic_of(*this);
  for (const LinkTraffic& link : links) {
    check_message_counts(*this, link);
    for (std::size_t i = 0; i < link.sends.size(); ++i) {
      const MessageEnd send = link.sends[i];
      const MessageEnd receive = link.receives[i];
      if (steps_[send.step].extent != steps_[receive.step].extent) {
        reject("a message of the wrong length",
               fmt::format("{} sends on {}, but {} receives it as another {}", locate(send.step), link.name(),
                           locate(receive.step), recipe_.pattern->uneven ? "block" : "part"));
      }
      if (steps_[send.step].run != steps_[receive.step].run) {
        reject("a message of the wrong length",
               fmt::format("{} sends a run of {} blocks on {}, but {} receives one of {}", locate(send.step),
                           steps_[send.step].run, link.name(), locate(receive.step), steps_[receive.step].run));
      }
      operands_[send.operand].partner = receive.step;
      operands_[receive.operand].partner = send.step;
      if (i > 0) operands_[send.operand].room = link.receives[i - 1].step;
    }
  }
  if (check_max_links) check_link_counts(*this, links);
}

std::string GlobalPlan::locate(StepId id) const {
  const GlobalStep& step = steps_[id];
  return fmt::format("rank {}, channel {}, step {}", step.rank,
                     step.channel - first_channel_of_rank_[static_cast<std::size_t>(step.rank)],
                     id - channel_starts_[step.channel]);
}

void GlobalPlan::reject(std::string_view kind, std::string_view details) const {
  const std::string root = recipe_.pattern->rooted ? fmt::format(" with root {}", recipe_.root) : std::string{};
  fail(TUTTI_ERROR_MODULE, "{} has {} in {} on {} ranks{}: {}", recipe_.name, kind, recipe_.pattern->name, ranks(),
       root, details);
}

}  // namespace tutti::exec
