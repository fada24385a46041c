#include "bindings/nccl/process.hpp"

#include <pthread.h>

namespace tutti::nccl {
namespace {

constinit std::mutex shared_state_mutex;
unsigned forks_so_far = 0;  // Written only while the process has one thread.

[[gnu::constructor]] void watch_forks() {
  ::pthread_atfork([] { shared_state_mutex.lock(); }, [] { shared_state_mutex.unlock(); },
                   [] {
                     ++forks_so_far;
                     shared_state_mutex.unlock();
                   });
}

}  // namespace

std::mutex& process_mutex() noexcept { return shared_state_mutex; }

unsigned fork_generation() noexcept { return forks_so_far; }

}  // namespace tutti::nccl
