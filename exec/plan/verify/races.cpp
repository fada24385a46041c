#include <algorithm>
#include <utility>

#include "exec/plan/verify/cells.hpp"
#include "exec/plan/verify/verifier.hpp"

namespace tutti::exec {
namespace {

/// Visits the steps that are sure to end before `id` does. Steps of other extents may be skipped, and queues may be
/// deep, so neither their messages nor a wait for room count.
template <typename Visit>
void for_each_cause(const GlobalPlan& plans, StepId id, Visit visit) {
  const GlobalStep& step = plans.steps()[id];
  const auto visit_some = [&](StepId cause) {
    if (cause != kNoStep) visit(cause);
  };
  visit_some(step.previous);
  const auto operands = plans.operands(id);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!is_link(operands[i])) continue;
    if (is_zero_copy(operands[i]) && !step.passive) {
      visit_some(plans.steps()[operands[i].partner].previous);  // The offer follows that step.
    } else if (step.passive || i < step.source_count) {
      visit(operands[i].partner);
    }
  }
}

/// Two accesses to one cell, of which at least one writes.
struct Conflict {
  StepId earlier;
  StepId later;
  Cell cell;  ///< An input cell stands for the output cell that overlaps it in place.
  bool earlier_writes;
  bool later_writes;
};

class RaceFinder {
 public:
  RaceFinder(const GlobalPlan& plans, std::span<const StepId> order, SearchBudget& budget)
      : plans_{plans}, order_{order}, budget_{budget}, history_{plans} {}

  void run() {
    for (const StepId id : order_) {
      if (plans_.steps()[id].passive) continue;
      for (std::uint32_t place = 0; place < plans_.steps()[id].run; ++place) access(id, place);
    }
    if (!open_.empty()) settle_open_conflicts();
  }

 private:
  static constexpr std::uint32_t kNoRead = ~0U;
  static constexpr std::size_t kNearSteps = 16;
  static constexpr std::size_t kConflictsAtOnce = 64;

  struct Read {
    StepId step;
    std::uint32_t next;
  };
  struct History {
    StepId write = kNoStep;
    std::uint32_t reads = kNoRead;        ///< Since `write`.
    std::uint32_t input_reads = kNoRead;  ///< Of the input cell that overlaps this one in place.
    StepId input_overwrite = kNoStep;
  };

  /// The cell of the other buffer that is the same memory in a call in place.
  [[nodiscard]] std::optional<Cell> overlap_of(const Cell& cell) const {
    const Pattern& pattern = *plans_.recipe().pattern;
    if (pattern.input == Blocks::kPerRank && pattern.output == Blocks::kPerRank) return std::nullopt;
    const auto own_block = [&](bool is_input) {
      const std::int32_t blocks = plans_.recipe().blocks(is_input, cell.rank);
      return blocks > 1 ? cell.rank : blocks - 1;
    };
    const std::int32_t block = own_block(!cell.is_input);
    if (block < 0 || cell.block != own_block(cell.is_input)) return std::nullopt;
    return Cell{cell.rank, !cell.is_input, block, cell.part};
  }

  void access(StepId id, std::uint32_t place) {
    for (const GlobalOperand& source : plans_.sources(id)) {
      if (const auto cell = cell_of(plans_, id, source, place)) read(*cell, id);
    }
    for (const GlobalOperand& destination : plans_.destinations(id)) {
      if (const auto cell = cell_of(plans_, id, destination, place)) write(*cell, id, place);
    }
  }

  void note_read(std::uint32_t& list, StepId id) {
    if (list != kNoRead && same_channel(reads_[list].step, id)) {
      reads_[list].step = id;
    } else {
      reads_.push_back({id, std::exchange(list, static_cast<std::uint32_t>(reads_.size()))});
    }
  }

  void read(const Cell& cell, StepId id) {
    if (!cell.is_input) {
      History& history = history_[cell];
      if (history.write != kNoStep) require_order({history.write, id, cell, true, false});
      note_read(history.reads, id);
    } else if (const auto output = overlap_of(cell)) {
      History& history = history_[*output];
      if (history.input_overwrite != kNoStep) {
        plans_.reject("a race in place", fmt::format("{} reads {}, which {} may have overwritten", plans_.locate(id),
                                                     cell.name(), plans_.locate(history.input_overwrite)));
      }
      note_read(history.input_reads, id);
    }
  }

  void follow_reads(std::uint32_t& list, const Cell& cell, StepId writer) {
    for (auto entry = std::exchange(list, kNoRead); entry != kNoRead; entry = reads_[entry].next) {
      require_order({reads_[entry].step, writer, cell, false, true});
    }
  }

  void write(const Cell& cell, StepId id, std::uint32_t place) {
    History& history = history_[cell];
    if (history.write != kNoStep) require_order({history.write, id, cell, true, true});
    follow_reads(history.reads, cell, id);
    history.write = id;

    const auto input = overlap_of(cell);
    // A copy onto itself changes nothing, unless a reduction's prescale factor applies.
    if (!input || (!plans_.recipe().pattern->folds && cell_of(plans_, id, plans_.sources(id)[0], place) == input))
      return;
    follow_reads(history.input_reads, *input, id);
    history.input_overwrite = id;
  }

  [[nodiscard]] bool same_channel(StepId a, StepId b) const {
    return plans_.steps()[a].channel == plans_.steps()[b].channel;
  }

  /// Most conflicts are ordered by their channel or by a few messages. The others are kept for a full search.
  void require_order(const Conflict& conflict) {
    if (budget_.exhausted()) return;
    near_.assign(1, conflict.later);
    for (std::size_t i = 0; i < near_.size(); ++i) {
      if (near_[i] >= conflict.earlier && same_channel(near_[i], conflict.earlier)) return;
      if (near_.size() >= kNearSteps) continue;
      budget_.spend(plans_.operands(near_[i]).size());
      for_each_cause(plans_, near_[i], [this](StepId cause) { near_.push_back(cause); });
    }
    open_.push_back(conflict);
  }

  /// Follows 64 conflicts at a time, as a bit each, through the steps between their accesses.
  void settle_open_conflicts() {
    std::vector<StepId> sorted{order_.begin(), order_.end()};
    std::ranges::stable_sort(sorted, {}, [this](StepId id) { return plans_.steps()[id].extent; });
    std::vector<std::uint32_t> position(sorted.size());
    for (std::uint32_t i = 0; i < sorted.size(); ++i) position[sorted[i]] = i;
    std::ranges::stable_sort(open_, {}, [&](const Conflict& conflict) { return position[conflict.earlier]; });

    std::vector<std::uint64_t> follows;
    for (std::span rest{open_}; !rest.empty() && !budget_.exhausted();) {
      const auto chunk = rest.first(std::min(rest.size(), kConflictsAtOnce));
      rest = rest.subspan(chunk.size());
      const std::uint32_t first = position[chunk[0].earlier];
      std::uint32_t last = first;
      for (const Conflict& conflict : chunk) last = std::max(last, position[conflict.later]);

      follows.assign(last - first + 1, 0);
      for (std::size_t bit = 0; bit < chunk.size(); ++bit) follows[position[chunk[bit].earlier] - first] |= 1ULL << bit;
      for (std::uint32_t i = first; i <= last; ++i) {
        budget_.spend(plans_.operands(sorted[i]).size());
        for_each_cause(plans_, sorted[i], [&](StepId cause) {
          if (position[cause] >= first) follows[i - first] |= follows[position[cause] - first];
        });
      }
      for (std::size_t bit = 0; bit < chunk.size(); ++bit) {
        if ((follows[position[chunk[bit].later] - first] & (1ULL << bit)) == 0) report(chunk[bit]);
      }
    }
  }

  [[noreturn]] void report(const Conflict& conflict) const {
    const auto verb = [](bool writes) { return writes ? "writes" : "reads"; };
    plans_.reject(conflict.cell.is_input ? "a race in place" : "a race",
                  fmt::format("{} {} {} and {} {} it, but no chain of messages of that part orders them",
                              plans_.locate(conflict.earlier), verb(conflict.earlier_writes), conflict.cell.name(),
                              plans_.locate(conflict.later), verb(conflict.later_writes)));
  }

  const GlobalPlan& plans_;
  std::span<const StepId> order_;
  SearchBudget& budget_;
  OutputCells<History> history_;
  std::vector<Read> reads_;
  std::vector<StepId> near_;
  std::vector<Conflict> open_;
};

}  // namespace

void check_races(const GlobalPlan& plans, std::span<const StepId> order, SearchBudget& budget) {
  RaceFinder{plans, order, budget}.run();
}

}  // namespace tutti::exec
