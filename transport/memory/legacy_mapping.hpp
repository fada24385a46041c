#pragma once

#include <cstdint>
#include <memory>

#include "device/gpu.hpp"

namespace tutti::transport {

/// Another process's `cudaMalloc` allocation, opened through CUDA's legacy IPC. Destroying it waits for the GPU's
/// kernels.
class LegacyMapping {
 public:
  /// All of a process's users of one allocation share a mapping. The driver would count them too, but compute-sanitizer
  /// forgets an allocation when the first of them closes it. `id` is the allocation's in its owner's process.
  [[nodiscard]] static std::shared_ptr<const LegacyMapping> open(const std::shared_ptr<device::Gpu>& gpu,
                                                                 const device::IpcHandle& handle, std::uint64_t id);

  LegacyMapping(std::shared_ptr<device::Gpu> gpu, const device::IpcHandle& handle);
  LegacyMapping(LegacyMapping&&) = delete;
  ~LegacyMapping();

  [[nodiscard]] device::Address address() const { return address_; }

 private:
  std::shared_ptr<device::Gpu> gpu_;
  device::Address address_ = 0;
};

}  // namespace tutti::transport
