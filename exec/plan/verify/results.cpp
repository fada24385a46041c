#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/bytes.hpp"
#include "exec/plan/verify/cells.hpp"
#include "exec/plan/verify/verifier.hpp"

namespace tutti::exec {
namespace {

/// What a tile holds, by origin and not by value. Its part needs no record, since links and scratch never carry a tile
/// to another part.
struct Symbol {
  std::int32_t block = -1;  ///< Of the inputs; -1 where nothing was written.
  std::int32_t rank = -1;   ///< Whose input it is; -1 for a fold.
  std::uint32_t fold = 0;
};

struct SymbolFold {
  std::uint64_t tree_hash;
  std::uint32_t weight;
  std::uint32_t first_source;
  std::uint32_t source_count;
  std::uint32_t last_walk = 0;  ///< Where an input may count twice, folds share sources, and a walk takes each once.
};

/// Runs the steps on symbols, and compares what each output then holds with what the collective defines.
class SymbolicRun {
 public:
  SymbolicRun(const GlobalPlan& plans, ResultCheck check, SearchBudget& budget)
      : plans_{plans},
        exact_{check == ResultCheck::kExact},
        budget_{budget},
        pattern_{*plans.recipe().pattern},
        outputs_{plans},
        first_results_(plans.steps().size()),
        scratch_(static_cast<std::size_t>(plans.ranks()) * plans.recipe().shape.scratch_slots) {}

  void run(StepId id) {
    if (plans_.steps()[id].passive) return;
    const auto sources = plans_.sources(id);
    first_results_[id] = results_.size();
    for (std::uint32_t place = 0; place < plans_.steps()[id].run; ++place) {
      const Symbol result = sources.size() == 1 ? load(id, sources[0], place) : fold(id, place);
      results_.push_back(result);
      for (const GlobalOperand& destination : plans_.destinations(id)) {
        if (const auto cell = cell_of(plans_, id, destination, place)) {
          outputs_[*cell] = {result, id};
        } else if (destination.kind == TUTTI_OPERAND_SCRATCH) {
          scratch(id, destination, place) = result;
        }
      }
    }
  }

  void check_outputs() {
    for (std::int32_t rank = 0; rank < plans_.ranks(); ++rank) {
      for (std::int32_t block = 0; block < plans_.recipe().blocks(false, rank); ++block) {
        for (std::uint32_t part = 0; part < plans_.recipe().shape.parts; ++part)
          check_output({rank, false, block, part});
      }
    }
  }

 private:
  struct Written {
    Symbol symbol;
    StepId writer = kNoStep;
  };

  [[nodiscard]] std::uint32_t weight(Symbol symbol) const { return symbol.rank < 0 ? folds_[symbol.fold].weight : 1; }
  [[nodiscard]] std::uint64_t tree_hash(Symbol symbol) const {
    return symbol.rank < 0 ? folds_[symbol.fold].tree_hash : mix_hash(1, static_cast<std::uint64_t>(symbol.rank));
  }
  [[nodiscard]] std::span<const Symbol> sources_of(Symbol folded) const {
    return std::span{fold_sources_}.subspan(folds_[folded.fold].first_source, folds_[folded.fold].source_count);
  }
  [[noreturn]] void wrong(StepId id, const std::string& fault) const {
    plans_.reject("a wrong result", fmt::format("{} {}", plans_.locate(id), fault));
  }

  Symbol& scratch(StepId id, const GlobalOperand& operand, std::uint32_t place) {
    const auto rank = static_cast<std::size_t>(plans_.steps()[id].rank);
    const auto index = static_cast<std::size_t>(index_at(operand, place, plans_.steps()[id].width, plans_.ranks()));
    return scratch_[(rank * plans_.recipe().shape.scratch_slots) + index];
  }

  Symbol load(StepId id, const GlobalOperand& source, std::uint32_t place) {
    const auto cell = cell_of(plans_, id, source, place);
    if (!cell) return is_link(source) ? results_[first_results_[source.partner] + place] : scratch(id, source, place);
    if (cell->is_input) return {cell->block, cell->rank, 0};
    const Written& written = outputs_[*cell];
    if (written.writer == kNoStep) wrong(id, fmt::format("reads {} before anything writes it", cell->name()));
    return written.symbol;
  }

  Symbol fold(StepId id, std::uint32_t place) {
    const auto sources = plans_.sources(id);
    SymbolFold made{2, 0, static_cast<std::uint32_t>(fold_sources_.size()), static_cast<std::uint32_t>(sources.size())};
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const Symbol source = load(id, sources[i], place);
      fold_sources_.push_back(source);
      made.tree_hash = mix_hash(made.tree_hash, tree_hash(source));
      if (const std::int32_t block = fold_sources_[made.first_source].block; source.block != block) {
        wrong(id, fmt::format("folds input block {} with input block {}", block, source.block));
      }
      if (!exact_) continue;
      if (sources[i].weight != weight(source)) {
        plans_.reject("a wrong weight",
                      fmt::format("source {} of {} holds the inputs of {} ranks, but its weight is {}", i,
                                  plans_.locate(id), weight(source), sources[i].weight));
      }
      made.weight += weight(source);
      if (std::cmp_greater(made.weight, plans_.ranks())) wrong(id, "folds some rank's input twice");
    }
    folds_.push_back(made);
    return {fold_sources_.back().block, -1, static_cast<std::uint32_t>(folds_.size() - 1)};
  }

  void check_output(const Cell& cell) {
    const Written& written = outputs_[cell];
    if (written.writer == kNoStep) plans_.reject("a wrong result", fmt::format("no step writes {}", cell.name()));
    const Symbol held = written.symbol;
    const auto per_rank = [](Blocks kind) { return kind == Blocks::kPerRank || kind == Blocks::kPerRankAtRoot; };
    const std::int32_t block = per_rank(pattern_.input) ? cell.rank : 0;
    const std::int32_t sender = per_rank(pattern_.output) ? cell.block : plans_.recipe().root;
    if (held.block != block) {
      wrong(written.writer, fmt::format("leaves input block {} in {}, not block {}", held.block, cell.name(), block));
    }
    if (pattern_.folds) {
      check_reduction(cell, written);
    } else if (held.rank != sender) {
      wrong(written.writer,
            fmt::format("leaves the input of rank {} in {}, not that of rank {}", held.rank, cell.name(), sender));
    }
  }

  void check_reduction(const Cell& cell, const Written& written) {
    const std::uint64_t tree = tree_hash(written.symbol);
    if (checked_trees_.insert(tree).second) {
      check_contributions(cell, written);
      const std::uint32_t flags = plans_.recipe().module->variants[plans_.recipe().variant].flags;
      if ((flags & TUTTI_VARIANT_REPRODUCIBLE) != 0 && exact_ && !is_one_fold_in_rank_order(written.symbol)) {
        plans_.reject("a fold that is not reproducible",
                      fmt::format("{} leaves a value in {} that was not folded in one step, in rank order",
                                  plans_.locate(written.writer), cell.name()));
      }
    }
    if (exact_ && &pattern_ == &kAllReduce && tree != tree_hash(outputs_[{0, false, 0, cell.part}].symbol)) {
      plans_.reject("different bits on different ranks",
                    fmt::format("{} leaves a value in {} that was folded in another order than on rank 0",
                                plans_.locate(written.writer), cell.name()));
    }
  }

  void check_contributions(const Cell& cell, const Written& written) {
    if (budget_.exhausted()) return;
    std::vector<std::uint32_t> times(static_cast<std::size_t>(plans_.ranks()));
    ++walks_;
    for (std::vector<Symbol> pending{written.symbol}; !pending.empty();) {
      const Symbol symbol = pending.back();
      pending.pop_back();
      if (symbol.rank >= 0) {
        ++times[static_cast<std::size_t>(symbol.rank)];
      } else if (exact_ || std::exchange(folds_[symbol.fold].last_walk, walks_) != walks_) {
        const auto sources = sources_of(symbol);
        budget_.spend(sources.size());
        pending.insert(pending.end(), sources.begin(), sources.end());
      }
    }
    // No fold holds more inputs than there are ranks, so one that is there twice leaves another out.
    if (const auto missing = std::ranges::find(times, 0U); missing != times.end()) {
      const auto most = std::ranges::max_element(times);
      const std::string extra = exact_ && *most > 1
                                    ? fmt::format(", and holds that of rank {} {} times", most - times.begin(), *most)
                                    : std::string{};
      wrong(written.writer, fmt::format("leaves a value in {} that lacks the input of rank {}{}", cell.name(),
                                        missing - times.begin(), extra));
    }
  }

  [[nodiscard]] bool is_one_fold_in_rank_order(Symbol symbol) const {
    if (symbol.rank >= 0) return true;
    std::int32_t expected = 0;
    const auto sources = sources_of(symbol);
    return std::ranges::all_of(sources, [&](Symbol source) { return source.rank == expected++; });
  }

  const GlobalPlan& plans_;
  bool exact_;
  SearchBudget& budget_;
  const Pattern& pattern_;
  OutputCells<Written> outputs_;
  std::vector<std::size_t> first_results_;  // By step.
  std::vector<Symbol> results_;             // For each place of each step's run: also what its messages carry.
  std::vector<Symbol> scratch_;
  std::vector<SymbolFold> folds_;
  std::vector<Symbol> fold_sources_;
  std::unordered_set<std::uint64_t> checked_trees_;
  std::uint32_t walks_ = 0;
};

}  // namespace

void check_results(const GlobalPlan& plans, std::span<const StepId> order, ResultCheck check, SearchBudget& budget) {
  SymbolicRun run{plans, check, budget};
  for (const StepId id : order) run.run(id);
  run.check_outputs();
}

}  // namespace tutti::exec
