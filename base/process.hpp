/// @file
/// What outlives `main`, and what a forked child inherits. A child has copies of its parent's handles, but not the
/// threads behind them, and it shares their sockets and queues with the parent.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>

namespace tutti {

/// Remembers the process that made an object.
class Origin {
 public:
  /// Whether this process has the object only because it was forked from that one.
  [[nodiscard]] bool inherited() const noexcept { return forks_ != forks_so_far.load(std::memory_order_relaxed); }
  /// Refuses the use of an inherited handle. `what` names its kind.
  void require_own(const char* what) const {
    if (inherited()) refuse(what);
  }

  /// Forks between the process that loaded the library and this one.
  static std::atomic<std::uint32_t> forks_so_far;

 private:
  [[noreturn]] static void refuse(const char* what);

  std::uint32_t forks_ = forks_so_far.load(std::memory_order_relaxed);
};

/// The process's one `T`. It is never destroyed, since exit handlers and the library's threads may still need it. A
/// forked child gets a new one: the parent's may be locked, and describes the parent's communicators.
template <typename T>
[[nodiscard]] T& process_wide() {
  struct Slot {
    T value{};
    Origin origin;
    Slot* of_parent = nullptr;  // Keeps leak checkers quiet.
  };
  static std::atomic<Slot*> latest = nullptr;
  Slot* slot = latest.load(std::memory_order_acquire);
  while (slot == nullptr || slot->origin.inherited()) {
    auto fresh = std::make_unique<Slot>();
    fresh->of_parent = slot;
    if (latest.compare_exchange_strong(slot, fresh.get())) slot = fresh.release();
  }
  return slot->value;
}

/// All of the process's `T`s, which enter and leave by themselves.
template <typename T>
struct ProcessList {
  std::mutex mutex;
  std::set<T*> all;
};

/// The process's one `T` for `key`. It is made from `arguments` unless somebody still holds it.
template <typename T, typename Key, typename... Arguments>
[[nodiscard]] std::shared_ptr<T> shared_in_process(const Key& key, Arguments&&... arguments) {
  auto& [mutex, all] = process_wide<std::pair<std::mutex, std::map<Key, std::weak_ptr<T>>>>();
  const std::lock_guard lock{mutex};
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<T>& entry = all[key];
  std::shared_ptr<T> found = entry.lock();
  if (found == nullptr) entry = found = std::make_shared<T>(std::forward<Arguments>(arguments)...);
  return found;
}

/// Sets whether children that are forked from now on close their copy of a descriptor.
void close_in_children(int descriptor, bool closes) noexcept;

}  // namespace tutti
