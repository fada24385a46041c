#include "bindings/nccl/home.hpp"

#include <dlfcn.h>

#include "bindings/nccl/settings.hpp"

namespace tutti::nccl {
namespace {

using GetDevice = int (*)(int*);

/// The driver's cuCtxGetDevice, or null if there is no driver or no GPU.
GetDevice load_device_query() {
  const char* path = variable("TUTTI_CUDA_DRIVER");
  void* driver = ::dlopen(path != nullptr ? path : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return nullptr;
  const auto initialise = reinterpret_cast<int (*)(unsigned)>(::dlsym(driver, "cuInit"));
  constexpr int kStubLibrary = 34;
  constexpr int kNoDevice = 100;
  // Any other failure is a broken GPU, which libtutti explains. The host must not stand in for that.
  const int status = initialise != nullptr ? initialise(0) : kStubLibrary;
  if (status == kStubLibrary || status == kNoDevice) return nullptr;
  return reinterpret_cast<GetDevice>(::dlsym(driver, "cuCtxGetDevice"));
}

}  // namespace

Home current_home() {
  static const GetDevice get_device = load_device_query();
  if (get_device == nullptr) return {};
  int device = 0;
  // The runtime binds a context when a device is set. A thread that has none is on device 0.
  return {TUTTI_HOME_DEVICE, get_device(&device) == 0 ? device : 0};
}

}  // namespace tutti::nccl
