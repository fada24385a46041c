/// @file
/// Whether a GPU rank's network links keep their long payloads in GPU memory, which is then handed to UCX. Headers and
/// credits stay in pinned host memory either way, where the proxy can poll them.
#pragma once

#include "transport/memory/links.hpp"

namespace tutti::transport {

/// Whether the settings and the hardware call for it. UCX must still take GPU memory. Throws if TUTTI_GPU_DIRECT
/// demands what the GPU cannot do safely.
[[nodiscard]] bool wants_gpu_payloads(const Site& site);

}  // namespace tutti::transport
