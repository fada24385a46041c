// For plans that suit the sprint scheduler and fold nothing.
#include "device/kit/kernels.cuh"

TUTTI_SPRINT_COPY_KERNEL(tutti_sprint_bulk, tutti::kit::kBulk)
TUTTI_SPRINT_COPY_KERNEL(tutti_sprint_flagged, tutti::kit::kFlagged)
TUTTI_SPRINT_COPY_KERNEL(tutti_sprint_zero_copy, tutti::kit::kZeroCopy)
