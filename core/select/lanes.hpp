#pragma once

#include "exec/plan/geometry.hpp"
#include "transport/topology/topology.hpp"

namespace tutti::core {

/// Gives a communicator as many lanes as its most crowded GPU has blocks for. `max_channels` is 0 for no limit.
[[nodiscard]] exec::Geometry geometry_of(const transport::Topology& topology, std::uint32_t max_channels);

}  // namespace tutti::core
