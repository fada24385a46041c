#pragma once

#include <string>
#include <vector>

#include "common/api.hpp"
#include "common/json.hpp"

namespace tutti::tools {

/// Whether it is the library that declines the candidate, because of its plan.
[[nodiscard]] bool has_wrong_plan(const tutti_candidate_t& candidate);

/// A line for each step of each channel.
[[nodiscard]] std::string plan_text(const tutti_plan_t* plan);
[[nodiscard]] Json plan_json(const tutti_plan_t* plan);
/// All ranks' plans side by side: a column for each channel, time running down, and an arrow for each message.
[[nodiscard]] std::string plan_svg(const std::vector<Plan>& plans, const std::string& title);

}  // namespace tutti::tools
