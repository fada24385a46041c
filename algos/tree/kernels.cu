#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_tree_bulk, tutti::kit::kBulk)
TUTTI_HOT_KERNELS(tutti_tree_flagged, tutti::kit::kFlagged)
