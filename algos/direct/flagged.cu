#include "device/kit/kernels.cuh"

TUTTI_SPRINT_KERNELS(tutti_direct_flagged, tutti::kit::kFlagged)
