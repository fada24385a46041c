// Allocating and pinning memory, and what pointer queries say of it.
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fake_driver/memory_table.hpp"
#include "tests/fake_driver/physical.hpp"
#include "tests/fake_driver/queue.hpp"

namespace tutti::fake {
namespace {

using device::address_of;
using device::pointer_to;

constexpr std::size_t kJunkBytes = 2 * kGranularity;  // Filling all of a large allocation would take too long.

Result allocate_block(Address* address, std::size_t bytes, Kind kind) {
  void* memory = nullptr;
  if (current_ordinal() < 0) return kInvalidContext;
  if (bytes == 0) return kInvalidValue;
  if (bytes > kGpuBytes || posix_memalign(&memory, 256, bytes) != 0) return kOutOfMemory;
  std::memset(memory, kJunk, std::min(bytes, kJunkBytes));
  *address = address_of(memory);
  the<MemoryTable>().add(*address, {bytes, kind, current_ordinal()});
  return kSuccess;
}

Result allocate_for_ipc(Address* address, std::size_t bytes) {
  if (const Result result = check_unsafe_call(); result != kSuccess) return result;
  if (bytes == 0) return kInvalidValue;
  const int file = bytes > kGpuBytes ? -1 : memfd_create("fake GPU memory", MFD_CLOEXEC);
  if (file < 0) return kOutOfMemory;
  void* memory = ftruncate(file, static_cast<off_t>(bytes)) == 0
                     ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  if (memory == MAP_FAILED) return close(file), kOutOfMemory;
  *address = address_of(std::memset(memory, kJunk, std::min(bytes, kJunkBytes)));
  the<MemoryTable>().add(*address, {bytes, Kind::kDevice, current_ordinal(), {}, file});
  return kSuccess;
}

Result allocate_outside_capture(Address* address, std::size_t bytes, Kind kind) {
  const Result result = check_unsafe_call();
  return result != kSuccess ? result : allocate_block(address, bytes, kind);
}

}  // namespace

bool is_pageable(Address address) {
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  return table.find(address) == table.blocks.end();
}

std::size_t fake_bytes_in_use() {
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  std::size_t bytes = 0;
  for (const auto& entry : table.blocks) bytes += entry.second.bytes;
  return bytes;
}

Result free_block(Address address, std::initializer_list<Kind> kinds) {
  if (const Result result = cuCtxSynchronize(); result != kSuccess || address == 0) return result;
  const std::optional<Block> block = the<MemoryTable>().remove(address, kinds);
  if (!block) return kInvalidValue;
  for (const int peer : block->peers) disconnect_peers(peer, gpu_of(block->ordinal));
  if (block->file < 0) return std::free(pointer_to(address)), kSuccess;
  munmap(pointer_to(address), block->bytes);
  close(block->file);
  return kSuccess;
}

Result cuPointerGetAttributes(unsigned count, const int* attributes, void** values, Address address) {
  if (int gpus = 0; cuDeviceGetCount(&gpus) != kSuccess) return kNotInitialized;
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  const auto found = table.find(address);
  const bool known = found != table.blocks.end();
  const Block block = known ? found->second : Block{0, Kind::kDevice, -2};
  const bool on_host = block.kind == Kind::kPinned || block.kind == Kind::kRegistered;
  for (unsigned index = 0; index < count; ++index) {
    void* value = values[index];
    switch (attributes[index]) {
      case 1:  // Context; mapped memory has none.
        store(value, address_of(known && block.kind != Kind::kMapped ? context_of(block.ordinal) : nullptr));
        break;
      case 2:  // Memory type.
        store<unsigned>(value, !known ? 0 : on_host ? 1 : 2);
        break;
      case 3:  // Device pointer.
        store<Address>(value, known ? address : 0);
        break;
      case 4:  // Host pointer.
        store<Address>(value, on_host || block.kind == Kind::kManaged ? address : 0);
        break;
      case 7:  // Buffer id.
        store<std::uint64_t>(value, known ? block.id : 0);
        break;
      case 10:  // Has legacy IPC.
        store<unsigned>(value, block.kind == Kind::kDevice && block.file >= 0 ? 1 : 0);
        break;
      case 14:  // Types of handle that it can be exported as.
        store<std::uint64_t>(value, block.kind == Kind::kMapped && block.file >= 0 ? 1 : 0);
        break;
      case 17:  // Pool.
        store<Address>(value, 0);
        break;
      case 8:  // Is managed.
        store<unsigned>(value, block.kind == Kind::kManaged ? 1 : 0);
        break;
      case 9:  // Device ordinal.
        store(value, block.ordinal);
        break;
      case 11:  // Start of the range,
      case 19:  // and of the mapping.
        store<Address>(value, known ? found->first : 0);
        break;
      case 12:  // Size of the range,
      case 18:  // and of the mapping.
        store(value, block.bytes);
        break;
      default:
        return kInvalidValue;
    }
  }
  return kSuccess;
}

Result cuMemAlloc_v2(Address* address, std::size_t bytes) {
  return has_ipc() ? allocate_for_ipc(address, bytes) : allocate_outside_capture(address, bytes, Kind::kDevice);
}

Result cuMemAllocManaged(Address* address, std::size_t bytes, unsigned /*flags*/) {
  return allocate_outside_capture(address, bytes, Kind::kManaged);
}

Result cuMemHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  Address address = 0;
  const Result result = allocate_outside_capture(&address, bytes, Kind::kPinned);
  *memory = pointer_to(address);
  return result;
}

Result cuMemFree_v2(Address address) { return free_block(address, {Kind::kDevice, Kind::kManaged}); }
Result cuMemFreeHost(void* memory) { return free_block(address_of(memory), {Kind::kPinned}); }

Result cuMemAllocAsync(Address* address, std::size_t bytes, Stream /*stream*/) {
  return allocate_block(address, bytes, Kind::kDevice);
}

Result cuMemFreeAsync(Address address, Stream stream) {
  // The memory goes with the last copy of the task, so a graph keeps it for its replays.
  const std::shared_ptr<void> owner{pointer_to(address), [](void* memory) {
                                      if (the<MemoryTable>().remove(address_of(memory), {Kind::kDevice})) {
                                        std::free(memory);
                                      }
                                    }};
  return enqueue(stream, [owner] {});
}

Result cuMemHostRegister_v2(void* memory, std::size_t bytes, unsigned /*flags*/) {
  if (const Result result = check_unsafe_call(); result != kSuccess) return result;
  const bool added = the<MemoryTable>().add(address_of(memory), {bytes, Kind::kRegistered, current_ordinal()});
  return added ? kSuccess : kAlreadyRegistered;
}

Result cuMemHostUnregister(void* memory) {
  if (const Result result = check_unsafe_call(); result != kSuccess) return result;
  return the<MemoryTable>().remove(address_of(memory), {Kind::kRegistered}) ? kSuccess : kNotRegistered;
}

Result cuMemHostGetDevicePointer_v2(Address* address, void* memory, unsigned /*flags*/) {
  if (current_ordinal() < 0) return kInvalidContext;
  *address = address_of(memory);
  return is_pageable(*address) ? kInvalidValue : kSuccess;
}

}  // namespace tutti::fake
