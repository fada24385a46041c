/// @file
/// For a module's host code: lists the kernels of <tutti/kit/kernels.cuh>.
#pragma once

#include <tutti/module.h>

#include "abi/layout.hpp"

/// The tutti_kernel_t entry for TUTTI_COPY_KERNEL.
#define TUTTI_COPY_KERNEL_ENTRY(prefix, wires, image) \
  tutti_kernel_t { sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_NO_OP, wires, nullptr, #prefix "_copy", image }

#define TUTTI_SUM_KERNEL_ENTRY(entry, dtype, wires, image) \
  tutti_kernel_t { sizeof(tutti_kernel_t), dtype, TUTTI_SUM, wires, nullptr, entry, image }
#define TUTTI_SUM_KERNEL_ENTRIES(prefix, wires, image)                     \
  TUTTI_SUM_KERNEL_ENTRY(#prefix "_sum_f32", TUTTI_F32, wires, image),     \
      TUTTI_SUM_KERNEL_ENTRY(#prefix "_sum_f16", TUTTI_F16, wires, image), \
      TUTTI_SUM_KERNEL_ENTRY(#prefix "_sum_bf16", TUTTI_BF16, wires, image)

/// The four entries for TUTTI_HOT_KERNELS.
#define TUTTI_HOT_KERNEL_ENTRIES(prefix, wires, image) \
  TUTTI_COPY_KERNEL_ENTRY(prefix, wires, image), TUTTI_SUM_KERNEL_ENTRIES(prefix, wires, image)
