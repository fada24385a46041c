/// @file
/// The kernel tables of the bundled modules. A kernel knows no algorithm, only its wires and its arithmetic, so modules
/// embed the same images, which device/kernels builds once.
#pragma once

#include <array>

#include "device/kit/table.hpp"

namespace tutti::algos {

#ifdef TUTTI_HAS_KERNELS
// NOLINTBEGIN(modernize-avoid-c-arrays)
extern "C" const unsigned long long tutti_bulk_image[], tutti_flagged_image[], tutti_zero_copy_image[];
// NOLINTEND(modernize-avoid-c-arrays)
#define TUTTI_KERNEL_TABLE(name, ...) \
  inline constexpr std::array name { __VA_ARGS__ }
#else
#define TUTTI_KERNEL_TABLE(name, ...) \
  inline constexpr std::array<tutti_kernel_t, 0> name {}
#endif

TUTTI_KERNEL_TABLE(kBulkKernels, TUTTI_HOT_KERNEL_ENTRIES(tutti_bulk, kit::kBulk, tutti_bulk_image));
TUTTI_KERNEL_TABLE(kBulkAndFlaggedKernels, TUTTI_HOT_KERNEL_ENTRIES(tutti_bulk, kit::kBulk, tutti_bulk_image),
                   TUTTI_HOT_KERNEL_ENTRIES(tutti_flagged, kit::kFlagged, tutti_flagged_image));
TUTTI_KERNEL_TABLE(kKernelsOfAllWires, TUTTI_HOT_KERNEL_ENTRIES(tutti_bulk, kit::kBulk, tutti_bulk_image),
                   TUTTI_HOT_KERNEL_ENTRIES(tutti_flagged, kit::kFlagged, tutti_flagged_image),
                   TUTTI_HOT_KERNEL_ENTRIES(tutti_zero_copy, kit::kZeroCopy, tutti_zero_copy_image));

}  // namespace tutti::algos
