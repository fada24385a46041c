#include "bindings/nccl/home.hpp"

#include <dlfcn.h>

#include "bindings/nccl/errors.hpp"
#include "bindings/nccl/settings.hpp"

namespace tutti::nccl {
namespace {

// From cuda.h.
constexpr int kCudaSuccess = 0;       // CUDA_SUCCESS
constexpr int kCudaStubLibrary = 34;  // CUDA_ERROR_STUB_LIBRARY
constexpr int kCudaNoDevice = 100;    // CUDA_ERROR_NO_DEVICE
constexpr unsigned kCudaNoFlags = 0;

/// Null if there is no driver or no GPU.
struct DriverCalls {
  int (*current_device)(int*) = nullptr;
  int (*record_event)(ncclEvent, ncclStream) = nullptr;
};

DriverCalls load_driver_calls() {
  const char* path = variable("TUTTI_CUDA_DRIVER");
  void* driver = ::dlopen(path != nullptr ? path : "libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return {};
  const auto initialise = reinterpret_cast<int (*)(unsigned)>(::dlsym(driver, "cuInit"));
  // Any other failure is a broken GPU, which libtutti explains. The host must not take its place.
  const int status = initialise != nullptr ? initialise(kCudaNoFlags) : kCudaStubLibrary;
  if (status == kCudaStubLibrary || status == kCudaNoDevice) return {};
  return {reinterpret_cast<decltype(DriverCalls::current_device)>(::dlsym(driver, "cuCtxGetDevice")),
          reinterpret_cast<decltype(DriverCalls::record_event)>(::dlsym(driver, "cuEventRecord"))};
}

const DriverCalls& driver_calls() {
  static const DriverCalls calls = load_driver_calls();
  return calls;
}

}  // namespace

Home current_home() {
  const auto get_device = driver_calls().current_device;
  if (get_device == nullptr) return {};
  int device = 0;
  // The runtime binds a context when a device is set. A thread that has none is on device 0.
  return {TUTTI_HOME_DEVICE, get_device(&device) == kCudaSuccess ? device : 0};
}

void record_event(ncclEvent event, ncclStream stream) {
  if (const int status = driver_calls().record_event(event, stream); status != kCudaSuccess) {
    refuse(ncclInvalidArgument, "cannot record the config's launchCompletionEvent on the stream (CUDA error {})",
           status);
  }
}

}  // namespace tutti::nccl
