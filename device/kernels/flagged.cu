// For any plan on the flagged wire.
#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_flagged, tutti::kit::kFlagged)
