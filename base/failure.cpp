#include "base/failure.hpp"

namespace tutti {

Failure::Subscription::Subscription(Failure& failure, Listener listener)
    : failure_{failure}, listener_{std::move(listener)} {
  const std::lock_guard lock{failure_.mutex_};
  failure_.subscriptions_.push_back(this);
  if (failure_.raised()) notify();
}

void Failure::Subscription::notify() const noexcept {
  try {
    listener_(failure_.error_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the other listeners must still hear, and the failure stands.
  }
}

Failure::Subscription::~Subscription() {
  const std::lock_guard lock{failure_.mutex_};
  std::erase(failure_.subscriptions_, this);
}

void Failure::end_creation() {
  const std::lock_guard lock{mutex_};
  if (is_refusal(status())) throw error();
  created_ = true;
}

bool Failure::raise(const Error& error) noexcept {
  const std::lock_guard lock{mutex_};
  if (raised()) return false;
  error_ = created_ && is_refusal(error.status()) ? Error{TUTTI_ERROR_SYSTEM, error} : error;
  status_.store(error_.status(), std::memory_order_release);
  for (const Subscription* subscription : subscriptions_) subscription->notify();
  return true;
}

}  // namespace tutti
