#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "core/agreement.hpp"
#include "core/call.hpp"
#include "exec/executor.hpp"

namespace tutti::core {

/// Takes one rank's collectives from arguments to tasks: selects, plans and connects, each only once.
class Dispatcher {
 public:
  Dispatcher(const Agreement& agreement, const Settings& settings, exec::Executor& executor);

  /// Fills `task`, whose memory it reuses. A GPU rank's context must be current.
  void prepare(const CallArguments& call, const tutti_options_t& options, exec::Task& task);

 private:
  /// All that selection looks at.
  struct SelectionKey {
    std::string texts;  ///< The collective, the algorithm and the parameters, each with its terminator.
    const Pattern* pattern = nullptr;
    std::uint64_t count = 0;
    tutti_dtype_t dtype = 0;
    tutti_op_t op = 0;
    std::int32_t root = 0;
    std::uint32_t flags = 0;
    std::uint32_t max_blocks = 0;
    bool operator==(const SelectionKey&) const = default;
  };
  struct SelectionKeyHash {
    std::size_t operator()(const SelectionKey& key) const;
  };
  /// A task with everything but its buffers.
  struct Choice {
    exec::Task task;
    const Algorithm* algorithm = nullptr;
    std::uint32_t wires = 0;
  };
  struct ModuleState {
    std::shared_ptr<void> state;
    std::uint64_t home_state = 0;
  };
  /// All that a module's `plan` is told: the variant, the root, and every byte of the shape.
  using PlanKey = std::tuple<const Algorithm*, std::int32_t, std::array<std::byte, sizeof(tutti_shape_t)>>;

  [[nodiscard]] tutti_call_facts_t facts_of(const CallArguments& call, const tutti_options_t& options,
                                            std::uint64_t count);
  [[nodiscard]] const Choice& choose(const tutti_call_facts_t& facts, const Pattern& pattern,
                                     const tutti_options_t& options);
  [[nodiscard]] Choice make_choice(const tutti_call_facts_t& facts, const Hints& hints);
  [[nodiscard]] std::shared_ptr<const exec::Program> program_of(const Candidate& candidate, std::int32_t root);
  void bind_buffers(const CallArguments& call, const tutti_options_t& options, const BufferRanges& ranges,
                    const Choice& choice, exec::Task& task) const;
  void bind_extras(const CallArguments& call, const tutti_options_t& options, const tutti_call_facts_t& facts,
                   const Choice& choice, exec::Task& task) const;
  [[nodiscard]] std::uint64_t reachable(const void* pointer, const char* what) const;

  const Agreement& agreement_;
  const Model& model_;
  const Settings& settings_;
  exec::Executor& executor_;
  bool one_address_space_;
  std::map<const Module*, ModuleState> states_;
  SelectionKey key_;  // Kept for its memory.
  std::unordered_map<SelectionKey, Choice, SelectionKeyHash> choices_;
  const std::pair<const SelectionKey, Choice>* last_choice_ = nullptr;
  std::map<PlanKey, std::shared_ptr<const exec::Program>> programs_;
  std::vector<tutti_param_t> sorted_params_;
  exec::SharedArea scratch_;
};

}  // namespace tutti::core
