#pragma once

#include <string>
#include <vector>

#include "common/api.hpp"

namespace tutti::tools {

/// Whether `algorithm` is willing to serve the call, be its plan right or wrong.
[[nodiscard]] bool offers_plan(const tutti_model_t* model, const tutti_call_facts_t& call, const char* algorithm);

/// A line for each step of each channel.
[[nodiscard]] std::string plan_text(const tutti_plan_t* plan);
/// All ranks' plans side by side: a column for each channel, time running down, and an arrow for each message.
[[nodiscard]] std::string plan_svg(const std::vector<Plan>& plans, const std::string& title);

}  // namespace tutti::tools
