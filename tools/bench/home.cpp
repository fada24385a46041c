#include "bench/home.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

constexpr std::size_t kPinnedBytes = std::size_t{8} << 20;

std::uint64_t device_address(const void* pointer) { return reinterpret_cast<std::uint64_t>(pointer); }

}  // namespace

Home::Home(int device) : device_{device} {
  if (device == kHost) return;
  cuda_ = &cuda();
  Cuda::Context context = nullptr;
  // The context is kept until the process ends, since libraries may still hold objects in it.
  cuda_->check(cuda_->primary_context_retain(&context, device), "open the GPU");
  cuda_->check(cuda_->context_push(context), "use the GPU");
  context_ = {context, [](Cuda::Context pushed) { cuda().context_pop(&pushed); }};
  Cuda::Stream stream = nullptr;
  cuda_->check(cuda_->stream_create(&stream, Cuda::kStreamNonBlocking, Cuda::kDefaultPriority), "create a stream");
  stream_ = {stream, cuda_->stream_destroy};
  void* pinned = nullptr;
  cuda_->check(cuda_->mem_host_alloc(&pinned, kPinnedBytes, Cuda::kNoFlags), "allocate pinned memory");
  pinned_ = {pinned, cuda_->mem_free_host};
  if (cuda_->event_elapsed_time == nullptr) return;
  start_event_ = make_event();
  stop_event_ = make_event();
}

Handle<Cuda::Event> Home::make_event() const {
  Cuda::Event event = nullptr;
  cuda_->check(cuda_->event_create(&event, Cuda::kEventWithTiming), "create an event");
  return {event, cuda_->event_destroy};
}

std::string Home::name() const {
  if (!is_gpu()) return "host";
  std::array<char, 256> name{};
  cuda_->check(cuda_->device_get_name(name.data(), name.size() - 1, device_), "name the GPU");
  return name.data();
}

std::optional<double> Home::free_bytes() const {
  std::size_t free = 0;
  std::size_t total = 0;
  if (!is_gpu() || cuda_->mem_get_info == nullptr || cuda_->mem_get_info(&free, &total) != Cuda::kSuccess) {
    return std::nullopt;
  }
  return static_cast<double>(free);
}

Owned Home::allocate(std::size_t bytes) const {
  if (is_gpu()) {
    std::uint64_t address = 0;
    cuda_->check(cuda_->mem_alloc(&address, bytes), "allocate the buffers; try smaller sizes");
    return {reinterpret_cast<void*>(address), [](void* data) { cuda().mem_free(device_address(data)); }};
  }
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw Problem{"cannot allocate a buffer of {}: {}; try smaller sizes", format_size(bytes), describe_errno(errno)};
  }
  return {data, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

void Home::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  if (is_gpu()) {
    cuda_->check(cuda_->memcpy_async(device_address(to), device_address(from), bytes, stream()), "copy");
  } else {
    std::memcpy(to, from, bytes);
  }
}

void Home::set(void* to, unsigned char value, std::size_t bytes) const {
  if (is_gpu()) {
    cuda_->check(cuda_->memset_async(device_address(to), value, bytes, stream()), "clear a buffer");
  } else {
    std::memset(to, value, bytes);
  }
}

void Home::repeat(std::span<std::byte> to, std::span<const std::byte> period) const {
  std::size_t done = std::min(to.size(), period.size());
  copy(to.data(), period.data(), done);
  while (done < to.size()) {
    // A GPU wants few copies; a CPU wants its source in cache.
    const std::size_t bytes = std::min(to.size() - done, is_gpu() ? done : period.size());
    copy(to.data() + done, to.data(), bytes);
    done += bytes;
  }
}

std::span<const std::byte> Home::read(std::span<const std::byte> from) const {
  if (!is_gpu()) return from;
  const std::size_t bytes = std::min(from.size(), kPinnedBytes);
  copy(pinned_.get(), from.data(), bytes);
  synchronize();
  return {static_cast<const std::byte*>(pinned_.get()), bytes};
}

void Home::synchronize() const {
  if (is_gpu()) cuda_->check(cuda_->stream_synchronize(stream()), "finish the stream's work");
}

Graph Home::capture(const std::function<void()>& enqueue) const {
  cuda_->check(cuda_->stream_begin_capture(stream(), Cuda::kCaptureModeThreadLocal), "begin a capture");
  Cuda::Graph handle = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cuda_->stream_end_capture(stream(), &handle) == Cuda::kSuccess) cuda_->graph_destroy(handle);
    throw;
  }
  cuda_->check(cuda_->stream_end_capture(stream(), &handle), "end a capture");
  const std::shared_ptr<CUgraph_st> source{handle, cuda_->graph_destroy};
  Cuda::GraphExec executable = nullptr;
  cuda_->check(cuda_->graph_instantiate(&executable, source.get(), Cuda::kNoFlags), "instantiate a graph");
  Graph graph{executable, [source](Cuda::GraphExec ready) { cuda().graph_exec_destroy(ready); }};
  // Otherwise the first launch uploads it, while other ranks' kernels already wait.
  if (cuda_->graph_upload != nullptr) cuda_->check(cuda_->graph_upload(executable, stream()), "upload a graph");
  synchronize();
  return graph;
}

void Home::launch(const Graph& graph) const {
  cuda_->check(cuda_->graph_launch(graph.get(), stream()), "launch a graph");
}

void Home::start_timer() {
  if (start_event_) {
    cuda_->check(cuda_->event_record(start_event_.get(), stream()), "record an event");
  } else {
    synchronize();
    start_time_ = Clock::now();
  }
}

double Home::stop_timer() const {
  if (stop_event_) cuda_->check(cuda_->event_record(stop_event_.get(), stream()), "record an event");
  synchronize();
  if (!stop_event_) return microseconds_since(start_time_);
  float milliseconds = 0;
  cuda_->check(cuda_->event_elapsed_time(&milliseconds, start_event_.get(), stop_event_.get()), "read a timer");
  return 1000.0 * milliseconds;
}

}  // namespace tutti::tools
