#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>

#include "device/driver.hpp"

namespace tutti::device {

/// Makes a context current and puts the caller's back. With a null one, as a host rank has, it does nothing.
class ContextScope {
 public:
  explicit ContextScope(Context context) : pushed_{context != nullptr && push(context)} {}
  ContextScope(ContextScope&&) = delete;
  ~ContextScope() {
    if (Context popped = nullptr; pushed_) driver().context_pop(&popped);
  }

 private:
  static bool push(Context context);

  bool pushed_;
};

/// Allows allocations and synchronous copies while this or another thread captures a graph.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  RelaxedCapture(RelaxedCapture&&) = delete;
  ~RelaxedCapture() { driver().exchange_capture_mode(&mode_); }

 private:
  int mode_ = kCaptureModeRelaxed;
};

/// Puts back the current context's flags, which are the caller's. Keepers take turns.
class FlagsKeeper {
 public:
  FlagsKeeper();
  ~FlagsKeeper();

 private:
  std::unique_lock<std::mutex> turn_;
  unsigned flags_ = 0;
};

/// A stream, and the capture that it was in when asked.
struct StreamState {
  Stream stream = nullptr;
  std::uint64_t capture = 0;  ///< 0 if it is not capturing.
  Graph graph = nullptr;
  /// Unlike the handle, no other stream ever gets it. 0 if unknown: asking a capturing stream would spoil its capture.
  std::uint64_t id = 0;

  /// The stream's context must be current.
  [[nodiscard]] static StreamState of(Stream stream);
};

/// False while a blocking stream is being captured: using CUDA's default stream would then spoil the capture.
[[nodiscard]] bool can_use_default_stream();

/// Freeing waits for all of the context's kernels.
struct FreeGpuMemory {
  Context context;
  void operator()(std::byte* memory) const;
};
using GpuMemory = std::unique_ptr<std::byte, FreeGpuMemory>;

/// One context on one GPU, shared by all of the process's users of it. Thread-safe.
class Gpu {
 public:
  /// Uses the calling thread's context if that is on GPU `ordinal`, else the primary one.
  [[nodiscard]] static std::shared_ptr<Gpu> open(int ordinal, const Settings& settings);
  /// The GPU of the calling thread's context, or -1. It never initialises CUDA.
  [[nodiscard]] static int current_ordinal(const Settings& settings);

  Gpu(int ordinal, Context context);
  ~Gpu();

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] Context context() const { return context_; }
  [[nodiscard]] const Uuid& uuid() const { return uuid_; }
  /// A CUdevice_attribute, or 0 if the driver does not know it.
  [[nodiscard]] int attribute(int which) const;
  [[nodiscard]] int multiprocessors() const { return attribute(kMultiprocessorCount); }
  [[nodiscard]] bool under_mps() const { return attribute(kMpsEnabled) != 0; }
  [[nodiscard]] bool has_multicast() const { return driver().has_multicast && attribute(kMulticastSupported) != 0; }

  /// It must not outlive this. `action` completes "cannot ...".
  [[nodiscard]] GpuMemory allocate(std::size_t bytes, const char* action) const;
  /// These finish before they return, on a stream of their own and without a kernel, so they pass spinning kernels.
  void copy(void* to, const void* from, std::size_t bytes) const;
  void zero(void* memory, std::size_t bytes) const;

 private:
  void release() noexcept;

  int ordinal_;
  Context context_;
  Uuid uuid_{};
  Stream service_stream_ = nullptr;
  std::byte* pinned_ = nullptr;  // A piece of zeros, then a piece that copies pass through.
  mutable std::mutex copy_mutex_;
};

}  // namespace tutti::device
