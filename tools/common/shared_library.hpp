#pragma once

#include <dlfcn.h>

#include <string>

#include "common/problem.hpp"

namespace tutti::tools {

/// Stays loaded for good, since the driver and NCCL leave threads behind.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& path) : path_{path}, handle_{dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)} {
    if (handle_ == nullptr) throw Problem{"cannot load {}", dlerror()};
  }

  template <typename Function>
  void find(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
  }

  template <typename Function>
  void need(Function*& function, const char* symbol) const {
    find(function, symbol);
    if (function == nullptr) throw Problem{"{} lacks {}; it is too old, or another library", path_, symbol};
  }

 private:
  std::string path_;
  void* handle_;
};

}  // namespace tutti::tools
