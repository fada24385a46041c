#pragma once

#include <tutti/tutti.h>

#include "bindings/nccl/api.hpp"

namespace tutti::nccl {

struct Home {
  tutti_home_t kind = TUTTI_HOME_HOST;
  int device = 0;
};

/// The CUDA runtime's current device, as NCCL takes it; the host, if this process has no GPU.
[[nodiscard]] Home current_home();

/// As cudaEventRecord(). The process has a GPU.
void record_event(ncclEvent event, ncclStream stream);

}  // namespace tutti::nccl
