#include "base/failure.hpp"

namespace tutti {

Failure::Subscription::Subscription(Failure& failure, Listener listener)
    : failure_{failure}, listener_{std::move(listener)} {
  const std::lock_guard lock{failure_.mutex_};
  failure_.subscriptions_.push_back(this);
  if (failure_.raised()) listener_(failure_.error());
}

Failure::Subscription::~Subscription() {
  const std::lock_guard lock{failure_.mutex_};
  std::erase(failure_.subscriptions_, this);
}

bool Failure::raise(const Error& error) {
  const std::lock_guard lock{mutex_};
  if (raised()) return false;
  text_ = error.what();
  status_.store(error.status(), std::memory_order_release);
  for (const Subscription* subscription : subscriptions_) subscription->listener_(error);
  return true;
}

}  // namespace tutti
