#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

namespace tutti {

/// Objects that have served a call, kept with the memory that they hold so that the next call need not allocate.
/// Thread-safe.
template <typename T, std::size_t kMost>
class Spares {
 public:
  Spares() = default;
  Spares(Spares&&) = delete;
  ~Spares() {
    for (std::atomic<T*>& slot : slots_) delete slot.load();
  }

  /// Null if there is none.
  [[nodiscard]] std::unique_ptr<T> take() noexcept {
    for (std::atomic<T*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* const spare = slot.exchange(nullptr, std::memory_order_acquire)) return std::unique_ptr<T>{spare};
    }
    return nullptr;
  }
  /// Frees it if there are enough.
  void keep(std::unique_ptr<T> spare) noexcept {
    for (std::atomic<T*>& slot : slots_) {
      if (slot.load(std::memory_order_relaxed) != nullptr) continue;
      spare.reset(slot.exchange(spare.release(), std::memory_order_acq_rel));
      if (spare == nullptr) return;
    }
  }

 private:
  std::array<std::atomic<T*>, kMost> slots_{};
};

/// Calls with a request that a program may have under way at once, and still allocate nothing.
inline constexpr std::size_t kSpareRequests = 64;

}  // namespace tutti
