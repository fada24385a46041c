// For plans that suit the sprint scheduler and sum.
#include "device/kit/kernels.cuh"

TUTTI_SUM_KERNELS_WITH(sprint_or_run_plan, tutti_sprint_bulk, tutti::kit::kBulk)
TUTTI_SUM_KERNELS_WITH(sprint_or_run_plan, tutti_sprint_flagged, tutti::kit::kFlagged)
TUTTI_SUM_KERNELS_WITH(sprint_or_run_plan, tutti_sprint_zero_copy, tutti::kit::kZeroCopy)
