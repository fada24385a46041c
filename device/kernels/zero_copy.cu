// For any plan on the two zero-copy wires.
#include "device/kit/kernels.cuh"

TUTTI_HOT_KERNELS(tutti_zero_copy, tutti::kit::kZeroCopy)
