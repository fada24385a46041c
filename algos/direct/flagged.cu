#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_direct_flagged, tutti::kit::kFlagged)
