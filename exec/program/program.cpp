#include "exec/program/program.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace tutti::exec {
namespace {

kit::Operand local_operand(std::uint32_t kind, std::uint32_t index) { return {index, 1, kind & 0xffU}; }

}  // namespace

void Program::describe_in(kit::Call& call) const {
  call.program = resident;
  call.program_words = static_cast<std::uint32_t>(words.size());
  call.channel_count = channel_count;
  call.step_count = step_count;
  call.operand_count = operand_count;
  call.port_count = port_count;
  call.column_count = column_count;
}

kit::Operand ProgramBuilder::link(const PortName& name) {
  const auto [found, is_new] = port_indexes_.emplace(name.key(), names_.size());
  if (is_new) names_.push_back(name);
  return local_operand(TUTTI_OPERAND_LINK, found->second);
}

void ProgramBuilder::add_plan(const Plan& plan, const Geometry& geometry, tutti_operand_kind measure) {
  for (const PlanChannel& channel : plan.channels) {
    const auto first_step = static_cast<std::uint32_t>(steps_.size());
    std::uint32_t widest = 0;
    for (const PlanStep& given : std::span{plan.steps}.subspan(channel.first_step, channel.step_count)) {
      kit::Step step{.first_operand = static_cast<std::uint32_t>(operands_.size()),
                     .source_count = given.source_count,
                     .operand_count = given.source_count + given.destination_count,
                     .part = given.part,
                     .block = static_cast<std::uint32_t>(given.block),
                     .measure = static_cast<std::uint8_t>(measure)};
      bool measured = false;
      for (std::uint32_t i = 0; i < step.operand_count; ++i) {
        const tutti_operand_t& operand = plan.operands[given.first_operand + i];
        const bool is_source = i < step.source_count;
        kit::Operand placed = local_operand(operand.kind, static_cast<std::uint32_t>(operand.index));
        if (operand.kind == TUTTI_OPERAND_LINK) {
          const auto wire = static_cast<tutti_wire>(operand.wire);
          placed = link(
              {operand.index, geometry.family(plan.shape, wire), static_cast<std::uint8_t>(operand.tag), !is_source});
          step.wires |= static_cast<std::uint8_t>(1U << wire);
          if (wire == (is_source ? TUTTI_WIRE_PUSH : TUTTI_WIRE_PULL)) step.lends = 1;
        } else if (operand.kind != TUTTI_OPERAND_SCRATCH && !measured) {
          step.measure = operand.kind;
          step.block = placed.index;
          measured = true;
        }
        placed.weight = operand.weight & 0xffffffU;
        if (is_source) step.weight += operand.weight;
        operands_.push_back(placed);
      }
      if (given.run > 1) {
        step.run = given.run;
        for (const tutti_operand_t& operand : std::span{plan.operands}.subspan(given.first_operand, step.operand_count))
          operands_.push_back(std::bit_cast<kit::Operand>(kit::Spacing{operand.stride, given.width}));
      }
      widest = std::max(widest, step.operand_count);
      steps_.push_back(step);
    }
    if (channel.step_count != 0) add_channel(first_step, 1, widest);
  }
}

/// It has the steps from `first_step` on.
void ProgramBuilder::add_channel(std::uint32_t first_step, std::uint32_t messages, std::uint32_t columns) {
  channels_.push_back(
      {first_step, static_cast<std::uint32_t>(steps_.size()) - first_step, messages, column_count_, columns});
  column_count_ += columns;
}

void ProgramBuilder::add_single_step(kit::Step step, std::span<const kit::Operand> operands, std::uint32_t messages) {
  step.first_operand = static_cast<std::uint32_t>(operands_.size());
  step.operand_count = static_cast<std::uint32_t>(operands.size());
  steps_.push_back(step);
  operands_.insert(operands_.end(), operands.begin(), operands.end());
  add_channel(static_cast<std::uint32_t>(steps_.size()) - 1, messages, step.operand_count);
}

void ProgramBuilder::add_check(std::int32_t previous, std::int32_t next) {
  add_single_step({.source_count = 0, .wires = kit::kFlagged, .empty = 1},
                  std::array{link({next, Family::kCheck, 0, true})}, 1);
  add_single_step({.source_count = 1, .wires = kit::kFlagged, .empty = 1},
                  std::array{link({previous, Family::kCheck, 0, false})}, 1);
}

void ProgramBuilder::add_transfers(std::int32_t peer, bool sends, std::uint32_t first, std::uint32_t count,
                                   bool flagged) {
  const auto wires = static_cast<std::uint8_t>(kit::kBulk | (flagged ? kit::kFlagged : 0));
  const std::uint8_t kind = sends ? TUTTI_OPERAND_INPUT : TUTTI_OPERAND_OUTPUT;
  const kit::Operand buffer = local_operand(kind, first);
  const kit::Operand port = link({peer, Family::kTransfer, 0, sends});
  add_single_step({.source_count = 1, .block = first, .weight = 1, .measure = kind, .wires = wires},
                  sends ? std::array{buffer, port} : std::array{port, buffer}, count);
}

void ProgramBuilder::add_copies(std::uint32_t first_input, std::uint32_t first_output, std::uint32_t count) {
  add_single_step(
      {.source_count = 1, .block = first_input, .weight = 1, .measure = TUTTI_OPERAND_INPUT},
      std::array{local_operand(TUTTI_OPERAND_INPUT, first_input), local_operand(TUTTI_OPERAND_OUTPUT, first_output)},
      count);
}

Program ProgramBuilder::finish() const {
  Program program{.channel_count = static_cast<std::uint32_t>(channels_.size()),
                  .step_count = static_cast<std::uint32_t>(steps_.size()),
                  .operand_count = static_cast<std::uint32_t>(operands_.size()),
                  .port_count = static_cast<std::uint32_t>(names_.size()),
                  .column_count = column_count_};
  program.words.reserve((std::span{channels_}.size_bytes() + std::span{steps_}.size_bytes() +
                         std::span{operands_}.size_bytes() + (names_.size() * sizeof(kit::Port))) /
                        8);
  append_words<kit::Channel>(program.words, channels_);
  append_words<kit::Step>(program.words, steps_);
  append_words<kit::Operand>(program.words, operands_);
  return program;
}

}  // namespace tutti::exec
