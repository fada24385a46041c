/// @file
/// For a module's host code: lists the kernels of <tutti/kit/kernels.cuh>.
#pragma once

#include <tutti/module.h>

#include "layout.hpp"

/// The tutti_kernel_t entry for TUTTI_COPY_KERNEL.
#define TUTTI_COPY_KERNEL_ENTRY(prefix, wires, image) \
  tutti_kernel_t { sizeof(tutti_kernel_t), TUTTI_ANY, TUTTI_NO_OP, wires, nullptr, #prefix "_copy", image }

/// The four entries for TUTTI_HOT_KERNELS.
#define TUTTI_HOT_KERNEL_ENTRIES(prefix, wires, image)                                                         \
  TUTTI_COPY_KERNEL_ENTRY(prefix, wires, image),                                                               \
      tutti_kernel_t{sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, wires, nullptr, #prefix "_sum_f32", image}, \
      tutti_kernel_t{sizeof(tutti_kernel_t), TUTTI_F16, TUTTI_SUM, wires, nullptr, #prefix "_sum_f16", image}, \
      tutti_kernel_t {                                                                                         \
    sizeof(tutti_kernel_t), TUTTI_BF16, TUTTI_SUM, wires, nullptr, #prefix "_sum_bf16", image                  \
  }
