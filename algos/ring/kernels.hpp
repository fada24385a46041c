#pragma once

#include <array>

#include "device/kit/table.hpp"

namespace tutti::algos::ring {

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_ring_kernels_image[];  // NOLINT(modernize-avoid-c-arrays)
inline constexpr std::array kKernels{
    TUTTI_HOT_KERNEL_ENTRIES(tutti_ring_bulk, kit::kBulk, tutti_ring_kernels_image),
    TUTTI_HOT_KERNEL_ENTRIES(tutti_ring_flagged, kit::kFlagged, tutti_ring_kernels_image),
};
#else
inline constexpr std::array<tutti_kernel_t, 0> kKernels{};
#endif

}  // namespace tutti::algos::ring
