// The fake driver's record of every block of memory that it has handed out.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "tests/fake_driver/fake.hpp"

namespace tutti::fake {

inline constexpr std::size_t kGpuBytes = std::size_t{8} << 30U;
inline constexpr int kJunk = 0xcd;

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

inline bool has_ipc() {
  static const bool has = std::getenv("FAKE_IPC") != nullptr;  // NOLINT(concurrency-mt-unsafe): tests set it early.
  return has;
}

struct MemoryTable {
  std::mutex mutex;
  std::map<Address, Block> blocks;
  std::map<Address, std::size_t> reservations;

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

/// It waits for the whole GPU first, as the driver does; so it hangs here where it would hang there.
Result free_block(Address address, std::initializer_list<Kind> kinds);

template <typename T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace tutti::fake
