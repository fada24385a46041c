#pragma once

#include <memory>
#include <string>

#include "bench/library.hpp"

namespace tutti::tools {

/// Loads a libnccl, once in a process, and returns its version. It must come before the other functions.
std::string load_nccl(const std::string& path);

/// Collective: sets the variables that give NCCL its best speed, unless the user has. Returns them as they stand.
[[nodiscard]] std::vector<std::string> configure_nccl(Team& team, int ranks_per_gpu, std::uint32_t max_blocks);

/// Collective. A small build of NCCL has only f32 sums, so other reductions need `all_types`.
[[nodiscard]] std::unique_ptr<Library> make_nccl_library(Team& team, Home& home, bool all_types);

}  // namespace tutti::tools
