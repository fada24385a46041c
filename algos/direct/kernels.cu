#include "device/kit/kernels.cuh"

TUTTI_SPRINT_KERNELS(tutti_direct_bulk, tutti::kit::kBulk)
TUTTI_SPRINT_KERNELS(tutti_direct_zero_copy, tutti::kit::kZeroCopy)
