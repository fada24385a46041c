#pragma once

#include <cstdint>

#include "base/settings.hpp"

namespace tutti::transport {

/// Equal for ranks that share a kernel, a network namespace and TUTTI_MACHINE. Clones of a running virtual machine
/// share these too, so only a probe confirms it.
[[nodiscard]] std::uint64_t machine_key(const Settings& settings);
/// Equal for ranks of one process.
[[nodiscard]] std::uint64_t process_key();

}  // namespace tutti::transport
