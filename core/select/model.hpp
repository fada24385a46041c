#pragma once

#include <tutti/module.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/settings.hpp"
#include "base/vocabulary.hpp"
#include "core/select/registry.hpp"
#include "exec/plan/geometry.hpp"
#include "exec/plan/plan.hpp"
#include "transport/topology/topology.hpp"

namespace tutti::core {

/// One variant of one module, for one collective.
struct Algorithm {
  const Module* module = nullptr;
  std::uint32_t variant = 0;  ///< Index in the module's table.
  std::string name;           ///< "module/variant".
  const Pattern* pattern = nullptr;
};

struct Hints {
  std::string_view algorithm;
  bool prefer = false;
  bool allow_lossy = false;
};

struct Candidate {
  const Algorithm* algorithm = nullptr;
  const char* declined = nullptr;  ///< Lives as long as the model.
  tutti_estimate_t estimate{};     ///< With the shape's defaults filled in.
  exec::Cut cut;
  double microseconds = 0;
  bool measured = false;
};

struct Bids {
  std::vector<Candidate> candidates;
  const Algorithm* chosen = nullptr;  ///< Null where choose() would find none.
};

/// The agreed facts, and selection as a pure function of them. Thread-safe.
class Model {
 public:
  /// `tuning` is the text of a tuning table, or empty. Of `settings`, only the agreed ones count.
  Model(std::shared_ptr<const transport::Topology> topology, Modules modules, const Settings& settings,
        std::uint32_t max_channels, const std::string& tuning);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  [[nodiscard]] const std::shared_ptr<const transport::Topology>& topology() const;
  [[nodiscard]] const exec::Geometry& geometry() const;
  [[nodiscard]] const Modules& modules() const;
  /// Of a standard collective or a module's own; throws with the known names.
  [[nodiscard]] const Pattern& pattern(std::string_view collective) const;

  /// The cheapest variant whose plans pass a PlanChecker. Adds the settings' hints. Throws INVALID_ARGUMENT for an
  /// unknown algorithm, with the known ones, and UNSUPPORTED if the named one or all decline, with the reasons.
  [[nodiscard]] Candidate choose(const tutti_call_facts_t& call, const Hints& hints) const;
  /// Every variant's bid, cheapest first and declined ones last. Those whose plans fail the check are declined.
  [[nodiscard]] Bids bids(const tutti_call_facts_t& call, const Hints& hints) const;
  /// The plan that `rank` runs for what choose() gave. A large job's check does not build every rank's plan, so this
  /// one may yet break a rule while the other ranks go ahead. That throws MISMATCH, which must fail the communicator.
  [[nodiscard]] exec::Plan plan(const Candidate& choice, std::int32_t root, std::int32_t rank) const;

  /// As choose(), for a look at plans that may be wrong: it passes over a wrong one only if the hints name no algorithm
  /// and a right one is at hand.
  [[nodiscard]] Candidate choose_to_inspect(const tutti_call_facts_t& call, const Hints& hints) const;
  /// Throws MODULE if the plan breaks a rule.
  [[nodiscard]] exec::Plan plan_to_inspect(const Candidate& choice, std::int32_t root, std::int32_t rank) const;
  /// Throws MODULE if the plans of all ranks together are wrong.
  void verify(const Candidate& choice, std::int32_t root) const;
  /// Names the kind of communicator in a tuning table.
  [[nodiscard]] const std::string& tuning_key() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The text of TUTTI_TUNING_FILE, checked; empty if none is set.
[[nodiscard]] std::string read_tuning_file(const Settings& settings);

}  // namespace tutti::core
