#include "exec/program/memory_kind.hpp"

#include <array>

namespace tutti::exec {

MemoryKind ask_memory_kind(const device::Driver* driver, std::uint64_t address) {
  if (driver == nullptr) return {};
  static constexpr std::array kAttributes{device::kPointerMemoryType, device::kPointerIsManaged,
                                          device::kPointerDeviceOrdinal, device::kPointerDeviceAddress};
  unsigned type = 0;
  unsigned managed = 0;
  MemoryKind found;
  std::array<void*, 4> values{&type, &managed, &found.gpu, &found.device_address};
  const device::Result result =
      driver->pointer_get_attributes(kAttributes.size(), kAttributes.data(), values.data(), address);
  // If nobody has initialised CUDA, no memory is CUDA's. Otherwise a guess could make the CPU touch a GPU's memory.
  if (device::Context any = nullptr;
      result != device::kSuccess && driver->context_get_current(&any) != device::kSuccess)
    return {};
  device::check(result, "ask for a buffer's kind");
  if (type == 0) return {};
  found.kind = managed != 0 ? MemoryKind::kManaged
                            : (type == device::kHostMemoryType ? MemoryKind::kPinned : MemoryKind::kDevice);
  if (found.kind == MemoryKind::kPinned) found.gpu = -1;
  return found;
}

void plan_staging(Task& task, std::uint32_t buffer, std::uint64_t bytes, const device::Driver* driver,
                  const device::Gpu* home, bool always) {
  kit::Call& call = task.call;
  std::uint64_t& base = call.buffers[buffer].base;
  const auto examine = [&](std::uint64_t& address, std::uint64_t first, std::uint64_t length, std::int32_t extent) {
    const MemoryKind kind = ask_memory_kind(driver, address + first);
    if (always || !kind.reachable_from(home)) {
      task.staged.push_back({address, length, buffer, extent, kind.on_gpu() ? std::max(kind.gpu, 0) : -1});
      return false;
    }
    if (home != nullptr && kind.kind == MemoryKind::kPinned) address = kind.device_address - first;
    return true;
  };
  if ((call.flags & kit::kUneven) == 0 || (call.flags & kit::kDynamic) != 0) {
    if (bytes != 0) examine(base, 0, bytes, -1);
    return;
  }

  const std::uint32_t first = buffer == TUTTI_OPERAND_INPUT ? 0 : call.extent_counts[0];
  const std::uint32_t end = first + call.extent_counts[buffer];
  if (!task.is_transfer()) {
    // A collective's blocks lie in one buffer, so the first one speaks for all.
    std::uint32_t used = first;
    while (used != end && task.extents[used].bytes == 0) ++used;
    if (used == end || examine(base, task.extents[used].offset, 0, -1)) return;
    task.staged.pop_back();
  }
  for (std::uint32_t i = first; i < end; ++i) {
    kit::Extent& extent = task.extents[i];
    extent.offset += base;
    if (extent.bytes != 0) examine(extent.offset, 0, extent.bytes, static_cast<std::int32_t>(i));
  }
  base = 0;
}

}  // namespace tutti::exec
