// For any plan on the bulk wire. The library runs sends and receives with the copy kernel.
#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_bulk, tutti::kit::kBulk)
