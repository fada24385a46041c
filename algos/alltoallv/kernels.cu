#include "device/kit/kernels.cuh"

TUTTI_SPRINT_COPY_KERNEL(tutti_alltoallv_bulk, tutti::kit::kBulk)
TUTTI_SPRINT_COPY_KERNEL(tutti_alltoallv_flagged, tutti::kit::kFlagged)
TUTTI_SPRINT_COPY_KERNEL(tutti_alltoallv_zero_copy, tutti::kit::kZeroCopy)
