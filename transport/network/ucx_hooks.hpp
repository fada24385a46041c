/// @file
/// As it loads, UCX rewrites the code of mmap, brk and their kin, to learn when memory goes away. That crashes any
/// thread that is allocating. Only a variable that UCX reads in its constructor prevents it, and setenv() frees the
/// array that other threads' getenv() may be reading. So for that moment `environ` points to a longer copy instead.
/// Neither array is changed or freed, which makes it safe beside any reader.
#pragma once

namespace tutti::transport {

/// UCX must be loaded while it lives, by one thread at a time. It does nothing if UCX is loaded already, or the user
/// has set its hooks.
class UcxHookGuard {
 public:
  UcxHookGuard();
  UcxHookGuard(const UcxHookGuard&) = delete;
  UcxHookGuard& operator=(const UcxHookGuard&) = delete;
  ~UcxHookGuard();

  /// Whether a loaded UCX hears of memory that goes away. If not, it refuses to cache registrations.
  [[nodiscard]] static bool has_hooks(void* libucp);

 private:
  char** original_ = nullptr;
  char** copy_ = nullptr;
};

}  // namespace tutti::transport
