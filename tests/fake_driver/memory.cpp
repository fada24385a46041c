// Every kind of memory, and what pointer queries say of it.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>

#include "tests/fake_driver/fake.hpp"
#include "tests/fake_driver/multicast.hpp"
#include "tests/fake_driver/physical.hpp"
#include "tests/fake_driver/queue.hpp"

namespace tutti::fake {
namespace {

using device::address_of;
using device::pointer_to;

constexpr std::size_t kGpuBytes = std::size_t{8} << 30U;
constexpr std::size_t kJunkBytes = 2 * kGranularity;  // Filling all of a large allocation would take too long.
constexpr int kJunk = 0xcd;

enum class Kind : std::uint8_t { kDevice, kManaged, kPinned, kRegistered, kMapped, kOpened };

struct Block {
  std::size_t bytes;
  Kind kind;
  int ordinal;
  std::set<int> peers;  // Other GPUs with access.
  int file = -1;        // Holds the memory, if it can be exported.
  std::uint64_t id = ++made;

  static inline std::atomic<std::uint64_t> made = 0;
};

/// What a legacy IPC handle holds.
struct Export {
  int process;
  int file;
  std::size_t bytes;
  int gpu;
  std::uint64_t block;
};

/// A context that opens an allocation again gets the same address, which stays until it has closed it as often.
struct Opening {
  Address address;
  int count;
};

bool has_ipc() {
  static const bool has = std::getenv("FAKE_IPC") != nullptr;  // NOLINT(concurrency-mt-unsafe): tests set it early.
  return has;
}

struct MemoryTable {
  std::mutex mutex;
  std::map<Address, Block> blocks;
  std::map<Address, std::size_t> reservations;
  std::mutex opening_mutex;
  std::map<std::tuple<int, int, std::uint64_t>, Opening> openings;  // By ordinal, owner and its block.

  auto find(Address address) {
    auto found = blocks.upper_bound(address);
    if (found == blocks.begin()) return blocks.end();
    --found;
    return address < found->first + found->second.bytes ? found : blocks.end();
  }
  bool add(Address address, const Block& block) {
    const std::lock_guard lock{mutex};
    const auto next = blocks.lower_bound(address);
    if (find(address) != blocks.end() || (next != blocks.end() && next->first < address + block.bytes)) return false;
    blocks.emplace(address, block);
    return true;
  }
  std::optional<Block> remove(Address address, std::initializer_list<Kind> kinds) {
    const std::lock_guard lock{mutex};
    const auto found = blocks.find(address);
    if (found == blocks.end() || std::find(kinds.begin(), kinds.end(), found->second.kind) == kinds.end()) return {};
    return blocks.extract(found).mapped();
  }
  /// Whether whole mappings make up the range.
  bool tiles(Address address, std::size_t bytes) {
    Address next = address;
    while (next < address + bytes && blocks.contains(next) && blocks.at(next).kind == Kind::kMapped) {
      next += blocks.at(next).bytes;
    }
    return bytes != 0 && next == address + bytes;
  }
};

void* reserve_at(Address address, std::size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != 0 ? MAP_FIXED : 0);
  return mmap(pointer_to(address), bytes, PROT_NONE, flags, -1, 0);
}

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

/// It waits for the whole GPU first, as the driver does; so it hangs here where it would hang there.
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

template <typename T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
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

Result cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.mutex};
  const auto found = table.blocks.find(address);
  if (found == table.blocks.end() || found->second.kind != Kind::kDevice || found->second.file < 0)
    return kInvalidValue;
  store(handle,
        Export{getpid(), found->second.file, found->second.bytes, gpu_of(found->second.ordinal), found->second.id});
  return kSuccess;
}

Result cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned flags) {
  if (flags != device::kIpcEnablesPeerAccess) return kInvalidValue;
  Export given{};
  std::memcpy(&given, handle.data(), sizeof given);
  if (current_ordinal() < 0 || given.process == getpid()) return kInvalidContext;
  if (ordinal_of(given.gpu) < 0) return kInvalidDevice;
  auto& table = the<MemoryTable>();
  const std::lock_guard lock{table.opening_mutex};
  const std::tuple key{current_ordinal(), given.process, given.block};
  if (const auto opened = table.openings.find(key); opened != table.openings.end()) {
    ++opened->second.count;
    *address = opened->second.address;
    return kSuccess;
  }
  const std::string path = "/proc/" + std::to_string(given.process) + "/fd/" + std::to_string(given.file);
  Block block{given.bytes, Kind::kOpened, ordinal_of(given.gpu), {}, open(path.c_str(), O_RDWR | O_CLOEXEC)};
  if (block.file < 0) return kInvalidHandle;
  if (const int user = gpu_of(current_ordinal()); user != given.gpu) {
    if (const Result result = connect_peers(user, given.gpu); result != kSuccess) return close(block.file), result;
    block.peers.insert(user);
  }
  *address = address_of(mmap(nullptr, given.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, block.file, 0));
  table.add(*address, block);
  table.openings[key] = {*address, 1};
  return kSuccess;
}

Result cuIpcCloseMemHandle(Address address) {
  auto& table = the<MemoryTable>();
  {
    const std::lock_guard lock{table.opening_mutex};
    const auto opened =
        std::ranges::find_if(table.openings, [&](const auto& entry) { return entry.second.address == address; });
    if (opened == table.openings.end()) return kInvalidValue;
    if (--opened->second.count != 0) return kSuccess;
    table.openings.erase(opened);
  }
  return free_block(address, {Kind::kOpened});
}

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
