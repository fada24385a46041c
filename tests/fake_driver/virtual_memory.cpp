// Virtual memory management: physical allocations, reserved addresses, and the mappings between them.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <vector>

#include "tests/fake_driver/memory_table.hpp"
#include "tests/fake_driver/multicast.hpp"
#include "tests/fake_driver/physical.hpp"

namespace tutti::fake {
namespace {

using device::address_of;
using device::pointer_to;

void* reserve_at(Address address, std::size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != 0 ? MAP_FIXED : 0);
  return mmap(pointer_to(address), bytes, PROT_NONE, flags, -1, 0);
}

}  // namespace

Result cuMemRetainAllocationHandle(Allocation* allocation, void* address) {
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  const auto found = table.find(address_of(address));
  if (found == table.blocks.end() || found->second.kind != Kind::kMapped || found->second.file < 0)
    return kInvalidValue;
  const Block& block = found->second;
  *allocation =
      address_of(new Physical{fcntl(block.file, F_DUPFD_CLOEXEC, 0), block.bytes, gpu_of(block.ordinal), true});
  return kSuccess;
}

Result cuMemGetAllocationGranularity(std::size_t* bytes, const AllocationProperties* /*properties*/, int /*option*/) {
  *bytes = kGranularity;
  return kSuccess;
}

Result cuMemCreate(Allocation* allocation, std::size_t bytes, const AllocationProperties* properties,
                   std::uint64_t /*flags*/) {
  const int gpu = gpu_of(properties->location);
  if (gpu < 0 || bytes == 0 || bytes % kGranularity != 0) return kInvalidValue;
  const int file = bytes > kGpuBytes ? -1 : memfd_create("fake GPU memory", MFD_CLOEXEC);
  if (file < 0) return kOutOfMemory;
  const std::vector<char> junk(std::size_t{64} << 10U, static_cast<char>(kJunk));
  if (pwrite(file, junk.data(), junk.size(), 0) < 0 || pwrite(file, &gpu, sizeof gpu, static_cast<off_t>(bytes)) < 0) {
    close(file);
    return kOutOfMemory;
  }
  *allocation = address_of(new Physical{file, bytes, gpu, properties->handle_types != 0});
  return kSuccess;
}

Result cuMemRelease(Allocation allocation) {
  close(physical(allocation).file);
  delete &physical(allocation);
  return kSuccess;
}

Result cuMemExportToShareableHandle(void* handle, Allocation allocation, int type, std::uint64_t /*flags*/) {
  if (type != 1 || !physical(allocation).exports) return kInvalidValue;
  const int file = fcntl(physical(allocation).file, F_DUPFD_CLOEXEC, 0);
  store(handle, file);
  return file < 0 ? kOutOfMemory : kSuccess;
}

Result cuMemImportFromShareableHandle(Allocation* allocation, void* handle, int type) {
  const auto file = static_cast<int>(address_of(handle));
  struct stat facts{};
  int gpu = -1;
  if (type != 1 || fstat(file, &facts) != 0) return kInvalidValue;
  const off_t bytes = facts.st_size - static_cast<off_t>(sizeof gpu);
  if (pread(file, &gpu, sizeof gpu, bytes) < 0 || (gpu != kMulticastObject && ordinal_of(gpu) < 0))
    return kInvalidDevice;
  *allocation = address_of(new Physical{fcntl(file, F_DUPFD_CLOEXEC, 0), static_cast<std::size_t>(bytes), gpu});
  return kSuccess;
}

Result cuMemAddressReserve(Address* address, std::size_t bytes, std::size_t alignment, Address /*hint*/,
                           std::uint64_t /*flags*/) {
  if (bytes == 0 || bytes % kGranularity != 0 || (alignment & (alignment - 1)) != 0) return kInvalidValue;
  // An odd multiple of the alignment, so that nothing works because an address was rounder than was asked.
  alignment = std::max(alignment, kGranularity);
  void* room = reserve_at(0, bytes + (3 * alignment));
  if (room == MAP_FAILED) return kOutOfMemory;
  *address = ((address_of(room) / alignment + 1) | 1U) * alignment;
  munmap(room, *address - address_of(room));
  munmap(pointer_to(*address + bytes), address_of(room) + (3 * alignment) - *address);
  const std::lock_guard lock{the<MemoryTable>().mutex};
  the<MemoryTable>().reservations[*address] = bytes;
  return kSuccess;
}

Result cuMemAddressFree(Address address, std::size_t bytes) {
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  const auto found = table.reservations.find(address);
  if (found == table.reservations.end() || found->second != bytes) return kInvalidValue;
  if (table.blocks.lower_bound(address) != table.blocks.lower_bound(address + bytes)) return kInvalidValue;
  table.reservations.erase(found);
  munmap(pointer_to(address), bytes);
  return kSuccess;
}

Result cuMemMap(Address address, std::size_t bytes, std::size_t offset, Allocation allocation,
                std::uint64_t /*flags*/) {
  const Physical& memory = physical(allocation);
  auto& table = the<MemoryTable>();
  {
    const std::lock_guard lock{table.mutex};
    const auto after = table.reservations.upper_bound(address);
    if (offset != 0 || bytes != memory.bytes || after == table.reservations.begin()) return kInvalidValue;
    const auto& [start, length] = *std::prev(after);
    if (address % kGranularity != 0 || address + bytes > start + length) return kInvalidValue;
  }
  if (memory.gpu == kMulticastObject) return map_multicast(address, allocation);
  const int file = has_ipc() && memory.exports ? fcntl(memory.file, F_DUPFD_CLOEXEC, 0) : -1;
  if (!table.add(address, {bytes, Kind::kMapped, ordinal_of(memory.gpu), {}, file})) return close(file), kInvalidValue;
  const void* mapped = mmap(pointer_to(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, memory.file, 0);
  return mapped == MAP_FAILED ? kOutOfMemory : kSuccess;
}

Result cuMemSetAccess(Address address, std::size_t bytes, const AccessDescription* accesses, std::size_t count) {
  if (is_multicast(address))
    return count == 1 ? allow_multicast(address, bytes, gpu_of(accesses->location)) : kInvalidValue;
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  if (count != 1 || gpu_of(accesses->location) < 0 || !table.tiles(address, bytes)) return kInvalidValue;
  const int user = gpu_of(accesses->location);
  for (Address next = address; next < address + bytes; next += table.blocks.at(next).bytes) {
    Block& block = table.blocks.at(next);
    if (user == gpu_of(block.ordinal) || block.peers.contains(user)) continue;
    if (const Result result = connect_peers(user, gpu_of(block.ordinal)); result != kSuccess) return result;
    block.peers.insert(user);
  }
  mprotect(pointer_to(address), bytes, PROT_READ | PROT_WRITE);
  return kSuccess;
}

Result cuMemUnmap(Address address, std::size_t bytes) {
  if (is_multicast(address)) return unmap_multicast(address, bytes);
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  if (!table.tiles(address, bytes)) return kInvalidValue;
  for (Address next = address; next < address + bytes;) {
    const Block block = table.blocks.extract(next).mapped();
    for (const int peer : block.peers) disconnect_peers(peer, gpu_of(block.ordinal));
    if (block.file >= 0) close(block.file);
    next += block.bytes;
  }
  reserve_at(address, bytes);
  return kSuccess;
}

}  // namespace tutti::fake
