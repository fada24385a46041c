#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "tests/fake_driver/fake.hpp"

namespace tutti::fake {

using Task = std::function<void()>;
class Queue;

/// A point in a queue. An empty one has always been reached.
struct Mark {
  std::shared_ptr<Queue> queue;
  std::uint64_t tasks = 0;

  [[nodiscard]] bool reached() const;
  void wait() const;
};

/// Runs tasks in order, on a thread that ends when there are none for a while.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  void push(Task task);
  /// Holds back later tasks until `mark` is reached.
  void follow(const Mark& mark);
  [[nodiscard]] Mark end();

 private:
  friend struct Mark;
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::uint64_t pushed_ = 0;
  std::uint64_t done_ = 0;
  bool served_ = false;
};

/// Adds a task to a stream, or to the graph that the stream captures. If `ordinal` is given, that must be its GPU.
[[nodiscard]] Result enqueue(Stream stream, Task task, int ordinal = -1);

}  // namespace tutti::fake
