#pragma once

#include <tutti/tutti.h>

namespace tutti::nccl {

struct Home {
  tutti_home_t kind = TUTTI_HOME_HOST;
  int device = 0;
};

/// The CUDA runtime's current device, as NCCL takes it; the host, if this process has no GPU.
[[nodiscard]] Home current_home();

}  // namespace tutti::nccl
