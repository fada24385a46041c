#include "tests/fake_driver/queue.hpp"

#include <pthread.h>

#include <thread>

namespace tutti::fake {

bool Mark::reached() const {
  if (queue == nullptr) return true;
  const std::lock_guard lock{queue->mutex_};
  return queue->done_ >= tasks;
}

void Mark::wait() const {
  if (queue == nullptr) return;
  std::unique_lock lock{queue->mutex_};
  queue->changed_.wait(lock, [this] { return queue->done_ >= tasks; });
}

void Queue::push(Task task) {
  const std::lock_guard lock{mutex_};
  tasks_.push_back(std::move(task));
  ++pushed_;
  changed_.notify_all();
  if (!served_) {
    std::thread server{[self = shared_from_this()] { self->serve(); }};
    // With its parent's name, it would pass for a thread that the library left behind.
    pthread_setname_np(server.native_handle(), "fake-stream");
    server.detach();
  }
  served_ = true;
}

void Queue::follow(const Mark& mark) {
  if (mark.queue.get() != this && !mark.reached()) push([mark] { mark.wait(); });
}

Mark Queue::end() {
  const std::lock_guard lock{mutex_};
  return {shared_from_this(), pushed_};
}

void Queue::serve() {
  std::unique_lock lock{mutex_};
  while (changed_.wait_for(lock, std::chrono::milliseconds{20}, [this] { return !tasks_.empty(); })) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
    ++done_;
    changed_.notify_all();
  }
  served_ = false;
}

}  // namespace tutti::fake
