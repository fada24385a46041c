#include "exec/kernel_v1/tables.hpp"

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"

namespace tutti::exec::v1 {
namespace {

constexpr std::uint32_t kWarp = 32;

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

}  // namespace

Tables::Tables(const Program& source, HomeMemory& memory) {
  const std::span channels{reinterpret_cast<const kit::Channel*>(source.words.data()), source.channel_count};
  const std::span steps{reinterpret_cast<const kit::Step*>(channels.data() + channels.size()), source.step_count};
  const std::vector<Assignment> assignments = assign_threads(channels, steps);

  std::vector<std::uint32_t> column_channels;
  for (std::uint32_t i = 0; i < channels.size(); ++i) {
    column_channels.insert(column_channels.end(), channels[i].columns, i);
    if (i != 0 && column_channels.size() > std::max(kWarp, source.column_count / 2)) continue;
    split_channel = i + 1;
    split_column = static_cast<std::uint32_t>(column_channels.size());
  }
  std::vector<std::uint64_t> words(source.words.begin(),
                                   source.words.end() - std::ssize(std::as_bytes(source.ports())) / 8);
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
  return {program, call.workspace, call.lane_states, {},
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
