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
struct ExitHook::List {
  static bool is_armed(const ExitHook* hook) { return hook->steps_.halt != nullptr; }

  /// Runs the first step of every hook, or else the last.
  static void run(bool last) noexcept try {
    List& list = process_wide<List>();
    std::unique_lock lock{list.mutex};
    if (last) {
      list.halted = true;
      list.changed.wait_for(lock, std::chrono::seconds{2}, [&] { return std::ranges::all_of(list.hooks, is_armed); });
    }
    for (const ExitHook* hook : list.hooks) {
      if (is_armed(hook)) (last ? hook->steps_.halt : hook->steps_.deliver)();
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): the process is ending, and nobody is left to tell.
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<ExitHook*> hooks;
  bool registered = false;
  bool halted = false;
};

namespace {

// The loader ends libraries that do not need each other in the order in which it loaded them, so this one before UCX.
[[gnu::destructor]] void halt_proxies_at_exit() { ExitHook::List::run(true); }

}  // namespace

ExitHook::ExitHook() : list_{process_wide<List>()} {
  const std::lock_guard lock{list_.mutex};
  if (list_.halted) refuse();
  if (!list_.registered && std::atexit([] { List::run(false); }) != 0) throw std::bad_alloc{};
  list_.registered = true;
  list_.hooks.push_back(this);
}

void ExitHook::refuse() {
  fail(TUTTI_ERROR_ABORTED,
       "the process is exiting and UCX has stopped; make the last calls in an exit handler or earlier");
}

void ExitHook::arm(Steps steps) {
  const std::lock_guard lock{list_.mutex};
  steps_ = std::move(steps);
  list_.changed.notify_all();
}

void ExitHook::disarm() noexcept {
  const std::lock_guard lock{list_.mutex};
  std::erase(list_.hooks, this);
  list_.changed.notify_all();
}

}  // namespace tutti::transport
