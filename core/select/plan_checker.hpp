#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "core/select/bidder.hpp"
#include "core/select/sample_topology.hpp"
#include "exec/plan/verify/verifier.hpp"

namespace tutti::core {

[[nodiscard]] exec::PlanRecipe recipe_of(const Candidate& bid, const tutti_topology_t& topology, std::int32_t root);

/// Verifies a variant's plans before they first run, with an effort that does not grow with the ranks: those of many
/// ranks are verified on a SampleTopology. Every answer is a pure function of the agreed facts and the call, whatever
/// was asked before, so all ranks decline alike and need not talk. Thread-safe.
class PlanChecker {
 public:
  explicit PlanChecker(const Bidder& bidder) : bidder_{bidder}, form_{bidder.topology} {}

  /// Why `bid`, which accepts `call`, must not run; or null. The text lives as long as the checker.
  [[nodiscard]] const char* fault(const Candidate& bid, const tutti_call_facts_t& call) const;

 private:
  static constexpr std::int32_t kNoSample = 0;
  static constexpr std::int32_t kAllRanks = -1;

  /// Which plans of a variant are looked at.
  struct Scope {
    std::int32_t root = 0;
    std::int32_t sample_limit = kNoSample;  ///< The `most_ranks` of a sample.
    std::int32_t rank = kAllRanks;          ///< One rank's plan alone can only be checked for its form.

    // NOLINTNEXTLINE(modernize-use-nullptr): the zero is the compiler's own.
    auto operator<=>(const Scope&) const = default;
  };
  struct Verdict {
    enum Kind : std::uint8_t { kPassed, kWrong, kMalformed, kTooLarge };
    Kind kind = kPassed;
    std::string reason;
    std::int32_t malformed_rank = 0;
    exec::PlanFindings findings;
  };
  enum class Warning : std::uint8_t { kDeclined, kUnproved, kEstimate };
  /// All that a verdict depends on. The model owns the algorithms as long as it owns the checker, so their addresses
  /// are never reused.
  using Key = std::tuple<const Algorithm*, Scope, std::array<std::uint64_t, 8>>;

  [[nodiscard]] Verdict verify(const Candidate& bid, const exec::PlanRecipe& recipe, const Scope& scope) const;
  [[nodiscard]] const char* fault_on_samples(const Candidate& bid, const tutti_call_facts_t& call) const;
  /// Declines the bid if the plan of one of `ranks`, on the full topology, is malformed.
  [[nodiscard]] const char* fault_of_ranks(const Candidate& bid, std::int32_t root,
                                           const std::set<std::int32_t>& ranks) const;
  /// Declines the bid unless its plans passed, and warns of a partial proof or a low estimate.
  [[nodiscard]] const char* conclude(const Candidate& bid, const tutti_call_facts_t& call,
                                     const Verdict& verdict) const;
  [[nodiscard]] const char* decline(const Algorithm& algorithm, const std::string& reason) const;
  void warn_once(const Algorithm& algorithm, Warning kind, const std::string& text) const;

  const Bidder& bidder_;
  TopologyForm form_;
  mutable std::mutex mutex_;
  mutable std::map<Key, Verdict> verdicts_;
  mutable std::set<std::string> reasons_;  // Their addresses are handed out.
  mutable std::set<std::pair<const Algorithm*, Warning>> warned_;
};

}  // namespace tutti::core
