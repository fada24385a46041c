// For any plan on the bulk wire.
#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_bulk, tutti::kit::kBulk)
