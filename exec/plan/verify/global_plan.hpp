#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "exec/plan/builder.hpp"

namespace tutti::exec {

/// Numbers all ranks' steps, channel by channel.
using StepId = std::uint32_t;
inline constexpr StepId kNoStep = ~StepId{0};

struct GlobalOperand : tutti_operand_t {
  StepId partner = kNoStep;  ///< Of a link: the step at the other end of this message.
  StepId room = kNoStep;     ///< Of a link destination: the step that receives the message before this one.
};

struct GlobalStep {
  std::int32_t rank = 0;
  std::uint32_t channel = 0;  ///< Counted over all ranks.
  std::uint32_t part = 0;
  std::uint32_t extent = 0;
  StepId previous = kNoStep;  ///< The channel's latest earlier step of this extent.
  std::uint32_t first_operand = 0;
  std::uint32_t source_count = 0;
  std::uint32_t destination_count = 0;
  bool passive = false;  ///< It only offers a buffer for a peer to pull or push.
  std::uint32_t run = 1;
  std::uint32_t width = 1;
};

/// All ranks' plans for one call, with each message matched to its receiver.
class GlobalPlan {
 public:
  /// Throws MODULE if a plan is bad or the ends of a link disagree, and UNSUPPORTED if the plans together have
  /// more than `most_operands`. With `check_max_links`, it also holds them to their shape's `max_links`.
  GlobalPlan(const PlanRecipe& recipe, std::size_t most_operands, bool check_max_links);

  [[nodiscard]] const PlanRecipe& recipe() const { return recipe_; }
  [[nodiscard]] std::int32_t ranks() const { return recipe_.topology->rank_count; }
  [[nodiscard]] const std::vector<GlobalStep>& steps() const { return steps_; }
  /// Each channel's first step, and then the number of steps.
  [[nodiscard]] const std::vector<StepId>& channel_starts() const { return channel_starts_; }

  /// Sources, then destinations.
  [[nodiscard]] std::span<const GlobalOperand> operands(StepId id) const {
    const GlobalStep& step = steps_[id];
    return std::span{operands_}.subspan(step.first_operand, step.source_count + step.destination_count);
  }
  [[nodiscard]] std::span<const GlobalOperand> sources(StepId id) const {
    return operands(id).first(steps_[id].source_count);
  }
  [[nodiscard]] std::span<const GlobalOperand> destinations(StepId id) const {
    return operands(id).subspan(steps_[id].source_count);
  }

  /// Such as "rank 2, channel 0, step 3".
  [[nodiscard]] std::string locate(StepId id) const;
  /// Throws MODULE. `kind` is such as "a race".
  [[noreturn]] void reject(std::string_view kind, std::string_view details) const;

 private:
  void append(const Plan& plan, std::int32_t rank, std::vector<StepId>& latest_of_extent);
  void match_messages(bool check_max_links);

  const PlanRecipe& recipe_;
  std::vector<GlobalStep> steps_;
  std::vector<GlobalOperand> operands_;
  std::vector<StepId> channel_starts_;
  std::vector<std::uint32_t> first_channel_of_rank_;
};

/// Runs the steps with queues of depth one, and returns the order in which they ended. Rejects a deadlock.
[[nodiscard]] std::vector<StepId> schedule(const GlobalPlan& plans);

}  // namespace tutti::exec
