#pragma once

#include <functional>

#include "tests/support/driver_table.hpp"
#include "tests/support/expect.hpp"

/// The GPU as a caller of the library sees it. The tests load the driver themselves, as an application does.
namespace tutti::test {

/// Skips the world if there is no GPU.
[[nodiscard]] const device::TestDriver& cuda();
/// A driver function that the table lacks, or null.
[[nodiscard]] void* cuda_symbol(const char* name);
void expect_cuda(device::Result result, Where where = Where::current());

[[nodiscard]] int gpu_count();
/// Makes the GPU's primary context current on this thread.
void use_gpu(int ordinal);
[[nodiscard]] device::Context current_context();
[[nodiscard]] int current_gpu();

class Stream {
 public:
  explicit Stream(bool non_blocking = true);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  [[nodiscard]] device::Stream get() const { return stream_; }
  void synchronize(Where where = Where::current()) const;

 private:
  device::Stream stream_ = nullptr;
};

/// Makes what follows on the stream start that much later.
void delay_stream(device::Stream stream, int milliseconds);

class Graph {
 public:
  /// Captures what `enqueue` puts on the stream, in the strictest mode that lets other threads work.
  Graph(const Stream& stream, bool other_threads_use_cuda, const std::function<void()>& enqueue);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  void launch(const Stream& stream) const;

 private:
  device::GraphExec executable_ = nullptr;
};

}  // namespace tutti::test
