#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "base/error.hpp"

namespace tutti {

/// A communicator's first failure. It is sticky, and every wait in every layer watches it. Thread-safe.
class Failure {
 public:
  using Listener = std::function<void(const Error&)>;

  /// Keeps a listener subscribed. Once it is gone, the listener is not running and never will.
  class Subscription {
   public:
    Subscription(Failure& failure, Listener listener);
    Subscription(Subscription&&) = delete;
    ~Subscription();

   private:
    friend class Failure;
    void notify() const noexcept;

    Failure& failure_;
    Listener listener_;
  };

  /// Returns whether this was the first. Listeners run on this thread (or at once, when they subscribe later); they
  /// must not block, and must neither raise this failure nor subscribe to it.
  bool raise(const Error& error) noexcept;
  /// Call it as the communicator goes to its caller, to whom a refusal's status would mean that it is still usable.
  /// From here on, raise() turns such a status into SYSTEM. If one was raised before, this throws it.
  void end_creation();

  [[nodiscard]] bool raised() const noexcept { return status() != TUTTI_OK; }
  [[nodiscard]] tutti_status_t status() const noexcept { return status_.load(std::memory_order_acquire); }
  [[nodiscard]] Error error() const { return raised() ? error_ : Error{TUTTI_OK, ""}; }
  void throw_if_raised() const {
    if (raised()) throw error();
  }

 private:
  std::atomic<tutti_status_t> status_{TUTTI_OK};
  Error error_{TUTTI_OK, ""};  // Written once, before status_.
  bool created_ = false;
  std::mutex mutex_;
  std::vector<Subscription*> subscriptions_;
};

}  // namespace tutti
