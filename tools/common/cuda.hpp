#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

// What the handles point to, as cuda.h names it: a function must be called through a pointer of its own type.
struct CUctx_st;
struct CUstream_st;
struct CUevent_st;
struct CUgraph_st;
struct CUgraphExec_st;

namespace tutti::tools {

/// The few driver functions that the tools call.
struct Cuda {
  // From cuda.h.
  using Context = CUctx_st*;
  using Stream = CUstream_st*;
  using Event = CUevent_st*;
  using Graph = CUgraph_st*;
  using GraphExec = CUgraphExec_st*;
  static constexpr int kSuccess = 0;                 // CUDA_SUCCESS
  static constexpr unsigned kStreamNonBlocking = 1;  // CU_STREAM_NON_BLOCKING
  static constexpr unsigned kEventWithTiming = 0;    // CU_EVENT_DEFAULT
  static constexpr int kCaptureModeThreadLocal = 1;  // CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
  static constexpr unsigned kAttachGlobal = 1;       // CU_MEM_ATTACH_GLOBAL
  static constexpr unsigned kNoFlags = 0;
  static constexpr int kDefaultPriority = 0;

  int (*init)(unsigned) = nullptr;
  int (*get_error_string)(int, const char**) = nullptr;
  int (*device_get_count)(int*) = nullptr;
  int (*device_get_name)(char*, int, int) = nullptr;
  int (*primary_context_retain)(Context*, int) = nullptr;
  int (*context_push)(Context) = nullptr;
  int (*context_pop)(Context*) = nullptr;
  int (*mem_alloc)(std::uint64_t*, std::size_t) = nullptr;
  int (*mem_alloc_managed)(std::uint64_t*, std::size_t, unsigned) = nullptr;
  int (*mem_free)(std::uint64_t) = nullptr;
  int (*mem_host_alloc)(void**, std::size_t, unsigned) = nullptr;
  int (*mem_free_host)(void*) = nullptr;
  int (*memcpy_async)(std::uint64_t, std::uint64_t, std::size_t, Stream) = nullptr;
  int (*memset_async)(std::uint64_t, unsigned char, std::size_t, Stream) = nullptr;
  int (*stream_create)(Stream*, unsigned, int) = nullptr;
  int (*stream_destroy)(Stream) = nullptr;
  int (*stream_synchronize)(Stream) = nullptr;
  int (*stream_begin_capture)(Stream, int) = nullptr;
  int (*stream_end_capture)(Stream, Graph*) = nullptr;
  int (*event_create)(Event*, unsigned) = nullptr;
  int (*event_destroy)(Event) = nullptr;
  int (*event_record)(Event, Stream) = nullptr;
  int (*graph_instantiate)(GraphExec*, Graph, std::uint64_t) = nullptr;
  int (*graph_launch)(GraphExec, Stream) = nullptr;
  int (*graph_exec_destroy)(GraphExec) = nullptr;
  int (*graph_destroy)(Graph) = nullptr;
  // A fake driver may lack these.
  int (*event_elapsed_time)(float*, Event, Event) = nullptr;
  int (*graph_upload)(GraphExec, Stream) = nullptr;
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
