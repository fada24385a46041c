#pragma once

#include <cstdint>

#include "device/gpu.hpp"
#include "exec/program/task.hpp"

namespace tutti::exec {

/// What the driver says about an address.
struct MemoryKind {
  enum Kind : std::uint8_t { kPageable, kPinned, kDevice, kManaged };
  Kind kind = kPageable;
  std::int32_t gpu = -1;
  std::uint64_t device_address = 0;  ///< In the current context.

  [[nodiscard]] bool on_gpu() const { return kind == kDevice || kind == kManaged; }
  /// `home` is null for a host rank.
  [[nodiscard]] bool reachable_from(const device::Gpu* home) const {
    if (home == nullptr) return !on_gpu();
    return kind == kDevice ? gpu == home->ordinal() : kind != kPageable && device_address != 0;
  }
};

/// `driver` is null where there is none, and all memory is pageable.
[[nodiscard]] MemoryKind ask_memory_kind(const device::Driver* driver, std::uint64_t address);

/// Adds to `task.staged` what the home cannot reach of one buffer, or all of it if `always`. The buffer's used range is
/// `bytes` long; if its blocks differ in length, its extents count instead. A GPU home's context must be current.
void plan_staging(Task& task, std::uint32_t buffer, std::uint64_t bytes, const device::Driver* driver,
                  const device::Gpu* home, bool always = false);

}  // namespace tutti::exec
