#pragma once

#include <array>

#include "device/kit/table.hpp"

namespace tutti::algos::direct {

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_direct_kernels_image[];  // NOLINT(modernize-avoid-c-arrays)
extern "C" const unsigned long long tutti_direct_flagged_image[];  // NOLINT(modernize-avoid-c-arrays)
inline constexpr std::array kKernels{
    TUTTI_HOT_KERNEL_ENTRIES(tutti_direct_bulk, kit::kBulk, tutti_direct_kernels_image),
    TUTTI_HOT_KERNEL_ENTRIES(tutti_direct_zero_copy, kit::kZeroCopy, tutti_direct_kernels_image),
    TUTTI_HOT_KERNEL_ENTRIES(tutti_direct_flagged, kit::kFlagged, tutti_direct_flagged_image),
};
#else
inline constexpr std::array<tutti_kernel_t, 0> kKernels{};
#endif

}  // namespace tutti::algos::direct
