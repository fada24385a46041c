#pragma once

#include <dlfcn.h>

#include <cstdlib>

#include "tests/support/driver_constants.hpp"
#include "tests/support/driver_table.hpp"

namespace tutti::test {

/// The CUDA driver, or the one in TUTTI_CUDA_DRIVER, loaded and initialised without libtutti. It is never unloaded.
struct LoadedDriver {
  void* library = nullptr;
  device::TestDriver table;
  bool usable = false;  ///< There is a driver, and it sees a GPU.

  LoadedDriver() {
    const char* path = std::getenv("TUTTI_CUDA_DRIVER");
    library = dlopen(path != nullptr ? path : "libcuda.so.1", RTLD_NOW);
    if (library == nullptr) return;
#define TEST_LOAD_FUNCTION(member, symbol, parameters) \
  table.member = reinterpret_cast<decltype(table.member)>(dlsym(library, #symbol));
    TUTTI_DRIVER_FUNCTIONS(TEST_LOAD_FUNCTION)
    TEST_DRIVER_FUNCTIONS(TEST_LOAD_FUNCTION)
#undef TEST_LOAD_FUNCTION
    int count = 0;
    usable = table.init(kNoDriverFlags) == device::kSuccess && table.device_get_count(&count) == device::kSuccess &&
             count > 0;
  }
};

}  // namespace tutti::test
