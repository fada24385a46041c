#include "transport/network/ucx_hooks.hpp"

#include <dlfcn.h>
#include <ucm/api/ucm.h>
#include <unistd.h>

#include <atomic>
#include <list>
#include <vector>

#include "transport/network/ucx_library.hpp"

namespace tutti::transport {

UcxHookGuard::UcxHookGuard() {
  if (user_sets_ucx("MEM_EVENTS") || user_sets_ucx("MEM_MMAP_HOOK_MODE")) return;
  if (::dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD) != nullptr) return;
  static auto& copies = *new std::list<std::vector<char*>>;  // A reader may stay in one for any time.
  std::vector<char*>& copy = copies.emplace_back();
  original_ = environ;
  for (char** variable = original_; variable != nullptr && *variable != nullptr; ++variable) copy.push_back(*variable);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): nothing writes to it.
  copy.insert(copy.end(), {const_cast<char*>("UCX_MEM_MMAP_HOOK_MODE=none"), nullptr});
  copy_ = copy.data();
  std::atomic_ref{environ}.store(copy_);
}

// If another thread has added a variable meanwhile, `environ` is a third array, which must stay.
UcxHookGuard::~UcxHookGuard() {
  if (copy_ != nullptr) std::atomic_ref{environ}.compare_exchange_strong(copy_, original_);
}

bool UcxHookGuard::has_hooks(void* libucp) {
  const auto* settings = static_cast<const ucm_global_config_t*>(::dlsym(libucp, "ucm_global_opts"));
  return settings != nullptr && settings->enable_events != 0 && settings->mmap_hook_mode != UCM_MMAP_HOOK_NONE;
}

}  // namespace tutti::transport
