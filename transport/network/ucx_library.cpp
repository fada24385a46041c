#include "transport/network/ucx_library.hpp"

#include <dlfcn.h>
#include <ucm/api/ucm.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "transport/network/ucx_sockets.hpp"

namespace tutti::transport {
namespace {

constexpr unsigned kOldestUcxMinor = 13;

thread_local std::array<char, 256> ucx_last_error{};

/// What UCX logs inside a call of ours goes to our log. Its other users in the process keep their output.
ucs_log_func_rc_t take_ucx_log_line(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                    ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                                    const char* format, va_list arguments) {
  const UcxCaller* caller = UcxCaller::current();
  // Finer levels appear only where UCX_LOG_LEVEL asks for them.
  if (caller == nullptr || level == UCS_LOG_LEVEL_FATAL || level > UCS_LOG_LEVEL_WARN) return UCS_LOG_FUNC_RC_CONTINUE;
  std::array<char, 256> text{};
  (void)std::vsnprintf(text.data(), text.size(), format, arguments);
  if (level == UCS_LOG_LEVEL_ERROR) ucx_last_error = text;
  try {
    log(level == UCS_LOG_LEVEL_ERROR ? TUTTI_LOG_INFO : TUTTI_LOG_DEBUG, caller->rank, "UCX: {}", text.data());
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost line is better than unwinding through UCX.
  }
  return UCS_LOG_FUNC_RC_STOP;
}

/// Loading UCX installs signal handlers and an alternate stack. This puts the caller's back.
class SignalKeeper {
 public:
  SignalKeeper() {
    for (int number = 1; number < kSignals; ++number) ::sigaction(number, nullptr, &actions_.at(number));
    ::sigaltstack(nullptr, &stack_);
  }
  SignalKeeper(SignalKeeper&&) = delete;
  ~SignalKeeper() {
    for (int number = 1; number < kSignals; ++number) {
      struct sigaction now{};
      ::sigaction(number, nullptr, &now);
      if (now.sa_handler != actions_.at(number).sa_handler && set_by_ucx(now)) {
        ::sigaction(number, &actions_.at(number), nullptr);
      }
    }
    ::sigaltstack(&stack_, nullptr);
  }

 private:
  static constexpr int kSignals = 32;

  /// Another thread of the caller's may have changed a handler meanwhile.
  static bool set_by_ucx(const struct sigaction& action) {
    Dl_info origin{};
    return ::dladdr(reinterpret_cast<void*>(action.sa_handler), &origin) != 0 &&
           std::string_view{origin.dli_fname}.find("libucs") != std::string_view::npos;
  }

  std::array<struct sigaction, kSignals> actions_{};
  stack_t stack_{};
};

/// As it loads, UCX rewrites the code of mmap, brk and their kin, to learn when memory goes away. That crashes any
/// thread that is allocating. Only a variable that UCX reads in its constructor prevents it, and setenv() frees the
/// array that other threads' getenv() may be reading. So for that moment `environ` points to a longer copy instead.
/// Neither array is changed or freed, which makes it safe beside any reader.
class UcxHookGuard {
 public:
  /// Does nothing if UCX is loaded already, or the user has chosen its hooks. One thread at a time.
  UcxHookGuard() {
    if (user_sets_ucx("MEM_EVENTS") || user_sets_ucx("MEM_MMAP_HOOK_MODE")) return;
    if (::dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD) != nullptr) return;
    static auto& copies = *new std::list<std::vector<char*>>;  // A reader may stay in one for any time.
    std::vector<char*>& copy = copies.emplace_back();
    original_ = environ;
    for (char** entry = original_; entry != nullptr && *entry != nullptr; ++entry) copy.push_back(*entry);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): nothing writes to it.
    copy.insert(copy.end(), {const_cast<char*>("UCX_MEM_MMAP_HOOK_MODE=none"), nullptr});
    copy_ = copy.data();
    std::atomic_ref{environ}.store(copy_);
  }
  UcxHookGuard(UcxHookGuard&&) = delete;
  // If another thread has added a variable meanwhile, `environ` is a third array, which must stay.
  ~UcxHookGuard() {
    if (copy_ != nullptr) std::atomic_ref{environ}.compare_exchange_strong(copy_, original_);
  }

 private:
  char** original_ = nullptr;
  char** copy_ = nullptr;
};

/// Whether a loaded UCX hears of memory that goes away. If not, it refuses to cache registrations.
bool installed_memory_hooks(void* libucp) {
  const auto* settings = static_cast<const ucm_global_config_t*>(::dlsym(libucp, "ucm_global_opts"));
  return settings != nullptr && settings->enable_events != 0 && settings->mmap_hook_mode != UCM_MMAP_HOOK_NONE;
}

template <typename Function>
void find_ucx_function(void* library, const std::string& path, const char* name, Function& function) {
  function = reinterpret_cast<Function>(::dlsym(library, name));
  if (function == nullptr) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} has no {}; set TUTTI_UCX_LIBRARY to the libucp of UCX 1.{} or later", path, name,
         kOldestUcxMinor);
  }
}

}  // namespace

UcxLibrary UcxLibrary::load(const std::string& path) {
  static std::mutex mutex;
  static auto& prepared = *new std::set<void*>;  // Exit handlers may come here.
  const std::lock_guard lock{mutex};
  const std::string file = path.empty() ? "libucp.so.0" : path;
  void* library = nullptr;
  {
    const SignalKeeper keeper;
    const UcxHookGuard no_hooks;
    library = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library == nullptr) {
      fail(TUTTI_ERROR_UNSUPPORTED,
           "ranks on different machines need UCX, which did not load ({}); install it (libucx0 on Debian and Ubuntu) "
           "or set TUTTI_UCX_LIBRARY to its libucp.so.0",
           ::dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
    }
  }
  UcxLibrary ucx;
#define TUTTI_FIND(name) find_ucx_function(library, file, #name, ucx.name);
  TUTTI_UCX_FUNCTIONS(TUTTI_FIND)
#undef TUTTI_FIND
  ucx.ucs_memtype_cache_lookup =
      reinterpret_cast<decltype(ucx.ucs_memtype_cache_lookup)>(::dlsym(library, "ucs_memtype_cache_lookup"));
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucx.ucp_get_version(&major, &minor, &release);
  if (major == 1 && minor < kOldestUcxMinor) {
    fail(TUTTI_ERROR_UNSUPPORTED, "{} is UCX 1.{}; set TUTTI_UCX_LIBRARY to the libucp of UCX 1.{} or later", file,
         minor, kOldestUcxMinor);
  }
  ucx.has_memory_hooks = installed_memory_hooks(library);
  if (!prepared.contains(library)) {
    log(TUTTI_LOG_INFO, -1, "loaded UCX {}.{}.{} from {}", major, minor, release, file);
    // UCX keeps pointers to our functions for good, so this library must stay loaded too.
    if (Dl_info self{}; ::dladdr(reinterpret_cast<void*>(&take_ucx_log_line), &self) != 0) {
      ::dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
    }
    decltype(&::ucs_log_push_handler) push_handler = nullptr;
    find_ucx_function(library, file, "ucs_log_push_handler", push_handler);
    redirect_ucx_sockets(library);
    prepared.insert(library);
    push_handler(take_ucx_log_line);
  }
  return ucx;
}

bool user_sets_ucx(const std::string& name) {
  return std::getenv(("UCX_" + name).c_str()) != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

std::string take_last_ucx_error() { return std::exchange(ucx_last_error, {}).data(); }

}  // namespace tutti::transport
