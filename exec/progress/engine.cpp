#include "exec/progress/engine.hpp"

#include <algorithm>
#include <utility>

#include "base/thread.hpp"
#include "exec/progress/backoff.hpp"

namespace tutti::exec {

void Completion::reset() noexcept {
  open_.store(1, std::memory_order_relaxed);
  ended_.store(false, std::memory_order_relaxed);
  closed_ = false;
  error_.reset();
  observer_ = nullptr;
  callback_ = nullptr;
  engines_.clear();
}

void Completion::release(const std::optional<Error>& error) {
  std::unique_lock lock{mutex_};
  if (error && !error_) error_ = error;
  if (--open_ != 0) return;
  closed_ = true;
  const tutti_notify_fn callback = callback_;
  lock.unlock();
  if (observer_) observer_(!error_);
  if (callback != nullptr) callback(user_data_, error_ ? error_->status() : TUTTI_OK);
  ended_.store(true, std::memory_order_release);
}

void Completion::driven_by(const std::shared_ptr<ProgressEngine>& engine) {
  if (std::find(engines_.begin(), engines_.end(), engine) == engines_.end()) engines_.push_back(engine);
}

void Completion::wait() {
  Backoff backoff{!engines_.empty() && engines_.front()->crowded()};
  while (!ended()) {
    bool progressed = false;
    for (const auto& engine : engines_) progressed = engine->advance() || progressed;
    backoff.after(progressed);
  }
  if (error_) throw Error{*error_};
}

void Completion::notify(tutti_notify_fn callback, void* user_data) {
  std::unique_lock lock{mutex_};
  if (callback_ != nullptr) fail(TUTTI_ERROR_INVALID_ARGUMENT, "the request already has a callback; it takes only one");
  callback_ = callback;
  user_data_ = user_data;
  if (!closed_) return;
  const tutti_status_t status = error_ ? error_->status() : TUTTI_OK;
  lock.unlock();
  callback(user_data, status);
}

ProgressEngine::ProgressEngine(bool crowded, std::function<void()> prepare_thread,
                               std::function<Error(const Error&)> on_error)
    : crowded_{crowded}, prepare_thread_{std::move(prepare_thread)}, on_error_{std::move(on_error)} {}

ProgressEngine::~ProgressEngine() { stop(); }

void ProgressEngine::add(std::uint64_t queue, std::unique_ptr<AsyncOp> op, Completion& completion) {
  const std::lock_guard lock{mutex_};
  Queue* const own = queue != kNoQueue ? &queues_[queue] : nullptr;
  if (unused_.empty()) unused_.emplace_back();  // The last step that can throw.
  unused_.front() = {std::move(op), &completion, own};
  completion.hold();
  const bool follows = own != nullptr && std::exchange(own->has_head, true);
  std::list<Entry>& list = follows ? own->followers : new_heads_;
  list.splice(list.end(), unused_, unused_.begin());
  has_new_heads_.store(true, std::memory_order_relaxed);
  ++op_count_;
}

void ProgressEngine::run_in_background() {
  const std::lock_guard lock{mutex_};
  wanted_ = true;
  if (!thread_.joinable()) thread_ = start_thread("tutti-progress", [this] { serve(); });
  wake_.notify_one();
}

void ProgressEngine::serve() {
  try {
    prepare_thread_();
  } catch (...) {  // NOLINT(bugprone-empty-catch): only speed depends on it.
  }
  for (std::unique_lock lock{mutex_}; !stopping_;) {
    wake_.wait(lock, [this] { return wanted_ || stopping_; });
    wanted_ = false;
    lock.unlock();
    // This thread has no core of its own: the caller is computing.
    for (Backoff backoff{true}; !idle();) backoff.after(poll_queues());
    lock.lock();
  }
}

bool ProgressEngine::poll_queues() {
  const std::unique_lock running{run_mutex_, std::try_to_lock};
  if (!running) return false;
  if (has_new_heads_.load(std::memory_order_relaxed)) {
    const std::lock_guard lock{mutex_};
    heads_.splice(heads_.end(), new_heads_);
    has_new_heads_.store(false, std::memory_order_relaxed);
  }
  bool progressed = false;
  for (auto entry = heads_.begin(); entry != heads_.end();) {
    AsyncOp::State state = AsyncOp::State::kDone;
    std::optional<Error> error;
    try {
      state = entry->op->poll();
    } catch (...) {
      error = on_error_(current_error());
    }
    progressed = progressed || state != AsyncOp::State::kWaiting;
    entry = state == AsyncOp::State::kDone ? end_op(entry, error) : std::next(entry);
  }
  return progressed;
}

auto ProgressEngine::end_op(std::list<Entry>::iterator entry, const std::optional<Error>& error) noexcept
    -> std::list<Entry>::iterator {
  entry->op.release()->retire();
  entry->completion->release(error);
  const auto next = std::next(entry);
  const std::lock_guard lock{mutex_};
  if (Queue* const queue = entry->queue) {
    queue->has_head = !queue->followers.empty();
    if (queue->has_head) heads_.splice(entry, queue->followers, queue->followers.begin());
  }
  unused_.splice(unused_.begin(), heads_, entry);
  --op_count_;
  return next;
}

void ProgressEngine::await_end_of(std::uint64_t queue) {
  const auto has_ops = [&] {
    const std::lock_guard lock{mutex_};
    const auto found = queues_.find(queue);
    return found != queues_.end() && found->second.has_head;
  };
  for (Backoff backoff{crowded_}; !idle() && has_ops();) backoff.after(advance());
}

void ProgressEngine::drain_all() {
  for (Backoff backoff{crowded_}; !idle();) backoff.after(advance());
}

void ProgressEngine::stop() {
  drain_all();
  {
    const std::lock_guard lock{mutex_};
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

}  // namespace tutti::exec
