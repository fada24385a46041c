#include "exec/progress/engine.hpp"

#include <algorithm>

#include "base/thread.hpp"
#include "exec/progress/backoff.hpp"

namespace tutti::exec {
namespace {

template <typename Queues>
void append_ops(Queues& to, Queues& from) {
  to.merge(from);
  for (auto& [queue, ops] : from) to[queue].splice(to[queue].end(), ops);
  from.clear();
}

}  // namespace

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

void ProgressEngine::add(std::uint64_t queue, std::unique_ptr<AsyncOp> op, std::shared_ptr<Completion> completion) {
  std::map<std::uint64_t, std::list<Entry>> alone;
  Completion& held = *alone[queue].emplace_back(Entry{std::move(op), std::move(completion)}).completion;
  const std::lock_guard lock{mutex_};
  ++lengths_[queue];  // The last step that can throw.
  held.hold();
  append_ops(added_, alone);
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
  {
    const std::lock_guard lock{mutex_};
    append_ops(queues_, added_);
  }
  bool progressed = false;
  for (auto queue = queues_.begin(); queue != queues_.end();) {
    AsyncOp::State state = AsyncOp::State::kDone;
    std::optional<Error> error;
    try {
      state = queue->second.front().op->poll();
    } catch (...) {
      error = on_error_(current_error());
    }
    progressed = progressed || state != AsyncOp::State::kWaiting;
    if (state == AsyncOp::State::kDone) {
      const std::shared_ptr<Completion> completion = std::move(queue->second.front().completion);
      queue->second.pop_front();
      completion->release(error);
      const std::lock_guard lock{mutex_};
      if (--lengths_[queue->first] == 0) lengths_.erase(queue->first);
      --op_count_;
    }
    queue = queue->second.empty() ? queues_.erase(queue) : std::next(queue);
  }
  return progressed;
}

void ProgressEngine::drain(std::uint64_t queue) {
  const auto has_ops = [&] {
    const std::lock_guard lock{mutex_};
    return lengths_.contains(queue);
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
