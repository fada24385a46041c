#pragma once

#include <string>

#include "base/settings.hpp"

namespace tutti::transport {

/// What NVML knows of one GPU's links. Speeds are as in LinkSpeeds, and 0 if unknown.
struct GpuLinks {
  std::string error;  ///< Why NVML did not answer, or empty.
  int nvlinks = 0;    ///< Those that are up.
  bool nvswitch = false;
  double nvlink_speed = 0;
  double pcie_speed = 0;
};

/// Loads NVML, and asks it once in a process for each GPU. The GPU is named by its PCI address, since NVML numbers GPUs
/// in its own order and ignores CUDA_VISIBLE_DEVICES.
[[nodiscard]] GpuLinks query_nvml(const std::string& pci_bus_id, const Settings& settings);

}  // namespace tutti::transport
