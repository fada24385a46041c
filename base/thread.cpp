#include "base/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <utility>

#include "base/float_modes.hpp"

namespace tutti {
namespace {

/// A new thread inherits its parent's mask, so there is no moment at which it could take a signal.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    // Faults stay open, so that the caller's crash handler sees them.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
  }
  BlockedSignals(BlockedSignals&&) = delete;
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  const BlockedSignals blocked;
  return std::thread{[name, body = std::move(body)] {
    ::pthread_setname_np(::pthread_self(), name);
    const DefaultFloatModes modes;
    body();
  }};
}

}  // namespace tutti
