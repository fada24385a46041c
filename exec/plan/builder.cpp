#include "exec/plan/builder.hpp"

#include <algorithm>
#include <exception>
#include <new>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/abi_struct.hpp"
#include "base/error.hpp"

namespace tutti::exec {
namespace {

constexpr std::size_t kMaxPlanOperands = std::size_t{1} << 22U;

bool is_all_to_all_v(const Pattern& pattern) { return pattern.uneven && pattern.input == pattern.output; }

/// Where blocks differ in length: which length a buffer operand has.
std::uint32_t length_of(const PlanRecipe& recipe, std::int32_t rank, const tutti_operand_t& buffer) {
  const bool is_input = buffer.kind == TUTTI_OPERAND_INPUT;
  const auto own = static_cast<std::uint32_t>(rank);
  const auto block = static_cast<std::uint32_t>(buffer.index);
  if (is_all_to_all_v(*recipe.pattern)) {
    const auto ranks = static_cast<std::uint32_t>(recipe.topology->rank_count);
    return is_input ? (own * ranks) + block : (block * ranks) + own;
  }
  return (is_input ? recipe.pattern->input : recipe.pattern->output) == Blocks::kPerRank ? block : own;
}

std::span<const tutti_operand_t> all_operands(const Plan& plan, const PlanStep& step) {
  return std::span{plan.operands}.subspan(step.first_operand, step.source_count + step.destination_count);
}

/// Collects and checks steps. Its callbacks are called from C, so they keep the first error instead of throwing it.
class PlanCollector {
 public:
  PlanCollector(const PlanRecipe& recipe, std::int32_t rank, std::size_t most_operands)
      : recipe_{recipe}, rank_{rank}, most_operands_{most_operands}, scratch_(recipe.shape.scratch_slots) {
    plan_.shape = recipe.shape;
  }

  Plan collect() {
    tutti_plan_builder_t builder{sizeof builder, 0, call_from_c<&PlanCollector::add_channel>,
                                 call_from_c<&PlanCollector::add_step, const tutti_step_t*>, this};
    const tutti_module_t& module = *recipe_.module;
    const char* refusal =
        module.plan(module.user_data, recipe_.variant, recipe_.topology, &recipe_.shape, recipe_.root, rank_, &builder);
    if (error_) rethrow_error();
    if (too_large_) refuse_as_too_large(recipe_);
    rethrow_out_of_memory(refusal);
    if (refusal != nullptr) {
      throw MalformedPlan{rank_, fmt::format("{} has no {} plan for rank {} of {}: {}", recipe_.name,
                                             recipe_.pattern->name, rank_, ranks(), refusal)};
    }
    if (!plan_.channels.empty() && plan_.channels.back().step_count == 0) plan_.channels.pop_back();
    return std::move(plan_);
  }

 private:
  struct Use {
    std::size_t channel;
    std::size_t step;
  };
  struct ScratchTile {
    std::size_t channel;
    std::uint32_t extent;
  };

  template <auto member, typename... Arguments>
  static void call_from_c(tutti_plan_builder_t* builder, Arguments... arguments) noexcept {
    auto& self = *static_cast<PlanCollector*>(builder->context);
    if (self.error_ || self.too_large_) return;
    try {
      (self.*member)(arguments...);
    } catch (...) {
      self.error_ = std::current_exception();
    }
  }

  /// Adds the place to a broken rule. A failed allocation passes through as it is.
  [[noreturn]] void rethrow_error() const {
    try {
      std::rethrow_exception(error_);
    } catch (const Error& error) {
      const std::string place = plan_.channels.empty()
                                    ? "first step"
                                    : fmt::format("channel {}, step {}", channel(), plan_.channels.back().step_count);
      throw MalformedPlan{rank_, fmt::format("{} has a bad {} plan on {} ranks: rank {}, {}: {}", recipe_.name,
                                             recipe_.pattern->name, ranks(), rank_, place, error.what())};
    }
  }

  template <typename... Arguments>
  [[noreturn]] static void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    fail(TUTTI_ERROR_MODULE, format, std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] std::size_t channel() const { return plan_.channels.size() - 1; }
  [[nodiscard]] std::int32_t ranks() const { return recipe_.topology->rank_count; }

  void add_channel() {
    if (plan_.channels.empty() || plan_.channels.back().step_count != 0) {
      plan_.channels.push_back({static_cast<std::uint32_t>(plan_.steps.size()), 0});
    }
  }

  void add_step(const tutti_step_t* pointer) {
    if (plan_.channels.empty()) refuse("add_step was called before add_channel");
    if (pointer == nullptr) refuse("the step is null");
    const tutti_step_t given = read_struct(pointer, "step");
    if (given.reserved != 0) refuse("the step's `reserved` is not zero");
    if (given.source_count == 0 || given.sources == nullptr) refuse("the step has no source");
    if (given.destination_count == 0 || given.destinations == nullptr) refuse("the step has no destination");
    const std::size_t operands = plan_.operands.size() + given.source_count + given.destination_count;
    if (operands > kMaxPlanOperands) refuse("the plan has more than {} operands", kMaxPlanOperands);
    const std::uint32_t run = std::max(given.run, 1U);
    if (run > std::max<std::uint64_t>(plan_.shape.longest_run, 1)) {
      refuse("the step has a run of {} blocks, but the shape's `longest_run` is {}", run, plan_.shape.longest_run);
    }
    plan_.block_operands += (operands - plan_.operands.size()) * run;
    too_large_ = plan_.block_operands > most_operands_;
    if (too_large_) return;
    if (given.part >= plan_.shape.parts) {
      refuse("part {} is out of range, since the shape has {}", given.part, plan_.shape.parts);
    }
    if (given.source_count > 1 && !recipe_.pattern->folds) {
      refuse("the step has {} sources, but this collective folds nothing", given.source_count);
    }

    PlanStep step{given.part,
                  0,
                  static_cast<std::uint32_t>(plan_.operands.size()),
                  given.source_count,
                  given.destination_count,
                  run,
                  std::clamp(given.width, 1U, run)};
    for (const auto& source : std::span{given.sources, given.source_count}) add_operand(step, source, true);
    for (const auto& target : std::span{given.destinations, given.destination_count}) add_operand(step, target, false);
    if (recipe_.pattern->uneven) step.block = checked_block(step, given.block);
    check_zero_copy(step);
    check_scratch(step);
    if (run > 1) check_places_apart(step);
    plan_.steps.push_back(step);
    ++plan_.channels.back().step_count;
  }

  void add_operand(const PlanStep& step, tutti_operand_t operand, bool is_source) {
    if (is_link(operand)) {
      check_link(operand, is_source);
    } else if (is_buffer(operand)) {
      check_buffer(operand, is_source, step.run);
    } else if (operand.kind != TUTTI_OPERAND_SCRATCH) {
      refuse("operand kind {} is unknown", operand.kind);
    }
    if (is_link(operand) || step.run == 1) {
      operand.stride = 0;
    } else if (operand.stride == 0) {
      operand.stride = static_cast<std::int32_t>(step.width);
    }
    if (!is_link(operand)) operand.tag = operand.wire = 0;
    operand.weight = std::max(operand.weight, 1U);
    plan_.operands.push_back(operand);
  }

  void check_buffer(const tutti_operand_t& buffer, bool is_source, std::uint32_t run) const {
    const bool is_input = buffer.kind == TUTTI_OPERAND_INPUT;
    if (is_input && !is_source) refuse("the input is a destination");
    const std::int32_t blocks = recipe_.blocks(is_input, rank_);
    if (buffer.index < 0 || buffer.index >= blocks) {
      refuse("{} block {} is out of range, since this rank has {}", is_input ? "input" : "output", buffer.index,
             blocks);
    }
    if (std::cmp_greater(run, blocks))
      refuse("a run of {} blocks exceeds the {}, which has {}", run, is_input ? "input" : "output", blocks);
  }

  void check_link(const tutti_operand_t& link, bool is_source) {
    if (link.index < 0 || link.index >= ranks()) refuse("peer {} is out of range for {} ranks", link.index, ranks());
    if (link.tag >= TUTTI_MAX_TAGS) refuse("tag {} is out of range; the last is {}", link.tag, TUTTI_MAX_TAGS - 1);
    if (link.wire >= kWireNames.size()) refuse("wire {} is unknown", link.wire);
    const char* wire = kWireNames.at(link.wire);
    if ((plan_.shape.wires & (1U << link.wire)) == 0) refuse("the {} wire is not among the shape's wires", wire);

    const Use now{channel(), plan_.steps.size()};
    const auto [use, is_new] = (is_source ? receiving_ : sending_).try_emplace(link_key(link.index, link), now);
    if (is_new) return;
    const char* direction = is_source ? "from" : "to";
    if (use->second.channel != now.channel) {
      refuse("the {} link {} rank {} with tag {} belongs to channel {}", wire, direction, link.index, link.tag,
             use->second.channel);
    }
    if (std::exchange(use->second.step, now.step) == now.step) {
      refuse("the {} link {} rank {} with tag {} appears twice", wire, direction, link.index, link.tag);
    }
  }

  /// Where blocks differ in length, a step must have exactly one.
  [[nodiscard]] std::int32_t checked_block(const PlanStep& step, std::int32_t block) const {
    std::optional<std::uint32_t> length;
    for (const tutti_operand_t& operand : all_operands(plan_, step)) {
      if (!is_buffer(operand)) continue;
      const std::uint32_t own = length_of(recipe_, rank_, operand);
      if (length.value_or(own) != own) refuse("the step joins blocks that may differ in length");
      length = own;
    }
    if (length) return 0;
    if (is_all_to_all_v(*recipe_.pattern)) refuse("the step names no input or output, so its length is unknown");
    if (block < 0 || block >= ranks()) refuse("`block` {} is out of range for {} ranks", block, ranks());
    return block;
  }

  void check_zero_copy(const PlanStep& step) const {
    const auto sources = plan_.sources(step);
    const auto targets = plan_.destinations(step);
    const auto is_pull = [](const tutti_operand_t& operand) { return is_link(operand, TUTTI_WIRE_PULL); };
    const auto is_push = [](const tutti_operand_t& operand) { return is_link(operand, TUTTI_WIRE_PUSH); };
    if (std::ranges::any_of(targets, is_pull) &&
        (sources.size() != 1 || !is_buffer(sources[0]) || !std::ranges::all_of(targets, is_pull))) {
      refuse("a step that sends on a pull link needs one input or output source, and only pull links as destinations");
    }
    if (std::ranges::any_of(sources, is_push) &&
        (sources.size() != 1 || targets.size() != 1 || targets[0].kind != TUTTI_OPERAND_OUTPUT)) {
      refuse("a step that receives on a push link needs it as its only source, and the output as its only destination");
    }
  }

  void check_scratch(const PlanStep& step) {
    std::uint32_t position = 0;
    for (const tutti_operand_t& operand : all_operands(plan_, step)) {
      const bool is_source = position++ < step.source_count;
      if (operand.kind != TUTTI_OPERAND_SCRATCH) continue;
      const std::uint32_t extent = extent_of(recipe_, rank_, plan_, step);
      for (std::uint32_t place = 0; place < step.run; ++place)
        use_scratch(index_at(operand, place, step.width, ranks()), extent, is_source);
    }
  }

  void use_scratch(std::int64_t index, std::uint32_t extent, bool is_source) {
    if (index < 0 || std::cmp_greater_equal(index, scratch_.size()))
      refuse("scratch tile {} is out of range, since the shape has {}", index, scratch_.size());
    std::optional<ScratchTile>& tile = scratch_[static_cast<std::size_t>(index)];
    if (tile && tile->channel != channel()) refuse("scratch tile {} belongs to channel {}", index, tile->channel);
    if (!is_source) {
      tile = ScratchTile{channel(), extent};
    } else if (!tile) {
      refuse("scratch tile {} is read before it is written", index);
    } else if (tile->extent != extent) {
      refuse("scratch tile {} was written for another part or block", index);
    }
  }

  /// A GPU works on all places of a run at once. In a call in place, input and output overlap only where one of them is
  /// a single block, and so in no run.
  void check_places_apart(const PlanStep& step) {
    constexpr std::uint32_t kUnwritten = ~0U;
    for (const tutti_operand_kind kind : {TUTTI_OPERAND_OUTPUT, TUTTI_OPERAND_SCRATCH}) {
      const bool is_output = kind == TUTTI_OPERAND_OUTPUT;
      std::vector<std::uint32_t> writers;
      const auto visit = [&](const tutti_operand_t& operand, bool writes) {
        if (operand.kind != kind) return;
        writers.resize(is_output ? static_cast<std::size_t>(ranks()) : scratch_.size(), kUnwritten);
        for (std::uint32_t place = 0; place < step.run; ++place) {
          const std::int64_t index = index_at(operand, place, step.width, ranks());
          std::uint32_t& writer = writers[static_cast<std::size_t>(index)];
          if (writer != kUnwritten && writer != place) {
            refuse("place {} of the run writes {} {}, which place {} uses too", writer,
                   is_output ? "output block" : "scratch tile", index, place);
          }
          if (writes) writer = place;
        }
      };
      for (const tutti_operand_t& target : plan_.destinations(step)) visit(target, true);
      for (const tutti_operand_t& source : plan_.sources(step)) visit(source, false);
    }
  }

  const PlanRecipe& recipe_;
  std::int32_t rank_;
  std::size_t most_operands_;
  Plan plan_;
  std::unordered_map<std::uint32_t, Use> sending_;
  std::unordered_map<std::uint32_t, Use> receiving_;
  std::vector<std::optional<ScratchTile>> scratch_;
  std::exception_ptr error_;
  bool too_large_ = false;
};

}  // namespace

Plan build_plan(const PlanRecipe& recipe, std::int32_t rank, std::size_t most_operands) {
  return PlanCollector{recipe, rank, most_operands}.collect();
}

void refuse_as_too_large(const PlanRecipe& recipe) {
  fail(TUTTI_ERROR_UNSUPPORTED, "the plans of {} for {} ranks are too large to verify; use fewer ranks", recipe.name,
       recipe.topology->rank_count);
}

void rethrow_out_of_memory(const char* reason) {
  const std::string_view text = reason != nullptr ? reason : "";
  if (text == "out of memory" || text == "out of host memory") throw std::bad_alloc{};
}

std::uint32_t extent_of(const PlanRecipe& recipe, std::int32_t rank, const Plan& plan, const PlanStep& step) {
  if (!recipe.pattern->uneven) return step.part;
  for (const tutti_operand_t& operand : all_operands(plan, step)) {
    if (is_buffer(operand)) return length_of(recipe, rank, operand);
  }
  return static_cast<std::uint32_t>(step.block);
}

}  // namespace tutti::exec
