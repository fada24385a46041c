// Send and receive belong to no module, so their kernel is the library's.
#include "device/kit/kernels.cuh"

TUTTI_COPY_KERNEL(tutti_transfer, tutti::kit::kBulk)
