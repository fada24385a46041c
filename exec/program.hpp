#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "device/kit/layout.hpp"
#include "exec/duties.hpp"
#include "exec/plan/plan.hpp"
#include "exec/ports.hpp"

namespace tutti::exec {

/// A plan with its links connected, in the form that lanes read.
struct Program {
  std::vector<std::uint64_t> words;
  std::uint32_t channel_count = 0;
  std::uint32_t step_count = 0;
  std::uint32_t operand_count = 0;
  std::uint32_t port_count = 0;
  std::uint32_t seat_count = 0;
  std::uint32_t split_channel = 0;
  std::uint32_t split_seat = 0;
  bool has_duties = false;
  bool wakes_itself = false;
  Errands errands;
  std::uint64_t resident_errands = 0;
  std::uint64_t resume = 0;    ///< Where a collective in phases keeps its place; they run one at a time.
  std::uint64_t resident = 0;  ///< Its copy in the home's memory; 0 if it travels with each launch.

  void describe_in(kit::Call& call) const;
};

class ProgramBuilder {
 public:
  /// `measure` is the buffer whose blocks give the length of a step that touches neither.
  void add_plan(const Plan& plan, tutti_operand_kind measure);
  /// Passes the signature round the ranks, for plans whose own messages do not.
  void add_check(std::int32_t previous, std::int32_t next);
  /// A channel that sends `count` input blocks, or receives as many output blocks, from `first` on.
  void add_transfers(std::int32_t peer, bool sends, std::uint32_t first, std::uint32_t count);
  /// A channel that copies `count` input blocks to output blocks.
  void add_copies(std::uint32_t first_input, std::uint32_t first_output, std::uint32_t count);

  /// Connects the links that are new. `ports` may be null if there are no links.
  [[nodiscard]] Program finish(Ports* ports, bool with_errands = false) const;

 private:
  [[nodiscard]] kit::Operand link(const PortName& name);
  void add_channel(std::uint32_t first_step, std::uint32_t messages, std::uint32_t seats);
  void add_single_step(kit::Step step, std::span<const kit::Operand> operands, std::uint32_t messages);

  std::vector<kit::Channel> channels_;
  std::vector<kit::Step> steps_;
  std::vector<kit::Operand> operands_;
  std::vector<PortName> names_;
  std::unordered_map<std::uint64_t, std::uint32_t> port_indexes_;
  std::vector<std::uint32_t> seat_channels_;
};

}  // namespace tutti::exec
