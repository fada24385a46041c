#include "core/select/model.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "core/select/bidder.hpp"
#include "core/select/lanes.hpp"
#include "core/select/plan_checker.hpp"
#include "core/select/tuning_fit.hpp"
#include "exec/plan/verify/verifier.hpp"

namespace tutti::core {

struct Contender {
  Algorithm algorithm;
  std::array<Curve, 2> curves;  ///< Without and with zero-copy.
};

/// The variants that serve one collective.
struct Contest {
  const Pattern* pattern = nullptr;
  std::vector<Contender> contenders;
};

namespace {

bool answers_to(const Algorithm& algorithm, std::string_view name) {
  return name == algorithm.name || name == algorithm.module->table.name;
}

/// The cheapest that accepts the call, among those that answer to `name` if there is one.
Candidate* cheapest(std::vector<Candidate>& candidates, std::string_view name) {
  Candidate* best = nullptr;
  for (Candidate& candidate : candidates) {
    if (candidate.declined != nullptr || (!name.empty() && !answers_to(*candidate.algorithm, name))) continue;
    if (best == nullptr || candidate.microseconds < best->microseconds) best = &candidate;
  }
  return best;
}

void append_item(std::string& list, std::string_view item, std::string_view separator = ", ") {
  if (!list.empty()) list += separator;
  list += item;
}

[[noreturn]] void refuse_declined(const std::vector<Candidate>& candidates, const char* collective,
                                  const Hints& hints) {
  const bool insisted = !hints.algorithm.empty() && !hints.prefer;
  std::string reasons;
  for (const Candidate& candidate : candidates) {
    if (insisted && !answers_to(*candidate.algorithm, hints.algorithm)) continue;
    append_item(reasons, fmt::format("{}: {}", candidate.algorithm->name, candidate.declined), "; ");
  }
  if (insisted) {
    fail(TUTTI_ERROR_UNSUPPORTED, "\"{}\" declines this {} ({}); name another algorithm or set TUTTI_PREFER",
         hints.algorithm, collective, reasons.empty() ? "it does not serve that collective" : reasons);
  }
  fail(TUTTI_ERROR_UNSUPPORTED, "no algorithm serves this {} ({}); change the call's hints or add a module", collective,
       reasons.empty() ? "no loaded module has that collective" : reasons);
}

}  // namespace

struct Model::State {
  State(std::shared_ptr<const transport::Topology> agreed_topology, Modules agreed_modules, const Settings& settings,
        std::uint32_t max_channels)
      : topology{std::move(agreed_topology)},
        modules{std::move(agreed_modules)},
        geometry{geometry_of(*topology, max_channels)},
        costs{*topology, geometry},
        bidder{topology->view(), geometry, costs},
        checker{bidder},
        tuning_key{tuning_key_of(*topology, geometry, costs)},
        default_algorithm{settings.algorithm},
        allow_lossy{settings.allow_lossy},
        reproducible{settings.reproducible} {}

  void enter_contenders(const TuningTable& tuning) {
    for (const Pattern* pattern : kPatterns) contests[pattern->name].pattern = pattern;
    for (const auto& module : modules) {
      known_names.insert(module->table.name);
      for (std::uint32_t index = 0; index < module->variants.size(); ++index) {
        const tutti_variant_t& variant = module->variants[index];
        Contest& contest = contests[variant.collective];
        contest.pattern = &pattern_of(variant);
        Contender contender{
            {module.get(), index, fmt::format("{}/{}", module->table.name, variant.name), contest.pattern}, {}};
        for (const bool zero_copy : {false, true}) {
          const auto curve = tuning.find({variant.collective, contender.algorithm.name, zero_copy});
          if (curve != tuning.end()) contender.curves.at(zero_copy ? 1 : 0) = curve->second;
        }
        known_names.insert(contender.algorithm.name);
        contest.contenders.push_back(std::move(contender));
      }
    }
  }

  void require_known(std::string_view name, const char* origin) const {
    if (name.empty() || known_names.contains(name)) return;
    std::string known;
    for (const std::string& other : known_names) append_item(known, other);
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "unknown algorithm \"{}\"{}; the known ones are: {}", name, origin,
         known.empty() ? "none, since no module is loaded" : known);
  }

  [[nodiscard]] const Contest& contest(std::string_view collective) const {
    if (const auto found = contests.find(collective); found != contests.end()) return found->second;
    std::string known;
    for (const auto& entry : contests) append_item(known, entry.first);
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "unknown collective \"{}\"; load its module, or use one of: {}", collective,
         known);
  }

  /// Between the curve's points, its interpolation. Outside, the nearest point, scaled as the cost model predicts.
  [[nodiscard]] double measured_time(const Curve& curve, const Candidate& candidate, tutti_call_facts_t call) const {
    const std::uint64_t bytes = call.count * call.element_bytes;
    const auto above = curve.lower_bound(bytes);
    if (above != curve.end() && above->first == bytes) return above->second;
    if (above != curve.end() && above != curve.begin()) {
      const auto below = std::prev(above);
      const double share = static_cast<double>(bytes - below->first) / static_cast<double>(above->first - below->first);
      return below->second + (share * (above->second - below->second));
    }
    const auto nearest = above == curve.end() ? std::prev(above) : above;
    call.count = nearest->first / call.element_bytes;
    const Candidate there = bidder.bid(*candidate.algorithm, call, true);
    return there.declined != nullptr ? candidate.microseconds
                                     : nearest->second * candidate.microseconds / there.microseconds;
  }

  void apply_tuning(const Contest& contest, const tutti_call_facts_t& call, std::vector<Candidate>& candidates) const {
    const Candidate* fastest = nullptr;
    double correction = 1;
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      Candidate& candidate = candidates[i];
      const Curve& curve = contest.contenders[i].curves.at((call.flags & TUTTI_FACT_ZERO_COPY) != 0 ? 1 : 0);
      if (candidate.declined != nullptr || curve.empty()) continue;
      const double predicted = std::exchange(candidate.microseconds, measured_time(curve, candidate, call));
      candidate.measured = true;
      if (fastest == nullptr || candidate.microseconds < fastest->microseconds) {
        fastest = &candidate;
        correction = candidate.microseconds / predicted;
      }
    }
    // Otherwise a variant could win only because the cost model is kinder than the clock.
    for (Candidate& candidate : candidates) {
      if (!candidate.measured) candidate.microseconds *= correction;
    }
  }

  [[nodiscard]] tutti_call_facts_t with_settings(tutti_call_facts_t call) const {
    if (reproducible) call.flags |= TUTTI_FACT_REPRODUCIBLE;
    return call;
  }

  [[nodiscard]] std::vector<Candidate> collect_bids(const tutti_call_facts_t& call, const Hints& hints) const {
    require_known(hints.algorithm, "");
    const Contest& entered = contest(call.collective);
    std::vector<Candidate> candidates;
    candidates.reserve(entered.contenders.size());
    for (const Contender& contender : entered.contenders) {
      const bool named = answers_to(contender.algorithm, hints.algorithm.empty() ? default_algorithm : hints.algorithm);
      candidates.push_back(bidder.bid(contender.algorithm, call, named || hints.allow_lossy || allow_lossy));
    }
    if (call.max_blocks == 0) apply_tuning(entered, call, candidates);
    return candidates;
  }

  [[nodiscard]] Candidate* winner(std::vector<Candidate>& candidates, const Hints& hints) const {
    const bool named = !hints.algorithm.empty();
    Candidate* best = cheapest(candidates, named ? hints.algorithm : default_algorithm);
    return best != nullptr || (named && !hints.prefer) ? best : cheapest(candidates, {});
  }

  /// Declines each winner whose plans are wrong, so only those that would run are checked.
  [[nodiscard]] const Candidate* checked_winner(std::vector<Candidate>& candidates, const tutti_call_facts_t& call,
                                                const Hints& hints) const {
    while (Candidate* best = winner(candidates, hints)) {
      best->declined = checker.fault(*best, call);
      if (best->declined == nullptr) return best;
    }
    return nullptr;
  }

  std::shared_ptr<const transport::Topology> topology;
  Modules modules;
  exec::Geometry geometry;
  CostModel costs;
  Bidder bidder;
  PlanChecker checker;
  std::string tuning_key;
  std::string default_algorithm;
  bool allow_lossy;
  bool reproducible;
  std::map<std::string, Contest, std::less<>> contests;  ///< By collective.
  std::set<std::string, std::less<>> known_names;        ///< Of modules and of algorithms.
};

Model::Model(std::shared_ptr<const transport::Topology> topology, Modules modules, const Settings& settings,
             std::uint32_t max_channels, const std::string& tuning)
    : state_{std::make_unique<State>(std::move(topology), std::move(modules), settings, max_channels)} {
  state_->enter_contenders(
      tuning.empty() ? TuningTable{}
                     : table_for_job(parse_tuning(tuning), state_->tuning_key, max_channels != 0, state_->modules));
  state_->require_known(settings.algorithm, " in TUTTI_ALGORITHM");
}

Model::~Model() = default;

const std::shared_ptr<const transport::Topology>& Model::topology() const { return state_->topology; }
const exec::Geometry& Model::geometry() const { return state_->geometry; }
const Modules& Model::modules() const { return state_->modules; }
const std::string& Model::tuning_key() const { return state_->tuning_key; }
const Pattern& Model::pattern(std::string_view collective) const { return *state_->contest(collective).pattern; }

Candidate Model::choose(const tutti_call_facts_t& call, const Hints& hints) const {
  const tutti_call_facts_t facts = state_->with_settings(call);
  std::vector<Candidate> candidates = state_->collect_bids(facts, hints);
  if (const Candidate* best = state_->checked_winner(candidates, facts, hints)) return *best;
  refuse_declined(candidates, call.collective, hints);
}

Candidate Model::choose_to_inspect(const tutti_call_facts_t& call, const Hints& hints) const {
  const tutti_call_facts_t facts = state_->with_settings(call);
  std::vector<Candidate> candidates = state_->collect_bids(facts, hints);
  const Candidate* best = state_->winner(candidates, hints);
  if (best == nullptr) refuse_declined(candidates, call.collective, hints);
  const Candidate unchecked = *best;
  best = hints.algorithm.empty() ? state_->checked_winner(candidates, facts, hints) : nullptr;
  return best != nullptr ? *best : unchecked;
}

Bids Model::bids(const tutti_call_facts_t& call, const Hints& hints) const {
  const tutti_call_facts_t facts = state_->with_settings(call);
  Bids bids{state_->collect_bids(facts, hints)};
  for (Candidate& candidate : bids.candidates) {
    if (candidate.declined == nullptr) candidate.declined = state_->checker.fault(candidate, facts);
  }
  if (const Candidate* best = state_->winner(bids.candidates, hints)) bids.chosen = best->algorithm;
  std::stable_sort(bids.candidates.begin(), bids.candidates.end(), [](const Candidate& a, const Candidate& b) {
    return std::pair{a.declined != nullptr, a.microseconds} < std::pair{b.declined != nullptr, b.microseconds};
  });
  return bids;
}

exec::Plan Model::plan(const Candidate& choice, std::int32_t root, std::int32_t rank) const {
  try {
    return plan_to_inspect(choice, root, rank);
  } catch (const exec::MalformedPlan& error) {
    fail(TUTTI_ERROR_MISMATCH, "{}. Other ranks may have begun the call; mend the module or name another algorithm",
         error.what());
  }
}

exec::Plan Model::plan_to_inspect(const Candidate& choice, std::int32_t root, std::int32_t rank) const {
  return exec::build_plan(recipe_of(choice, state_->topology->view(), root), rank);
}

void Model::verify(const Candidate& choice, std::int32_t root) const {
  exec::verify_plans(recipe_of(choice, state_->topology->view(), root));
}

}  // namespace tutti::core
