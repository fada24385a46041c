#include "tests/injection/faults.hpp"

#include <execinfo.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <string_view>
#include <system_error>

#include "device/driver.hpp"

namespace tutti::test {
namespace {

std::atomic<bool> armed = false;
FaultKind armed_kind{};
std::uint64_t armed_nth = 0;
std::atomic<std::uint64_t> operations = 0;
std::atomic<const char*> injected = nullptr;

bool should_fail(FaultKind kind, const char* name) {
  if (!armed || kind != armed_kind || ++operations != armed_nth) return false;
  injected = name;
  if (std::getenv("TEST_FAULT_STACK") != nullptr) {
    std::array<void*, 48> frames{};
    backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  }
  return true;
}

device::Driver real_driver;

/// If giving something back fails, it leaks whatever the library does.
bool gives_back(std::string_view name) {
  return std::ranges::any_of(std::array{"free", "close", "destroy", "release", "unmap", "unregister", "unload", "pop",
                                        "error_string", "capture_mode"},
                             [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

/// All that this thread does is to give mappings back.
bool only_gives_back() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string_view{name.data()} == "tutti-unmap";
}

template <auto member, typename... Arguments>
void make_fallible(device::Result (*&function)(Arguments...), const char* name) {
  static const char* const kept_name = name;
  if (gives_back(name)) return;
  function = [](Arguments... arguments) {
    constexpr device::Result kUnknownError = 999;
    if (!only_gives_back() && should_fail(FaultKind::kDriverCall, kept_name))
      return armed_nth % 2 == 0 ? device::kOutOfMemory : kUnknownError;
    return (real_driver.*member)(arguments...);
  };
}

void make_driver_fallible() {
  auto& table = const_cast<device::Driver&>(device::require_driver(Settings::load()));
  real_driver = table;
#define TEST_MAKE_FALLIBLE(member, symbol, parameters) make_fallible<&device::Driver::member>(table.member, #member);
  TUTTI_DRIVER_FUNCTIONS(TEST_MAKE_FALLIBLE)
  TUTTI_EDGE_FUNCTIONS(TEST_MAKE_FALLIBLE)
#undef TEST_MAKE_FALLIBLE
}

}  // namespace

void arm_fault(FaultKind kind, std::uint64_t nth) {
  if (kind == FaultKind::kDriverCall) make_driver_fallible();
  armed_kind = kind;
  armed_nth = nth;
  armed = true;
}

std::uint64_t disarm_fault() {
  armed = false;
  return operations;
}

const char* injected_fault() { return injected; }

}  // namespace tutti::test

using tutti::test::FaultKind;
using tutti::test::should_fail;

// meson.build names each of these to the linker.
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)
#define TEST_WRAP(Result, symbol, parameters, arguments, kind, failure) \
  extern "C" Result __real_##symbol parameters;                         \
  extern "C" Result __wrap_##symbol parameters {                        \
    if (should_fail(FaultKind::kind, #symbol)) {                        \
      failure;                                                          \
    }                                                                   \
    return __real_##symbol arguments;                                   \
  }
#define TEST_WRAP_CALL(Result, symbol, parameters, arguments, error) \
  TEST_WRAP(Result, symbol, parameters, arguments, kSystemCall, errno = error; return -1)

// clang-format off
TEST_WRAP(void*, _Znwm, (std::size_t n), (n), kAllocation, throw std::bad_alloc{})
TEST_WRAP(void*, _Znam, (std::size_t n), (n), kAllocation, throw std::bad_alloc{})
TEST_WRAP(void*, _ZnwmSt11align_val_t, (std::size_t n, std::align_val_t a), (n, a), kAllocation, throw std::bad_alloc{})
TEST_WRAP(void*, aligned_alloc, (std::size_t a, std::size_t n), (a, n), kAllocation, return nullptr)
// What std::thread's constructor calls in libstdc++.
TEST_WRAP(void, _ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE,
          (void* thread, void* state, void* depend), (thread, state, depend), kSystemCall,
          throw std::system_error(EAGAIN, std::generic_category()))
TEST_WRAP(void*, mmap64, (void* at, std::size_t n, int access, int flags, int file, off_t offset),
          (at, n, access, flags, file, offset), kSystemCall, errno = ENOMEM; return MAP_FAILED)
TEST_WRAP_CALL(int, open64, (const char* path, int flags, mode_t mode), (path, flags, mode), EMFILE)
TEST_WRAP_CALL(int, fcntl64, (int file, int command, long value), (file, command, value), EMFILE)
TEST_WRAP_CALL(int, memfd_create, (const char* name, unsigned flags), (name, flags), EMFILE)
TEST_WRAP_CALL(int, ftruncate64, (int file, off_t n), (file, n), ENOSPC)
TEST_WRAP_CALL(int, fallocate64, (int file, int mode, off_t offset, off_t n), (file, mode, offset, n), ENOSPC)
TEST_WRAP_CALL(ssize_t, getrandom, (void* to, std::size_t n, unsigned flags), (to, n, flags), ENOSYS)
TEST_WRAP_CALL(int, getifaddrs, (ifaddrs** first), (first), ENOMEM)
TEST_WRAP_CALL(int, eventfd, (unsigned start, int flags), (start, flags), EMFILE)
TEST_WRAP_CALL(int, epoll_create1, (int flags), (flags), EMFILE)
TEST_WRAP_CALL(int, epoll_ctl, (int set, int change, int file, epoll_event* event), (set, change, file, event), ENOSPC)
TEST_WRAP_CALL(int, socket, (int family, int type, int protocol), (family, type, protocol), EMFILE)
TEST_WRAP_CALL(int, bind, (int file, const sockaddr* at, socklen_t n), (file, at, n), ENOMEM)
TEST_WRAP_CALL(int, listen, (int file, int backlog), (file, backlog), EADDRINUSE)
TEST_WRAP_CALL(int, connect, (int file, const sockaddr* at, socklen_t n), (file, at, n), EADDRNOTAVAIL)
TEST_WRAP_CALL(int, accept4, (int file, sockaddr* at, socklen_t* n, int flags), (file, at, n, flags), EMFILE)
TEST_WRAP_CALL(ssize_t, sendmsg, (int file, const msghdr* message, int flags), (file, message, flags), ENOMEM)
TEST_WRAP_CALL(ssize_t, recvmsg, (int file, msghdr* message, int flags), (file, message, flags), ENOMEM)
TEST_WRAP_CALL(ssize_t, recv, (int file, void* to, std::size_t n, int flags), (file, to, n, flags), ENOMEM)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses,readability-identifier-naming)
