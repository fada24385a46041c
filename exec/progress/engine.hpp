#pragma once

#include <tutti/tutti.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/error.hpp"

namespace tutti::exec {

class ProgressEngine;

/// The outcome of a request: ready when all its operations have ended. It must live until then.
class Completion {
 public:
  /// Makes it as new. No operation may hold it.
  void reset() noexcept;
  /// It starts with one hold, the submitter's, so that it cannot end while operations are still being added.
  void hold() { ++open_; }
  void release(const std::optional<Error>& error = {});
  /// `observer` hears whether all went well, before anyone else does. Only the submitter sets it, while it holds.
  void on_end(std::function<void(bool)> observer) { observer_ = std::move(observer); }
  void driven_by(const std::shared_ptr<ProgressEngine>& engine);

  [[nodiscard]] bool ended() const { return ended_.load(std::memory_order_acquire); }
  /// Helps its engines along, and throws its first error.
  void wait();
  /// Valid once it has ended.
  [[nodiscard]] const std::optional<Error>& error() const { return error_; }
  void notify(tutti_notify_fn callback, void* user_data);

 private:
  std::atomic<std::uint32_t> open_ = 1;
  std::atomic<bool> ended_ = false;
  std::mutex mutex_;
  bool closed_ = false;
  std::optional<Error> error_;
  std::function<void(bool)> observer_;
  tutti_notify_fn callback_ = nullptr;
  void* user_data_ = nullptr;
  std::vector<std::shared_ptr<ProgressEngine>> engines_;
};

/// Work that a CPU thread advances by polling.
class AsyncOp {
 public:
  enum class State : std::uint8_t { kWaiting, kBusy, kDone };
  /// Throws to fail. It must end soon after its communicator has failed.
  [[nodiscard]] virtual State poll() = 0;
  /// Lets go of all that its call has used. An operation that is kept for another call overrides this.
  virtual void retire() noexcept { delete this; }
  virtual ~AsyncOp() = default;
};

/// Runs a rank's operations: those of one queue in order, and the queues side by side. Whoever waits for an operation
/// runs them, and a progress thread does if asked to. Thread-safe.
class ProgressEngine {
 public:
  /// `prepare_thread` runs first on the progress thread. `on_error` hears what an operation threw, before the next one
  /// starts, and returns what its request is told; it must not throw.
  ProgressEngine(bool crowded, std::function<void()> prepare_thread, std::function<Error(const Error&)> on_error);
  ~ProgressEngine();

  /// In place of a queue's key: the operation follows no other.
  static constexpr std::uint64_t kNoQueue = ~std::uint64_t{0};

  void add(std::uint64_t queue, std::unique_ptr<AsyncOp> op, Completion& completion);
  /// Makes the operations progress with nobody waiting.
  void run_in_background();
  /// Polls the head of each queue, unless another thread is at it. Returns whether any got on. It allocates
  /// nothing itself, so it cannot lose an operation.
  bool advance() {
    attended_.store(true, std::memory_order_relaxed);
    return poll_queues();
  }
  void drain(std::uint64_t queue) {
    if (!idle()) await_end_of(queue);
  }
  void drain_all();
  /// Drains the operations, and ends the thread.
  void stop();

  [[nodiscard]] bool idle() const { return op_count_.load(std::memory_order_acquire) == 0; }
  [[nodiscard]] std::size_t pending() const { return op_count_.load(std::memory_order_relaxed); }
  /// Whether a caller has waited for an operation since this was last asked.
  [[nodiscard]] bool was_attended() { return attended_.exchange(false, std::memory_order_relaxed); }
  [[nodiscard]] bool crowded() const { return crowded_; }

 private:
  struct Queue;
  struct Entry {
    std::unique_ptr<AsyncOp> op;
    Completion* completion = nullptr;
    Queue* queue = nullptr;
  };
  struct Queue {
    bool has_head = false;
    std::list<Entry> followers;
  };
  void serve();
  void await_end_of(std::uint64_t queue);
  bool poll_queues();
  /// Returns the entry to poll next.
  std::list<Entry>::iterator end_op(std::list<Entry>::iterator entry, const std::optional<Error>& error) noexcept;

  bool crowded_;
  std::function<void()> prepare_thread_;
  std::function<Error(const Error&)> on_error_;
  std::atomic<std::size_t> op_count_ = 0;
  std::atomic<bool> attended_ = false;

  std::mutex run_mutex_;    // Held while polling, so that adding never waits for an operation.
  std::list<Entry> heads_;  // The operations whose turn it is.

  // Entries are spliced from list to list, so that only the first use of one allocates.
  std::mutex mutex_;
  std::list<Entry> new_heads_;
  std::atomic<bool> has_new_heads_ = false;
  std::map<std::uint64_t, Queue> queues_;
  std::list<Entry> unused_;
  std::condition_variable wake_;
  bool wanted_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::exec
