#pragma once

#include <string>
#include <vector>

namespace tutti::transport {

struct RdmaPort {
  std::string device;  ///< Such as "mlx5_0".
  int number = 1;
  double gigabits = 0;
};

/// This machine's active ports, asked of libibverbs once per process. None if that library is missing.
[[nodiscard]] const std::vector<RdmaPort>& active_rdma_ports();

}  // namespace tutti::transport
