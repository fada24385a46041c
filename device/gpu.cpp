#include "device/gpu.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "base/process.hpp"

namespace tutti::device {
namespace {

constexpr std::size_t kPinnedPiece = std::size_t{1} << 20U;
constexpr int kHighestPriority = -100;  // The driver clamps it to its range.

struct OpenGpus {
  std::mutex mutex;
  std::map<std::uint64_t, std::weak_ptr<Gpu>> by_context;  ///< By id: a new context may get a destroyed one's handle.
  std::map<int, bool> kept_primaries;
};

int ordinal_of_thread(const Driver& cuda, Context* context) {
  int ordinal = -1;
  if (cuda.context_get_current(context) != kSuccess || *context == nullptr) return -1;
  return cuda.context_get_device(&ordinal) == kSuccess ? ordinal : -1;
}

bool cpu_can_touch(const void* memory) {
  unsigned type = 0;  // Stays 0 for pageable memory.
  void* value = &type;
  check(driver().pointer_get_attributes(1, &kPointerMemoryType, &value, address_of(memory)), "ask for a buffer's kind");
  return type <= kHostMemoryType;
}

}  // namespace

bool ContextScope::push(Context context) {
  Context current = nullptr;
  if (driver().context_get_current(&current) == kSuccess && current == context) return false;
  // A failure shows in the next driver call. Throwing here would end a process that frees handles as it exits.
  return driver().context_push(context) == kSuccess;
}

std::shared_ptr<Gpu> Gpu::open(int ordinal, const Settings& settings) {
  const Driver& cuda = require_driver(settings);
  int count = 0;
  check(cuda.device_get_count(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "device is {}, but this process sees {} GPUs; check CUDA_VISIBLE_DEVICES",
         ordinal, count);
  }
  const RelaxedCapture relaxed;
  auto& gpus = process_wide<OpenGpus>();
  const std::lock_guard lock{gpus.mutex};
  Context context = nullptr;
  const bool primary = ordinal_of_thread(cuda, &context) != ordinal;
  if (primary) {
    // The first reference stays, as the CUDA runtime's does: making the context again would cost each communicator
    // 0.3 s.
    bool& kept = gpus.kept_primaries[ordinal];
    check(cuda.primary_context_retain(&context, ordinal), "open the GPU's primary context");
    if (std::exchange(kept, true)) cuda.primary_context_release(ordinal);
  }
  std::uint64_t id = 0;
  check(cuda.context_get_id(context, &id), "identify the GPU's context");
  std::weak_ptr<Gpu>& entry = gpus.by_context[id];
  std::shared_ptr<Gpu> gpu = entry.lock();
  if (gpu == nullptr) entry = gpu = std::make_shared<Gpu>(ordinal, context);
  return gpu;
}

int Gpu::current_ordinal(const Settings& settings) {
  const Driver* cuda = find_driver(settings);
  Context context = nullptr;
  return cuda == nullptr ? -1 : ordinal_of_thread(*cuda, &context);
}

Gpu::Gpu(int ordinal, Context context) : ordinal_{ordinal}, context_{context} {
  try {
    const ContextScope scope{context_};
    check(driver().device_get_uuid(&uuid_, ordinal_), "read the GPU's UUID");
    check(driver().stream_create(&service_stream_, kStreamNonBlocking, kHighestPriority), "create a stream");
    void* pinned = nullptr;
    check(driver().mem_host_alloc(&pinned, 2 * kPinnedPiece, kAllocPortableAndMapped), "allocate pinned memory");
    pinned_ = static_cast<std::byte*>(pinned);
    std::memset(pinned_, 0, kPinnedPiece);
  } catch (...) {
    release();
    throw;
  }
}

Gpu::~Gpu() { release(); }

void Gpu::release() noexcept {
  const RelaxedCapture relaxed;
  const ContextScope scope{context_};
  if (service_stream_ != nullptr) driver().stream_destroy(service_stream_);
  if (pinned_ != nullptr) driver().mem_free_host(pinned_);
}

int Gpu::attribute(int which) const {
  int value = 0;
  return driver().device_get_attribute(&value, which, ordinal_) == kSuccess ? value : 0;
}

FlagsKeeper::FlagsKeeper() {
  static std::mutex mutex;
  turn_ = std::unique_lock{mutex};
  check(driver().context_get_flags(&flags_), "read the context's flags");
}

FlagsKeeper::~FlagsKeeper() {
  unsigned now = flags_;
  driver().context_get_flags(&now);
  if (now != flags_ && driver().context_set_flags != nullptr) driver().context_set_flags(flags_);
}

StreamState StreamState::of(Stream stream) {
  int status = 0;
  StreamState state{stream};
  check(driver().stream_get_capture_info(stream, &status, &state.capture, &state.graph, nullptr, nullptr),
        "use the call's stream");
  if (status > kCaptureActive)
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "the stream's capture has failed; end it and start another");
  if (status == kCaptureActive) return state;
  std::uint64_t id = 0;
  check(driver().stream_get_id(stream, &id), "use the call's stream");
  return {.stream = stream, .id = id + 1};
}

bool can_use_default_stream() {
  int status = 0;
  return driver().stream_get_capture_info(nullptr, &status, nullptr, nullptr, nullptr, nullptr) == kSuccess;
}

void FreeGpuMemory::operator()(std::byte* memory) const {
  const ContextScope scope{context};
  const RelaxedCapture relaxed;
  driver().mem_free(address_of(memory));
}

GpuMemory Gpu::allocate(std::size_t bytes, const char* action) const {
  const ContextScope scope{context_};
  const RelaxedCapture relaxed;
  Address memory = 0;
  check(driver().mem_alloc(&memory, bytes), action);
  return {pointer_to(memory), FreeGpuMemory{context_}};
}

// Everything passes through pinned memory: the driver may use a kernel for a copy within the GPU.
void Gpu::copy(void* to, const void* from, std::size_t bytes) const {
  const ContextScope scope{context_};
  const RelaxedCapture relaxed;
  const bool cpu_reads = cpu_can_touch(from);
  const bool cpu_writes = cpu_can_touch(to);
  const auto move = [this](bool by_cpu, std::byte* target, const std::byte* source, std::size_t length) {
    if (by_cpu) {
      std::memcpy(target, source, length);
      return;
    }
    check(driver().memcpy_async(address_of(target), address_of(source), length, service_stream_), "start a copy");
    check(driver().stream_synchronize(service_stream_), "copy GPU memory");
  };
  std::byte* bounce = pinned_ + kPinnedPiece;
  for (std::size_t done = 0; done < bytes; done += kPinnedPiece) {
    const std::size_t length = std::min(kPinnedPiece, bytes - done);
    const std::lock_guard lock{copy_mutex_};
    move(cpu_reads, bounce, static_cast<const std::byte*>(from) + done, length);
    move(cpu_writes, static_cast<std::byte*>(to) + done, bounce, length);
  }
}

void Gpu::zero(void* memory, std::size_t bytes) const {
  const ContextScope scope{context_};
  const RelaxedCapture relaxed;
  for (std::size_t done = 0; done < bytes; done += kPinnedPiece) {
    check(driver().memcpy_async(address_of(memory) + done, address_of(pinned_), std::min(kPinnedPiece, bytes - done),
                                service_stream_),
          "start zeroing GPU memory");
  }
  check(driver().stream_synchronize(service_stream_), "zero GPU memory");
}

}  // namespace tutti::device
