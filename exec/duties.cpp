#include "exec/duties.hpp"

#include <algorithm>
#include <cstring>

#include "device/kit/lane.hpp"

namespace tutti::exec {
namespace {

constexpr std::uint32_t kWarp = kit::kDuties / kit::kSchedulers;

std::uint8_t leg_of(std::span<const kit::Operand> operands, std::span<const kit::Port> ports) {
  bool waits = false;
  bool passes_on = false;
  for (const kit::Operand& operand : operands) {
    if (operand.kind != TUTTI_OPERAND_LINK) continue;
    const kit::Port& port = ports[operand.index];
    waits = waits || port.writes == 0;
    passes_on = passes_on || port.writes != 0 || port.wire == TUTTI_WIRE_PUSH;
  }
  return waits ? (passes_on ? 1 : 2) : 0;
}

}  // namespace

std::vector<kit::Duty> assign_duties(std::span<const kit::Channel> channels, std::span<const kit::Step> steps) {
  std::vector<std::uint32_t> first_threads;
  std::uint32_t next = 0;
  for (const kit::Step& step : steps) {
    if ((next % kWarp) + step.operand_count > kWarp) next += kWarp - (next % kWarp);
    first_threads.push_back(next);
    next += step.operand_count;
    if (next > kit::kDuties || step.operand_count > kWarp) return {};
  }
  std::vector<kit::Duty> duties(kit::kDuties);
  for (const kit::Channel& channel : channels) {
    if (channel.messages != 1) return {};
    for (std::uint32_t i = 0; i < channel.step_count; ++i) {
      const std::uint32_t step = channel.first_step + i;
      const std::uint32_t before = channel.first_step + ((i + channel.step_count - 1) % channel.step_count);
      const unsigned flags = kit::kOnDuty | (i == 0 ? kit::kFirstStep : 0) | (before == step ? kit::kOnlyStep : 0);
      for (std::uint32_t place = 0; place < steps[step].operand_count; ++place) {
        duties[first_threads[step] + place] = {static_cast<std::uint8_t>(step), static_cast<std::uint8_t>(place),
                                               static_cast<std::uint8_t>(first_threads[before]),
                                               static_cast<std::uint8_t>(flags)};
      }
    }
  }
  return duties;
}

Errands assign_errands(std::span<const kit::Duty> duties, std::span<const kit::Step> steps,
                       std::span<const kit::Operand> operands, std::span<const kit::Port> ports) {
  const auto count = [&](std::uint32_t kind) {
    return std::count_if(operands.begin(), operands.end(), [&](const kit::Operand& each) { return each.kind == kind; });
  };
  if (duties.empty() || count(TUTTI_OPERAND_LINK) != std::ssize(ports) || count(TUTTI_OPERAND_SCRATCH) != 0) return {};

  std::vector<kit::Errand> errands(kit::kDuties, kit::Errand{.leg = kit::kLegs});
  for (std::uint32_t thread = 0; thread < kit::kDuties; ++thread) {
    const kit::Duty& duty = duties[thread];
    if (duty.flags == 0) continue;
    const kit::Step& step = steps[duty.step];
    const auto own = operands.subspan(step.first_operand, step.operand_count);
    const bool linked = own[duty.place].kind == TUTTI_OPERAND_LINK;
    kit::Errand& errand =
        errands[thread] = {.part = step.part,
                           .step_threads = (~0U >> (kWarp - step.operand_count)) << ((thread % kWarp) - duty.place),
                           .empty = step.empty,
                           .leg = leg_of(own, ports),
                           .step = duty.step,
                           .source_count = static_cast<std::uint8_t>(step.source_count),
                           .operand_count = static_cast<std::uint8_t>(step.operand_count)};
    // A later step might overwrite a tile before its loan is back.
    const bool follows = (duty.flags & kit::kFirstStep) == 0;
    if (follows && (errands[duty.after].leg >= errand.leg || steps[errands[duty.after].step].lends != 0)) return {};
    if (!linked || step.lends != 0) {
      const kit::Operand& buffer = linked ? own[own[0].kind == TUTTI_OPERAND_LINK ? 1 : 0] : own[duty.place];
      errand.buffer = buffer.kind;
      errand.block = buffer.index;
    }
    if (linked) {
      const kit::Port& port = ports[own[duty.place].index];
      errand.end = kit::end_of(port, own[duty.place].index, 0);
      errand.states = port.states;
      errand.lane_bytes = port.lane_bytes;
    }
  }

  Errands result;
  std::uint8_t jobs = 0;
  for (std::uint32_t leg = 0; leg < kit::kLegs; ++leg) {
    for (std::uint32_t thread = 0; thread < kit::kDuties; ++thread) {
      kit::Errand& errand = errands[thread];
      if (errand.leg != leg || duties[thread].place != 0) continue;
      result.legs.at(leg) |= kit::kLegHasSteps;
      if (steps[errand.step].lends != 0 || errand.empty != 0) continue;
      errand.leads = 1;
      for (kit::Errand& each : std::span{errands}.subspan(thread, errand.operand_count)) each.job = jobs;
      ++jobs;
      ++result.legs.at(leg);
    }
  }
  result.words.resize(errands.size() * sizeof(kit::Errand) / 8);
  std::memcpy(result.words.data(), errands.data(), 8 * result.words.size());
  return result;
}

}  // namespace tutti::exec
