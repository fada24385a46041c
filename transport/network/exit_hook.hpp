#pragma once

#include <functional>

namespace tutti::transport {

/// Sees a proxy through the exit of its process, in two steps. Neither runs in a child forked since it was made.
class ExitHook {
 public:
  struct Steps {
    /// Runs among the exit handlers. Those that the caller registered earlier follow, and may still make calls.
    std::function<void()> deliver;
    /// Runs after them all, and before UCX's destructors free what a call of UCX needs.
    std::function<void()> halt;
  };

  /// From here to arm(), the last step waits for UCX to start. Throws if it is too late to start it.
  ExitHook();
  ExitHook(ExitHook&&) = delete;
  ~ExitHook() { disarm(); }

  void arm(Steps steps);
  /// Once it returns, no step is running or will run.
  void disarm() noexcept;

  /// Throws the error for a call that comes after the last step.
  [[noreturn]] static void refuse();

  struct List;

 private:
  List& list_;
  Steps steps_;
};

}  // namespace tutti::transport
