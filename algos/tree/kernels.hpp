#pragma once

#include <array>

#include "device/kit/table.hpp"

namespace tutti::algos::tree {

#ifdef TUTTI_HAS_KERNELS
extern "C" const unsigned long long tutti_tree_kernels_image[];  // NOLINT(modernize-avoid-c-arrays)
inline constexpr std::array kKernels{
    TUTTI_HOT_KERNEL_ENTRIES(tutti_tree_bulk, kit::kBulk, tutti_tree_kernels_image),
    TUTTI_HOT_KERNEL_ENTRIES(tutti_tree_flagged, kit::kFlagged, tutti_tree_kernels_image),
};
#else
inline constexpr std::array<tutti_kernel_t, 0> kKernels{};
#endif

}  // namespace tutti::algos::tree
