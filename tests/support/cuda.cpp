#include "tests/support/cuda.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>

#include "tests/support/driver_constants.hpp"
#include "tests/support/loaded_driver.hpp"

namespace tutti::test {
namespace {

const LoadedDriver& loaded_driver() {
  static const LoadedDriver loaded;
  if (!loaded.usable) skip_world("no GPU");
  return loaded;
}

}  // namespace

const device::TestDriver& cuda() { return loaded_driver().table; }

void* cuda_symbol(const char* name) { return dlsym(loaded_driver().library, name); }

void expect_cuda(device::Result result, Where where) {
  if (result == device::kSuccess) return;
  const char* text = "";
  cuda().get_error_string(result, &text);
  fail(fmt::format("CUDA error {}: {}", result, text != nullptr ? text : ""), where);
}

int gpu_count() {
  int count = 0;
  expect_cuda(cuda().device_get_count(&count));
  return count;
}

void use_gpu(int ordinal) {
  static std::mutex mutex;
  static std::map<int, device::Context> contexts;  // Never released, since making one is slow.
  const std::lock_guard lock{mutex};
  device::Context& context = contexts[ordinal];
  if (context == nullptr) expect_cuda(cuda().primary_context_retain(&context, ordinal));
  if (device::Context previous = current_context(); previous != nullptr) expect_cuda(cuda().context_pop(&previous));
  expect_cuda(cuda().context_push(context));
}

device::Context current_context() {
  device::Context context = nullptr;
  expect_cuda(cuda().context_get_current(&context));
  return context;
}

int current_gpu() {
  int ordinal = 0;
  expect_cuda(cuda().context_get_device(&ordinal));
  return ordinal;
}

Stream::Stream(bool non_blocking) {
  const unsigned flags = non_blocking ? device::kStreamNonBlocking : kStreamBlocking;
  expect_cuda(cuda().stream_create(&stream_, flags, kDefaultStreamPriority));
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
Stream::~Stream() { cuda().stream_destroy(stream_); }
void Stream::synchronize(Where where) const { expect_cuda(cuda().stream_synchronize(stream_), where); }

void delay_stream(device::Stream stream, int milliseconds) {
  const auto sleep = [](void* time) {
    std::this_thread::sleep_for(std::chrono::milliseconds{reinterpret_cast<std::intptr_t>(time)});
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a graph may run the function many times, so it can own no memory.
  expect_cuda(cuda().launch_host_function(stream, sleep, reinterpret_cast<void*>(std::intptr_t{milliseconds})));
}

Graph::Graph(const Stream& stream, bool other_threads_use_cuda, const std::function<void()>& enqueue) {
  const int mode = other_threads_use_cuda ? kCaptureModeThreadLocal : kCaptureModeGlobal;
  device::Graph graph = nullptr;
  expect_cuda(cuda().stream_begin_capture(stream.get(), mode));
  try {
    enqueue();
  } catch (...) {
    cuda().stream_end_capture(stream.get(), &graph);
    throw;
  }
  expect_cuda(cuda().stream_end_capture(stream.get(), &graph));
  expect_cuda(cuda().graph_instantiate(&executable_, graph, kNoDriverFlags));
  expect_cuda(cuda().graph_destroy(graph));  // As PyTorch does: only the executable lives on.
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
Graph::~Graph() { cuda().graph_exec_destroy(executable_); }
void Graph::launch(const Stream& stream) const { expect_cuda(cuda().graph_launch(executable_, stream.get())); }

}  // namespace tutti::test
