#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace tutti::tools {

/// The few driver functions that the tools call. Handles and device addresses are both pointer-sized.
struct Cuda {
  // From cuda.h.
  static constexpr int kSuccess = 0;                 // CUDA_SUCCESS
  static constexpr unsigned kStreamNonBlocking = 1;  // CU_STREAM_NON_BLOCKING
  static constexpr unsigned kEventWithTiming = 0;    // CU_EVENT_DEFAULT
  static constexpr int kCaptureModeThreadLocal = 1;  // CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
  static constexpr unsigned kNoFlags = 0;
  static constexpr int kDefaultPriority = 0;

  int (*init)(unsigned) = nullptr;
  int (*get_error_string)(int, const char**) = nullptr;
  int (*device_get_count)(int*) = nullptr;
  int (*device_get_name)(char*, int, int) = nullptr;
  int (*primary_context_retain)(void**, int) = nullptr;
  int (*context_push)(void*) = nullptr;
  int (*context_pop)(void**) = nullptr;
  int (*mem_alloc)(std::uint64_t*, std::size_t) = nullptr;
  int (*mem_free)(std::uint64_t) = nullptr;
  int (*mem_host_alloc)(void**, std::size_t, unsigned) = nullptr;
  int (*mem_free_host)(void*) = nullptr;
  int (*memcpy_async)(std::uint64_t, std::uint64_t, std::size_t, void*) = nullptr;
  int (*memset_async)(std::uint64_t, unsigned char, std::size_t, void*) = nullptr;
  int (*stream_create)(void**, unsigned, int) = nullptr;
  int (*stream_destroy)(void*) = nullptr;
  int (*stream_synchronize)(void*) = nullptr;
  int (*stream_begin_capture)(void*, int) = nullptr;
  int (*stream_end_capture)(void*, void**) = nullptr;
  int (*event_create)(void**, unsigned) = nullptr;
  int (*event_destroy)(void*) = nullptr;
  int (*event_record)(void*, void*) = nullptr;
  int (*graph_instantiate)(void**, void*, std::uint64_t) = nullptr;
  int (*graph_launch)(void*, void*) = nullptr;
  int (*graph_exec_destroy)(void*) = nullptr;
  int (*graph_destroy)(void*) = nullptr;
  // A fake driver may lack these.
  int (*event_elapsed_time)(float*, void*, void*) = nullptr;
  int (*graph_upload)(void*, void*) = nullptr;
  int (*mem_get_info)(std::size_t*, std::size_t*) = nullptr;

  int device_count = 0;

  /// `action` completes "cannot ...".
  void check(int result, const char* action) const;
};

/// The initialised driver, from TUTTI_CUDA_DRIVER or the system. Throws if there is no GPU.
[[nodiscard]] const Cuda& cuda();
/// Resolves "auto", "host" or "gpu". Throws if a GPU is asked for and there is none.
[[nodiscard]] bool uses_gpu(const std::string& home);

}  // namespace tutti::tools
