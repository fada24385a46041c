#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_ring_bulk, tutti::kit::kBulk)
TUTTI_HOT_KERNELS(tutti_ring_flagged, tutti::kit::kFlagged)
