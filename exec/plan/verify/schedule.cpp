#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.hpp"
#include "exec/plan/verify/global_plan.hpp"

namespace tutti::exec {
namespace {

/// One run of one tile decides deadlock for all runs:
/// - A link end has one owner, so a step that can run stays so. Hence every order of channels ends in the same state.
/// - GlobalPlan has checked that a tile leaves no message behind, so each further tile starts as the first did.
/// - Deeper queues, and skipping the steps of an empty part, only remove waits.
class PlanScheduler {
 public:
  explicit PlanScheduler(const GlobalPlan& plans)
      : plans_{plans}, channels_(plans.channel_starts().size() - 1), first_waiter_(plans.steps().size(), kNobody) {
    for (std::size_t i = 0; i < channels_.size(); ++i) channels_[i].current = plans.channel_starts()[i];
    runnable_.resize(channels_.size());
    std::iota(runnable_.begin(), runnable_.end(), 0U);
  }

  std::vector<StepId> run() {
    order_.reserve(plans_.steps().size());
    while (!runnable_.empty()) {
      const std::uint32_t channel = runnable_.back();
      runnable_.pop_back();
      advance(channel);
    }
    if (order_.size() != plans_.steps().size()) report_deadlock();
    return std::move(order_);
  }

 private:
  static constexpr std::uint32_t kNobody = ~0U;

  struct Progress {
    StepId current = 0;
    std::uint32_t ready_operands = 0;
    StepId awaited = kNoStep;
    std::uint32_t next_waiter = kNobody;
  };

  [[nodiscard]] StepId current_in_channel_of(StepId id) const { return channels_[plans_.steps()[id].channel].current; }

  /// The step that keeps the channel's current one from running, if any.
  StepId find_obstacle(Progress& progress) const {
    const GlobalStep& step = plans_.steps()[progress.current];
    const auto operands = plans_.operands(progress.current);
    for (; progress.ready_operands < operands.size(); ++progress.ready_operands) {
      const GlobalOperand& operand = operands[progress.ready_operands];
      if (!is_link(operand)) continue;
      if (is_zero_copy(operand) && !step.passive) {
        // A passive step offers its buffer as soon as its channel reaches it.
        if (current_in_channel_of(operand.partner) < operand.partner) return operand.partner;
        continue;
      }
      const bool needs_partner = step.passive || progress.ready_operands < step.source_count;
      const StepId must_end = needs_partner ? operand.partner : operand.room;
      if (must_end != kNoStep && current_in_channel_of(must_end) <= must_end) return must_end;
    }
    return kNoStep;
  }

  void advance(std::uint32_t channel) {
    Progress& progress = channels_[channel];
    const StepId end = plans_.channel_starts()[channel + 1];
    while (progress.current != end) {
      progress.awaited = find_obstacle(progress);
      if (progress.awaited != kNoStep) {
        progress.next_waiter = std::exchange(first_waiter_[progress.awaited], channel);
        return;
      }
      order_.push_back(progress.current);
      wake_waiters(progress.current);
      progress.ready_operands = 0;
      if (++progress.current != end) wake_waiters(progress.current);
    }
  }

  void wake_waiters(StepId id) {
    for (auto waiter = std::exchange(first_waiter_[id], kNobody); waiter != kNobody;
         waiter = channels_[waiter].next_waiter) {
      runnable_.push_back(waiter);
    }
  }

  [[nodiscard]] std::string describe_wait(const Progress& progress) const {
    const GlobalStep& step = plans_.steps()[progress.current];
    const GlobalOperand& link = plans_.operands(progress.current)[progress.ready_operands];
    const char* need = progress.ready_operands < step.source_count ? "a message from" : "room on the link to";
    if (is_zero_copy(link)) need = step.passive ? "its buffer to be used by" : "the buffer of";
    return fmt::format("{} waits for {} rank {} ({}, tag {})", plans_.locate(progress.current), need, link.index,
                       kWireNames.at(link.wire), link.tag);
  }

  [[noreturn]] void report_deadlock() const {
    constexpr std::size_t kWaitsShown = 8;
    const auto next = [this](const Progress* stuck) { return &channels_[plans_.steps()[stuck->awaited].channel]; };
    const Progress* start =
        &*std::ranges::find_if(channels_, [](const Progress& progress) { return progress.awaited != kNoStep; });
    // A stuck channel waits for another, so a walk this long has entered a cycle.
    for (std::size_t i = 0; i < channels_.size(); ++i) start = next(start);

    std::string text = describe_wait(*start);
    std::size_t length = 1;
    for (const Progress* stuck = next(start); stuck != start; stuck = next(stuck)) {
      if (++length <= kWaitsShown) text += "; " + describe_wait(*stuck);
    }
    if (length > kWaitsShown) text += fmt::format("; and so on, in a cycle of {} channels", length);
    plans_.reject("a deadlock", text);
  }

  const GlobalPlan& plans_;
  std::vector<Progress> channels_;
  std::vector<std::uint32_t> first_waiter_;  // By step: a list of the channels that wait for it.
  std::vector<std::uint32_t> runnable_;
  std::vector<StepId> order_;
};

}  // namespace

std::vector<StepId> schedule(const GlobalPlan& plans) { return PlanScheduler{plans}.run(); }

}  // namespace tutti::exec
