#pragma once

#include <string>
#include <vector>

#include "commands.hpp"
#include "common/api.hpp"
#include "common/collective.hpp"

namespace tutti::tools {

/// One stage's findings about a variant.
struct Tally {
  std::size_t checked = 0;
  std::string failure;  ///< The first.
  std::string skipped;  ///< Why nothing was checked.
};

/// One variant of one collective, under verification.
struct Subject {
  std::string algorithm;
  tutti_variant_t variant;
  const Collective* pattern;
  Tally plans;
  Tally estimates;
  Tally runs;

  [[nodiscard]] bool is_custom() const { return std::string_view{variant.collective} != pattern->name; }
};

/// Verifies plans over rank counts and topologies, and holds estimates against the plans' traffic.
void check_plans(std::vector<Subject>& subjects, tutti_registry_t* registry, const VerifyOptions& options);
/// Runs the variants whose plans passed on real ranks, against a reference.
void check_runs(std::vector<Subject>& subjects, tutti_registry_t* registry, const VerifyOptions& options);

}  // namespace tutti::tools
