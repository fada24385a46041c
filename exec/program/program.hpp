#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <unordered_map>
#include <vector>

#include "device/kit/abi/layout.hpp"
#include "exec/plan/geometry.hpp"
#include "exec/plan/plan.hpp"

namespace tutti::exec {

/// Names one end of a link.
struct PortName {
  std::int32_t peer = 0;
  Family family = Family::kTransfer;
  std::uint8_t tag = 0;
  bool sends = false;  ///< Data leaves through it.

  [[nodiscard]] std::uint64_t key() const {
    return static_cast<std::uint64_t>(peer) << 32U | link() << 1U | (sends ? 1U : 0U);
  }
  [[nodiscard]] std::uint32_t link() const { return static_cast<std::uint32_t>(family) << 8U | tag; }
};

/// A plan with its links connected, in the form that lanes read.
struct Program {
  std::vector<std::uint64_t> words;
  std::uint32_t channel_count = 0;
  std::uint32_t step_count = 0;
  std::uint32_t operand_count = 0;
  std::uint32_t port_count = 0;
  std::uint32_t column_count = 0;
  std::uint64_t resident = 0;  ///< Its copy in the home's memory; 0 if it travels with each launch.

  [[nodiscard]] std::span<const kit::Port> ports() const {
    return {reinterpret_cast<const kit::Port*>(words.data() + words.size()) - port_count, port_count};
  }
  void describe_in(kit::Call& call) const;
};

/// Pads the items to a whole word.
template <typename T>
void append_words(std::vector<std::uint64_t>& words, std::span<const T> items) {
  const std::size_t end = words.size();
  words.resize(end + ((items.size_bytes() + 7) / 8));
  if (!items.empty()) std::memcpy(&words[end], items.data(), items.size_bytes());
}

class ProgramBuilder {
 public:
  /// `measure` is the buffer whose blocks give the length of a step that touches neither.
  void add_plan(const Plan& plan, const Geometry& geometry, tutti_operand_kind measure);
  /// Passes the signature round the ranks, for plans whose own messages do not.
  void add_check(std::int32_t previous, std::int32_t next);
  /// A channel that sends `count` input blocks, or receives as many output blocks, from `first` on. Some may be
  /// `flagged`.
  void add_transfers(std::int32_t peer, bool sends, std::uint32_t first, std::uint32_t count, bool flagged);
  /// A channel that copies `count` input blocks to output blocks.
  void add_copies(std::uint32_t first_input, std::uint32_t first_output, std::uint32_t count);

  [[nodiscard]] std::span<const PortName> port_names() const { return names_; }
  /// All but the ports, which the caller appends once they are connected.
  [[nodiscard]] Program finish() const;

 private:
  [[nodiscard]] kit::Operand link(const PortName& name);
  void add_channel(std::uint32_t first_step, std::uint32_t messages, std::uint32_t columns);
  void add_single_step(kit::Step step, std::span<const kit::Operand> operands, std::uint32_t messages);

  std::vector<kit::Channel> channels_;
  std::vector<kit::Step> steps_;
  std::vector<kit::Operand> operands_;
  std::vector<PortName> names_;
  std::unordered_map<std::uint64_t, std::uint32_t> port_indexes_;
  std::uint32_t column_count_ = 0;
};

}  // namespace tutti::exec
