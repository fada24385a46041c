#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>

#include "common/cuda.hpp"

namespace tutti::tools {

using Clock = std::chrono::steady_clock;
[[nodiscard]] inline double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

/// A driver or library object, with its release.
template <typename Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, std::function<void(Pointer)>>;
using Owned = Handle<void*>;
using Graph = Handle<Cuda::GraphExec>;

/// Where one rank's buffers live: the host, or a GPU with a stream. On a GPU, work is ordered on that stream.
/// It stays on the thread that made it.
class Home {
 public:
  static constexpr int kHost = -1;

  explicit Home(int device);

  [[nodiscard]] bool is_gpu() const { return cuda_ != nullptr; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] Cuda::Stream stream() const { return stream_.get(); }
  [[nodiscard]] std::string name() const;
  /// Free memory on the whole GPU, if the driver tells.
  [[nodiscard]] std::optional<double> free_bytes() const;

  [[nodiscard]] Owned allocate(std::size_t bytes) const;
  void copy(void* to, const void* from, std::size_t bytes) const;
  void set(void* to, unsigned char value, std::size_t bytes) const;
  /// Fills `to` with `period`, over and over.
  void repeat(std::span<std::byte> to, std::span<const std::byte> period) const;
  /// The start of `from`, or all of it, where the CPU can read it. Valid until the next call.
  [[nodiscard]] std::span<const std::byte> read(std::span<const std::byte> from) const;
  void synchronize() const;

  /// Records what `enqueue` puts on the stream, as a graph that is ready to launch.
  [[nodiscard]] Graph capture(const std::function<void()>& enqueue) const;
  void launch(const Graph& graph) const;

  void start_timer();
  /// Waits for the work since start_timer() and returns its microseconds.
  [[nodiscard]] double stop_timer() const;

 private:
  [[nodiscard]] Handle<Cuda::Event> make_event() const;

  int device_;
  const Cuda* cuda_ = nullptr;
  Handle<Cuda::Context> context_;
  Handle<Cuda::Stream> stream_;
  Owned pinned_;
  Handle<Cuda::Event> start_event_;
  Handle<Cuda::Event> stop_event_;
  Clock::time_point start_time_;
};

}  // namespace tutti::tools
