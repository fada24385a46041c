#include "transport/network/exit_hook.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/process.hpp"

namespace tutti::transport {

/// The hooks of one process.
class ExitHook::List {
 public:
  void add(ExitHook& hook) {
    const std::lock_guard lock{mutex_};
    if (halted_) refuse();
    if (!registered_ && std::atexit([] { run(&List::deliver); }) != 0) throw std::bad_alloc{};
    registered_ = true;
    hooks_.push_back(&hook);
  }

  template <typename Change>
  void change(Change make) {
    const std::lock_guard lock{mutex_};
    make(hooks_);
    changed_.notify_all();
  }

  void deliver() {
    const std::lock_guard lock{mutex_};
    for (const ExitHook* hook : hooks_) {
      if (is_armed(hook)) hook->steps_.deliver();
    }
  }

  void halt() {
    std::unique_lock lock{mutex_};
    halted_ = true;
    changed_.wait_for(lock, std::chrono::seconds{2}, [this] { return std::ranges::all_of(hooks_, is_armed); });
    for (const ExitHook* hook : hooks_) {
      if (is_armed(hook)) hook->steps_.halt();
    }
  }

  static void run(void (List::*step)()) noexcept try {
    (process_wide<List>().*step)();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the process is ending, and nobody is left to tell.
  }

 private:
  static bool is_armed(const ExitHook* hook) { return hook->steps_.halt != nullptr; }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<ExitHook*> hooks_;
  bool registered_ = false;
  bool halted_ = false;
};

namespace {

// The loader ends libraries that do not need each other in the order in which it loaded them, so this one before UCX.
[[gnu::destructor]] void halt_proxies_at_exit() { ExitHook::List::run(&ExitHook::List::halt); }

}  // namespace

ExitHook::ExitHook() : list_{process_wide<List>()} { list_.add(*this); }

void ExitHook::refuse() {
  fail(TUTTI_ERROR_ABORTED,
       "the process is exiting and UCX has stopped; make the last calls in an exit handler or earlier");
}

void ExitHook::arm(Steps steps) {
  list_.change([&](auto& /*hooks*/) { steps_ = std::move(steps); });
}

void ExitHook::disarm() noexcept {
  list_.change([this](auto& hooks) { std::erase(hooks, this); });
}

}  // namespace tutti::transport
