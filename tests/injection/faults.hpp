/// @file
/// Makes one operation of the library fail. The program is linked from the library's objects, with the linker's --wrap
/// around its allocations and system calls, so those of UCX, the driver and the sanitizers are left alone.
#pragma once

#include <cstdint>

namespace tutti::test {

enum class FaultKind : std::uint8_t { kAllocation, kSystemCall, kDriverCall };

/// From now on, the process's `nth` operation of that kind fails, on whichever thread; none if `nth` is 0.
void arm_fault(FaultKind kind, std::uint64_t nth);
/// Returns the operations of that kind since arm_fault().
std::uint64_t disarm_fault();
/// The operation that was made to fail, or null.
[[nodiscard]] const char* injected_fault();

}  // namespace tutti::test
