// Which table of a tuning file serves a job, and what in the file serves none.
#pragma once

#include <string>
#include <vector>

#include "core/select/cost_model.hpp"
#include "core/select/registry.hpp"
#include "core/select/tuning.hpp"

namespace tutti::core {

/// Names the kind of communicator, in words of the form name=value.
[[nodiscard]] std::string tuning_key_of(const transport::Topology& topology, const exec::Geometry& geometry,
                                        const CostModel& costs);

/// The table with the job's `key`. Failing that, and unless the job has `set_channels` itself, the one that differs
/// least in `channels` and in nothing else, since their default number may change between releases. Failing that, an
/// empty one. It logs which it took, and warns of all that it passes over.
[[nodiscard]] TuningTable table_for_job(const TuningTables& tables, const std::string& key, bool set_channels,
                                        const Modules& modules);

/// What can be seen to be of no use without knowing the job: keys that no job has, and points for no loaded variant.
[[nodiscard]] std::vector<std::string> tuning_warnings(const TuningTables& tables, const Modules& modules);

}  // namespace tutti::core
