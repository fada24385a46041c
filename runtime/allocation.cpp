// The allocator belongs to the caller: a private C++ runtime would pass over a program's own `operator new`.
#include <dlfcn.h>

#include <cstdlib>
#include <new>

namespace {

// The form that returns null, so that no exception passes from one runtime to the other. It calls the plain form.
void* (*process_new)(std::size_t, const std::nothrow_t&) = nullptr;
void (*process_delete)(void*) = nullptr;

/// Runs before this library's other initialisers, so that all its memory comes from one allocator.
[[gnu::constructor(101)]] void find_process_allocator() {
  void* allocate = ::dlsym(RTLD_DEFAULT, "_ZnwmRKSt9nothrow_t");
  void* release = ::dlsym(RTLD_DEFAULT, "_ZdlPv");
  ::dlerror();  // NOLINT(concurrency-mt-unsafe): clears this thread's error, where the program has no C++ runtime.
  if (allocate == nullptr || release == nullptr) return;
  process_new = reinterpret_cast<decltype(process_new)>(allocate);
  process_delete = reinterpret_cast<decltype(process_delete)>(release);
}

}  // namespace

// The runtime's forms for arrays and for std::nothrow call these.
// NOLINTBEGIN(cppcoreguidelines-no-malloc)
void* operator new(std::size_t bytes) {
  void* memory = process_new != nullptr ? process_new(bytes, std::nothrow) : std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc{};
  return memory;
}

void operator delete(void* memory) noexcept { (process_delete != nullptr ? process_delete : std::free)(memory); }

void operator delete(void* memory, std::size_t /*bytes*/) noexcept { ::operator delete(memory); }
// NOLINTEND(cppcoreguidelines-no-malloc)
