#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_direct_bulk, tutti::kit::kBulk)
TUTTI_HOT_KERNELS(tutti_direct_zero_copy, tutti::kit::kZeroCopy)
