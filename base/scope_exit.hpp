#pragma once

#include <utility>

namespace tutti {

/// Runs an action that cannot throw when its scope ends, however that comes.
template <typename Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_{std::move(action)} {}
  ScopeExit(ScopeExit&&) = delete;
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

}  // namespace tutti
