#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tests/support/cuda.hpp"
#include "tests/support/image.hpp"
#include "tests/support/world.hpp"

namespace tutti::test {

/// kChunks are mapped side by side and can be exported, as PyTorch's expandable segments are.
enum class Memory : std::uint8_t {
  kPageable,
  kPinned,
  kDevice,
  kPool,
  kMapped,
  kManaged,
  kHostWindow,
  kDeviceWindow,
  kChunks
};

[[nodiscard]] const char* name_of(Memory kind);
[[nodiscard]] inline Memory home_memory(const World& world) { return world.gpu ? Memory::kDevice : Memory::kPageable; }
[[nodiscard]] inline Memory window_memory(const World& world) {
  return world.gpu ? Memory::kDeviceWindow : Memory::kHostWindow;
}

/// Memory of any kind. Every access has finished when it returns.
class Buffer {
 public:
  /// It has room for `bytes`, guards, gaps and a shift.
  Buffer(Memory kind, std::size_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

  /// Frees the memory and allocates anew. Returns whether the address is the same, as it always is for chunks.
  bool reallocate();

  void write(std::size_t offset, const void* from, std::size_t bytes);
  void read(std::size_t offset, void* to, std::size_t bytes);
  void write(const Image& image);
  /// Describes the first byte that is not the image's.
  [[nodiscard]] std::optional<std::string> difference(const Image& image);

  template <class T>
  void store(const std::vector<T>& values) {
    write(0, values.data(), values.size() * sizeof(T));
  }
  template <class T>
  [[nodiscard]] std::vector<T> load(std::size_t count) {
    std::vector<T> values(count);
    read(0, values.data(), count * sizeof(T));
    return values;
  }

 private:
  void allocate();
  void release();
  void map_device_memory();
  void copy(void* to, const void* from, std::size_t bytes);
  void write(const Image::Run& run);
  [[nodiscard]] std::optional<std::string> difference(const Image::Run& run);

  Memory kind_;
  std::size_t capacity_;
  std::byte* data_ = nullptr;
  std::optional<Stream> stream_;      // Only where the CPU must not touch the memory.
  std::unique_ptr<Buffer> download_;  // Pinned; only for large device buffers.
};

}  // namespace tutti::test
