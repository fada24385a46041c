#pragma once

#include "core/select/cost_model.hpp"
#include "core/select/model.hpp"

namespace tutti::core {

/// Asks one variant about one call, applies the core's own rules, and prices the answer.
struct Bidder {
  const tutti_topology_t& topology;
  const exec::Geometry& geometry;
  const CostModel& costs;

  [[nodiscard]] Candidate bid(const Algorithm& algorithm, const tutti_call_facts_t& call, bool may_be_lossy) const;
};

}  // namespace tutti::core
