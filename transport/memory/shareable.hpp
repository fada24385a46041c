#pragma once

#include "transport/memory/mapping.hpp"

namespace tutti::transport {

/// One allocation of tutti_mem_alloc(), which other processes can map. Its windows keep it alive.
struct Shareable {
  Shareable(const std::shared_ptr<device::Gpu>& gpu, std::size_t requested);

  std::size_t bytes;
  Backing memory;
  AddressRange addresses;
};

/// On `gpu`, or on the host if that is null. These three are process-wide and thread-safe.
[[nodiscard]] void* allocate_shareable(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes);
/// The memory goes with the result, and with the last window on it. Unmapping it waits for the GPU's kernels.
std::shared_ptr<const void> free_shareable(void* data);
/// The allocation that holds the whole range, or null.
[[nodiscard]] std::shared_ptr<Shareable> find_shareable(device::Address data, std::size_t bytes);

[[nodiscard]] inline bool range_holds(device::Address start, std::size_t length, device::Address data,
                                      std::size_t bytes) {
  return data >= start && bytes <= length && data - start <= length - bytes;
}

}  // namespace tutti::transport
