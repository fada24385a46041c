#include "common/cuda.hpp"

#include <cstdlib>

#include "common/shared_library.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

Cuda load_cuda() {
  const char* setting = std::getenv("TUTTI_CUDA_DRIVER");
  const std::string path{trim(setting != nullptr ? setting : "")};
  const SharedLibrary library{path.empty() ? "libcuda.so.1" : path};
  Cuda driver;
  library.need(driver.init, "cuInit");
  library.need(driver.get_error_string, "cuGetErrorString");
  library.need(driver.device_get_count, "cuDeviceGetCount");
  library.need(driver.device_get_name, "cuDeviceGetName");
  library.need(driver.primary_context_retain, "cuDevicePrimaryCtxRetain");
  library.need(driver.context_push, "cuCtxPushCurrent_v2");
  library.need(driver.context_pop, "cuCtxPopCurrent_v2");
  library.need(driver.mem_alloc, "cuMemAlloc_v2");
  library.need(driver.mem_alloc_managed, "cuMemAllocManaged");
  library.need(driver.mem_free, "cuMemFree_v2");
  library.need(driver.mem_host_alloc, "cuMemHostAlloc");
  library.need(driver.mem_free_host, "cuMemFreeHost");
  library.need(driver.memcpy_async, "cuMemcpyAsync");
  library.need(driver.memset_async, "cuMemsetD8Async");
  library.need(driver.stream_create, "cuStreamCreateWithPriority");
  library.need(driver.stream_destroy, "cuStreamDestroy_v2");
  library.need(driver.stream_synchronize, "cuStreamSynchronize");
  library.need(driver.stream_begin_capture, "cuStreamBeginCapture_v2");
  library.need(driver.stream_end_capture, "cuStreamEndCapture");
  library.need(driver.event_create, "cuEventCreate");
  library.need(driver.event_destroy, "cuEventDestroy_v2");
  library.need(driver.event_record, "cuEventRecord");
  library.need(driver.graph_instantiate, "cuGraphInstantiateWithFlags");
  library.need(driver.graph_launch, "cuGraphLaunch");
  library.need(driver.graph_exec_destroy, "cuGraphExecDestroy");
  library.need(driver.graph_destroy, "cuGraphDestroy");
  library.find(driver.event_elapsed_time, "cuEventElapsedTime");
  library.find(driver.graph_upload, "cuGraphUpload");
  library.find(driver.mem_get_info, "cuMemGetInfo_v2");
  driver.check(driver.init(Cuda::kNoFlags), "start CUDA");
  driver.check(driver.device_get_count(&driver.device_count), "count the GPUs");
  if (driver.device_count == 0) throw Problem{"the CUDA driver sees no GPU"};
  return driver;
}

}  // namespace

void Cuda::check(int result, const char* action) const {
  if (result == kSuccess) return;
  const char* text = nullptr;
  get_error_string(result, &text);
  throw Problem{"cannot {}: {} (CUDA error {})", action, text != nullptr ? text : "unknown error", result};
}

const Cuda& cuda() {
  static const Cuda driver = load_cuda();
  return driver;
}

bool uses_gpu(const std::string& home) {
  if (home == "host") return false;
  try {
    return cuda().device_count > 0;
  } catch (const Problem& problem) {
    if (home == "auto") return false;
    throw Problem{"--home gpu needs a GPU: {}; use --home host", problem.what()};
  }
}

}  // namespace tutti::tools
