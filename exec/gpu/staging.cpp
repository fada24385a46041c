#include "exec/gpu/staging.hpp"

#include <cstring>

#include "base/bytes.hpp"

namespace tutti::exec {

/// The list ends with a copy of no bytes.
void GpuStaging::copy_on_host(void* list) {
  for (const auto* copy = static_cast<const Copy*>(list); copy->bytes != 0; ++copy) {
    std::memcpy(device::pointer_to(copy->to), device::pointer_to(copy->from), copy->bytes);
  }
}

GpuStaging::GpuStaging(Task& task, GpuPools& pools, device::Stream stream) {
  constexpr std::uint64_t kAlignment = 128;
  const device::Driver& driver = device::driver();
  const std::size_t list_length = task.staged.size() + 1;
  const std::uint64_t lists_bytes = round_up(2 * list_length * sizeof(Copy), kAlignment);
  std::uint64_t host_bytes = 0;
  std::uint64_t device_bytes = 0;
  for (const StagedRange& range : task.staged)
    (range.gpu < 0 ? host_bytes : device_bytes) += round_up(range.bytes, kAlignment);

  Copy* host_fills = nullptr;
  if (host_bytes != 0) {
    // The lists live in the pinned buffer too, where a graph's replays find them.
    pinned_ = pools.pinned(lists_bytes + host_bytes);
    host_fills = static_cast<Copy*>(std::memset(pinned_.get(), 0, lists_bytes));
    host_returns_ = host_fills + list_length;
  }
  if (device_bytes != 0)
    device::check(driver.mem_alloc_async(&device_memory_, device_bytes, stream),
                  "allocate GPU memory to stage a buffer");

  std::uint64_t next_host = device::address_of(pinned_.get()) + lists_bytes;
  std::uint64_t next_device = device_memory_;
  std::size_t fills = 0;
  std::size_t returns = 0;
  for (const StagedRange& range : task.staged) {
    std::uint64_t& staging = range.gpu < 0 ? next_host : next_device;
    task.redirect(range, staging);
    const bool returned = range.buffer == TUTTI_OPERAND_OUTPUT;
    if (range.gpu >= 0) {
      if (task.fills(range))
        device::check(driver.memcpy_async(staging, range.address, range.bytes, stream), "stage a buffer");
      if (returned) device_returns_.push_back({range.address, staging, range.bytes});
    } else if (host_fills != nullptr) {
      if (task.fills(range)) host_fills[fills++] = {staging, range.address, range.bytes};
      if (returned) host_returns_[returns++] = {range.address, staging, range.bytes};
    }
    staging += round_up(range.bytes, kAlignment);
  }
  if (fills != 0) device::check(driver.launch_host_function(stream, copy_on_host, host_fills), "stage a buffer");
  if (returns == 0) host_returns_ = nullptr;
}

PinnedBuffer GpuStaging::finish(device::Stream stream) {
  const device::Driver& driver = device::driver();
  for (const Copy& copy : device_returns_)
    device::check(driver.memcpy_async(copy.to, copy.from, copy.bytes, stream), "copy a staged result back");
  if (device_memory_ != 0) device::check(driver.mem_free_async(device_memory_, stream), "return staging memory");
  if (host_returns_ != nullptr)
    device::check(driver.launch_host_function(stream, copy_on_host, host_returns_), "copy a staged result back");
  return std::move(pinned_);
}

}  // namespace tutti::exec
