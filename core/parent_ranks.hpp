#pragma once

#include <cstdint>
#include <span>

#include "base/error.hpp"

namespace tutti::core {

/// An error of a child's creation, for a caller who knows only the parent's numbers. Each "rank N" in it becomes
/// "rank M of the parent", where M is `parent_ranks[N]`, or N itself if there are none. A second pass changes nothing.
[[nodiscard]] Error in_parent_ranks(const Error& error, std::span<const std::int32_t> parent_ranks) noexcept;

}  // namespace tutti::core
