#pragma once

#include <array>

#include "device/kit/table.hpp"

namespace tutti::algos::alltoallv {

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_alltoallv_kernels_image[];  // NOLINT(modernize-avoid-c-arrays)
inline constexpr std::array kKernels{
    TUTTI_COPY_KERNEL_ENTRY(tutti_alltoallv_bulk, kit::kBulk, tutti_alltoallv_kernels_image),
    TUTTI_COPY_KERNEL_ENTRY(tutti_alltoallv_flagged, kit::kFlagged, tutti_alltoallv_kernels_image),
    TUTTI_COPY_KERNEL_ENTRY(tutti_alltoallv_zero_copy, kit::kZeroCopy, tutti_alltoallv_kernels_image),
};
#else
inline constexpr std::array<tutti_kernel_t, 0> kKernels{};
#endif

}  // namespace tutti::algos::alltoallv
