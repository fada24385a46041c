// Legacy IPC: the cuIpc functions.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string>
#include <tuple>

#include "tests/fake_driver/memory_table.hpp"

namespace tutti::fake {
namespace {

using device::address_of;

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

struct OpeningTable {
  std::mutex mutex;
  std::map<std::tuple<int, int, std::uint64_t>, Opening> openings;  // By ordinal, owner and its block.
};

}  // namespace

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
  auto& table = the<OpeningTable>();
  const std::lock_guard lock{table.mutex};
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
  the<MemoryTable>().add(*address, block);
  table.openings[key] = {*address, 1};
  return kSuccess;
}

Result cuIpcCloseMemHandle(Address address) {
  auto& table = the<OpeningTable>();
  {
    const std::lock_guard lock{table.mutex};
    const auto opened =
        std::ranges::find_if(table.openings, [&](const auto& entry) { return entry.second.address == address; });
    if (opened == table.openings.end()) return kInvalidValue;
    if (--opened->second.count != 0) return kSuccess;
    table.openings.erase(opened);
  }
  return free_block(address, {Kind::kOpened});
}

}  // namespace tutti::fake
