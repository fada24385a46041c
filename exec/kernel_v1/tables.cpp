#include "exec/kernel_v1/tables.hpp"

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"
#include "device/kit/detail/lane.hpp"

namespace tutti::exec::v1 {
namespace {

constexpr std::uint32_t kWarp = 32;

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

/// Empty unless each step's operands can have threads in one warp.
std::vector<Assignment> assign_threads(std::span<const kit::Channel> channels, std::span<const kit::Step> steps) {
  std::vector<std::uint32_t> first_threads;
  std::uint32_t next = 0;
  for (const kit::Step& step : steps) {
    if ((next % kWarp) + step.operand_count > kWarp) next += kWarp - (next % kWarp);
    first_threads.push_back(next);
    next += step.operand_count;
    if (next > kit::kSchedulerThreads || step.operand_count > kWarp) return {};
  }
  std::vector<Assignment> assignments(kit::kSchedulerThreads);
  for (const kit::Channel& channel : channels) {
    if (channel.messages != 1) return {};
    for (std::uint32_t i = 0; i < channel.step_count; ++i) {
      const std::uint32_t step = channel.first_step + i;
      const std::uint32_t before = channel.first_step + ((i + channel.step_count - 1) % channel.step_count);
      const unsigned flags = kHasOperand | (i == 0 ? kFirstStep : 0) | (before == step ? kOnlyStep : 0);
      for (std::uint32_t place = 0; place < steps[step].operand_count; ++place) {
        assignments[first_threads[step] + place] = {static_cast<std::uint8_t>(step), static_cast<std::uint8_t>(place),
                                                    static_cast<std::uint8_t>(first_threads[before]),
                                                    static_cast<std::uint8_t>(flags)};
      }
    }
  }
  return assignments;
}

/// Empty unless each link carries one message a tile, no step uses scratch, and legs keep each channel's order.
std::vector<kit::SprintOperand> assign_legs(kit::SprintTable& table, std::span<const Assignment> assignments,
                                            std::span<const kit::Step> steps, std::span<const kit::Operand> operands,
                                            std::span<const kit::Port> ports) {
  const auto count = [&](std::uint32_t kind) {
    return std::count_if(operands.begin(), operands.end(), [&](const kit::Operand& each) { return each.kind == kind; });
  };
  if (assignments.empty() || ports.empty() || count(TUTTI_OPERAND_LINK) != std::ssize(ports) ||
      count(TUTTI_OPERAND_SCRATCH) != 0)
    return {};

  std::vector<kit::SprintOperand> assigned(kit::kSchedulerThreads, kit::SprintOperand{.leg = kit::kLegs});
  for (std::uint32_t thread = 0; thread < kit::kSchedulerThreads; ++thread) {
    const Assignment& own = assignments[thread];
    if (own.flags == 0) continue;
    const kit::Step& step = steps[own.step];
    const auto step_operands = operands.subspan(step.first_operand, step.operand_count);
    const bool linked = step_operands[own.place].kind == TUTTI_OPERAND_LINK;
    kit::SprintOperand& entry =
        assigned[thread] = {.part = step.part,
                            .step_threads = (~0U >> (kWarp - step.operand_count)) << ((thread % kWarp) - own.place),
                            .empty = step.empty,
                            .leg = leg_of(step_operands, ports),
                            .step = own.step,
                            .source_count = static_cast<std::uint8_t>(step.source_count),
                            .operand_count = static_cast<std::uint8_t>(step.operand_count)};
    // A later step might overwrite a tile before its loan is back.
    const bool follows = (own.flags & kFirstStep) == 0;
    if (follows && (assigned[own.after].leg >= entry.leg || steps[assigned[own.after].step].lends != 0)) return {};
    if (!linked || step.lends != 0) {
      const kit::Operand& buffer =
          linked ? step_operands[step_operands[0].kind == TUTTI_OPERAND_LINK ? 1 : 0] : step_operands[own.place];
      entry.buffer = buffer.kind;
      entry.block = buffer.index;
    }
    if (linked) {
      const kit::Port& port = ports[step_operands[own.place].index];
      entry.end = kit::end_of(port, step_operands[own.place].index, 0);
      entry.states = port.states;
      entry.lane_bytes = port.lane_bytes;
    }
  }

  std::uint8_t works = 0;
  for (std::uint32_t leg = 0; leg < kit::kLegs; ++leg) {
    for (std::uint32_t thread = 0; thread < kit::kSchedulerThreads; ++thread) {
      kit::SprintOperand& entry = assigned[thread];
      if (entry.leg != leg || assignments[thread].place != 0) continue;
      table.legs[leg] |= kit::kLegHasSteps;
      if (steps[entry.step].lends != 0 || entry.empty != 0) continue;
      entry.leads = 1;
      for (kit::SprintOperand& each : std::span{assigned}.subspan(thread, entry.operand_count)) each.work = works;
      ++works;
      ++table.legs[leg];
    }
  }
  return assigned;
}

}  // namespace

Tables::Tables(const Program& source, bool for_v1_kernel, HomeMemory& memory) {
  const std::span channels{reinterpret_cast<const kit::Channel*>(source.words.data()), source.channel_count};
  const std::span steps{reinterpret_cast<const kit::Step*>(channels.data() + channels.size()), source.step_count};
  const std::span operands{reinterpret_cast<const kit::Operand*>(steps.data() + steps.size()), source.operand_count};
  const std::vector<Assignment> assignments = assign_threads(channels, steps);
  std::vector<std::uint64_t> words;
  append_words<kit::SprintOperand>(words, assign_legs(sprint, assignments, steps, operands, source.ports()));
  if (!words.empty()) sprint.operands = memory.store(words);
  if (!for_v1_kernel) return;

  std::vector<std::uint32_t> column_channels;
  for (std::uint32_t i = 0; i < channels.size(); ++i) {
    column_channels.insert(column_channels.end(), channels[i].columns, i);
    if (i != 0 && column_channels.size() > std::max(kWarp, source.column_count / 2)) continue;
    split_channel = i + 1;
    split_column = static_cast<std::uint32_t>(column_channels.size());
  }
  words.assign(source.words.begin(), source.words.end() - std::ssize(std::as_bytes(source.ports())) / 8);
  append_words<std::uint32_t>(words, column_channels);
  append_words<Assignment>(words, assignments);
  append_words(words, source.ports());
  program = memory.store(words);
  program_words = static_cast<std::uint32_t>(words.size());
  has_assignments = !assignments.empty();
}

Call Tables::translate(const kit::Call& call) const {
  // A channel's steps go through their tiles together, which needs them to be about as long as each other.
  const bool assigns = has_assignments && (call.step_count == call.channel_count || (call.flags & kit::kUneven) == 0);
  std::uint32_t next = sizeof(Call) + (sizeof(kit::Extent) * (call.extent_counts[0] + call.extent_counts[1]));
  const auto place = [&](std::uint32_t count, std::uint32_t bytes_each) {
    return std::exchange(next, static_cast<std::uint32_t>(round_up(next + (count * bytes_each), 16)));
  };
  const std::uint32_t states = std::max(call.column_count, kit::kSchedulerThreads);
  const Workspace layout{.program = place(program_words, 8),
                         .port_states = place(call.port_count, 16),
                         .operand_states = place(states, 64),
                         .static_operands = place(assigns ? kit::kSchedulerThreads : 0, 80),
                         .accesses = place(2 * states, 16),
                         .works = place(4 * call.channel_count, 32),
                         .signals = place(2 * call.column_count, 32),
                         .channel_states = place(call.channel_count, 64),
                         .end = next};
  using std::to_array;
  // clang-format off
  return {program, call.workspace, call.lane_states, sprint.operands, to_array(sprint.legs),
          program_words, call.port_count, call.channel_count, call.column_count, layout,
          call.step_count, call.operand_count, split_channel, split_column,
          to_array(call.extent_counts), to_array(call.buffers), call.block_bytes, call.part_bytes,
          call.tile_bytes, call.lanes, call.lane_reciprocal, call.flags | (assigns ? kUsesAssignments : 0),
          call.stamp, call.rank_count, call.dtype, call.op,
          call.element_bytes, call.variant, call.granule_bytes, call.wire_bytes,
          call.prescale, call.scratch, call.counter_start, call.status, call.id, call.timeout_nanoseconds,
          call.resume, call.doorbell,
          to_array(call.dynamic_counts), to_array(call.dynamic_offsets), to_array(call.capacities),
          call.home_state, to_array(call.operands), to_array(call.arguments)};
  // clang-format on
}

}  // namespace tutti::exec::v1
