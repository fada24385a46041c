#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_hierarchical_bulk, tutti::kit::kBulk)
