#pragma once

#include <memory>
#include <string>

#include "bench/library.hpp"
#include "bench/nccl_api.hpp"

namespace tutti::tools {

/// Collective: sets the variables that give NCCL its best speed, unless the user has. Returns them as they stand.
/// With `registered`, NCCL is to share the ordinary memory that it is told of, and no other.
[[nodiscard]] std::vector<std::string> configure_nccl(Team& team, int ranks_per_gpu, std::uint32_t max_blocks,
                                                      bool registered = false);

/// Collective. A small build of NCCL has only f32 sums, so other reductions need `all_types`.
[[nodiscard]] std::unique_ptr<Library> make_nccl_library(Team& team, Home& home, bool all_types);

}  // namespace tutti::tools
