#include "transport/memory/shareable.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/bytes.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t kLargestShareable = std::size_t{1} << 46U;  // Half of an x86-64 process's address space.

struct ShareableTable {
  std::mutex mutex;
  std::map<device::Address, std::shared_ptr<Shareable>> by_address;
};

ShareableTable& shareable_table() {
  static auto* const table = new ShareableTable;  // Never destroyed: the driver may be gone by then.
  return *table;
}

}  // namespace

Shareable::Shareable(const std::shared_ptr<device::Gpu>& gpu, std::size_t requested)
    : bytes{requested},
      memory{gpu, round_up(std::max<std::size_t>(bytes, 1), mapping_unit(gpu.get()))},
      addresses{gpu, memory.bytes()} {
  addresses.map(0, memory);
  if (gpu != nullptr) {
    addresses.allow(0, memory.bytes(), *gpu);
  } else {
    memory.commit(0, memory.bytes());
  }
}

void* allocate_shareable(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes) {
  if (bytes > kLargestShareable) fail(TUTTI_ERROR_OUT_OF_MEMORY, "cannot allocate {} bytes; ask for less", bytes);
  auto shareable = std::make_shared<Shareable>(gpu, bytes);
  std::byte* data = shareable->addresses.base();
  ShareableTable& table = shareable_table();
  const std::lock_guard lock{table.mutex};
  table.by_address[device::address_of(data)] = std::move(shareable);
  return data;
}

std::shared_ptr<const void> free_shareable(void* data) {
  if (data == nullptr) return nullptr;
  ShareableTable& table = shareable_table();
  std::unique_lock lock{table.mutex};
  const auto entry = table.by_address.extract(device::address_of(data));
  lock.unlock();
  if (entry.empty()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "{:#x} is not from tutti_mem_alloc, or is free already; free each pointer once",
         device::address_of(data));
  }
  return entry.mapped();
}

std::shared_ptr<Shareable> find_shareable(device::Address data, std::size_t bytes) {
  ShareableTable& table = shareable_table();
  const std::lock_guard lock{table.mutex};
  auto found = table.by_address.upper_bound(data);
  if (found == table.by_address.begin()) return nullptr;
  --found;
  return range_holds(found->first, found->second->bytes, data, bytes) ? found->second : nullptr;
}

}  // namespace tutti::transport
