#include "tests/support/buffer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "tests/support/driver_constants.hpp"

namespace tutti::test {
namespace {

constexpr std::size_t kSlackBytes = 16384;
constexpr std::size_t kFlatImageBytes = std::size_t{256} << 10U;
constexpr std::size_t kChunkBytes = std::size_t{2} << 20U;

/// The run's start: all of it, or a whole number of periods.
Bytes first_chunk(const Image::Run& run) {
  const std::size_t period = run.pattern->size();
  Bytes chunk(std::min(run.bytes, std::max(period, kChunkBytes / period * period)));
  run.render(chunk.data(), chunk.size());
  return chunk;
}

}  // namespace

const char* name_of(Memory kind) {
  constexpr std::array kNames{"pageable", "pinned",      "device",     "pool",  "mapped",
                              "managed",  "host window", "GPU window", "chunks"};
  return kNames.at(static_cast<std::size_t>(kind));
}

Buffer::Buffer(Memory kind, std::size_t bytes) : kind_{kind}, capacity_{(bytes + kSlackBytes) / 256 * 256} {
  if (kind != Memory::kPageable && kind != Memory::kPinned && kind != Memory::kHostWindow) {
    stream_.emplace();
    if (bytes > 4 * kChunkBytes) download_ = std::make_unique<Buffer>(Memory::kPinned, kChunkBytes);
  }
  allocate();
}

void Buffer::allocate() {
  void* memory = nullptr;
  device::Address address = 0;
  switch (kind_) {
    case Memory::kPageable:
      memory = std::aligned_alloc(256, capacity_);
      break;
    case Memory::kPinned:
      expect_cuda(cuda().mem_host_alloc(&memory, capacity_, kNoDriverFlags));
      break;
    case Memory::kDevice:
      expect_cuda(cuda().mem_alloc(&address, capacity_));
      break;
    case Memory::kPool:
      expect_cuda(cuda().mem_alloc_async(&address, capacity_, required(stream_).get()));
      required(stream_).synchronize();
      break;
    case Memory::kMapped:
    case Memory::kChunks:
      return map_device_memory();
    case Memory::kManaged:
      expect_cuda(cuda().mem_alloc_managed(&address, capacity_, kAttachGlobal));
      break;
    case Memory::kHostWindow:
      expect_ok(tutti_mem_alloc(TUTTI_HOME_HOST, 0, capacity_, &memory));
      break;
    case Memory::kDeviceWindow:
      expect_ok(tutti_mem_alloc(TUTTI_HOME_DEVICE, current_gpu(), capacity_, &memory));
      break;
  }
  data_ = memory != nullptr ? static_cast<std::byte*>(memory) : device::pointer_to(address);
  if (data_ == nullptr) fail("out of memory");
}

void Buffer::map_device_memory() {
  const bool in_chunks = kind_ == Memory::kChunks;
  const device::AllocationProperties properties{
      .handle_types = in_chunks ? device::kDescriptorHandle : kNoShareableHandle, .location = current_gpu()};
  const device::AccessDescription access{.location = current_gpu()};
  std::size_t granule = 0;
  device::Address address = device::address_of(data_);
  expect_cuda(cuda().mem_get_granularity(&granule, &properties, device::kMinimumGranularity));
  capacity_ = (capacity_ + granule - 1) / granule * granule;
  if (address == 0)
    expect_cuda(cuda().mem_address_reserve(&address, capacity_, /*alignment=*/0, /*wanted_address=*/0, kNoDriverFlags));
  const std::size_t step = in_chunks ? granule : capacity_;
  for (std::size_t offset = 0; offset < capacity_; offset += step) {
    device::Allocation allocation = 0;
    expect_cuda(cuda().mem_create(&allocation, step, &properties, kNoDriverFlags));
    expect_cuda(cuda().mem_map(address + offset, step, /*offset=*/0, allocation, kNoDriverFlags));
    expect_cuda(cuda().mem_release(allocation));
  }
  expect_cuda(cuda().mem_set_access(address, capacity_, &access, 1));
  data_ = device::pointer_to(address);
}

bool Buffer::reallocate() {
  const std::byte* const old = data_;
  release();
  allocate();
  return data_ == old;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
Buffer::~Buffer() {
  release();
  if (kind_ == Memory::kMapped || kind_ == Memory::kChunks)
    cuda().mem_address_free(device::address_of(data_), capacity_);
}

/// Mapped memory keeps its addresses.
void Buffer::release() {
  const device::Address address = device::address_of(data_);
  switch (kind_) {
    case Memory::kPageable:
      std::free(data_);
      break;
    case Memory::kPinned:
      cuda().mem_free_host(data_);
      break;
    case Memory::kDevice:
    case Memory::kManaged:
      cuda().mem_free(address);
      break;
    case Memory::kPool:
      cuda().mem_free_async(address, required(stream_).get());
      break;
    case Memory::kMapped:
    case Memory::kChunks:
      cuda().mem_unmap(address, capacity_);
      break;
    case Memory::kHostWindow:
    case Memory::kDeviceWindow:
      tutti_mem_free(data_);
      break;
  }
}

void Buffer::copy(void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  if (stream_) {
    expect_cuda(cuda().memcpy_async(device::address_of(to), device::address_of(from), bytes, stream_->get()));
    stream_->synchronize();
  } else {
    std::memcpy(to, from, bytes);
  }
}

void Buffer::write(std::size_t offset, const void* from, std::size_t bytes) {
  if (offset + bytes > capacity_) fail("the test's buffer is too small");
  copy(data_ + offset, from, bytes);
}

void Buffer::read(std::size_t offset, void* to, std::size_t bytes) { copy(to, data_ + offset, bytes); }

void Buffer::write(const Image::Run& run) {
  const Bytes chunk = first_chunk(run);
  std::byte* const start = data_ + run.offset;
  copy(start, chunk.data(), chunk.size());
  for (std::size_t done = chunk.size(); done < run.bytes; done *= 2) {
    copy(start + done, start, std::min(done, run.bytes - done));
  }
}

void Buffer::write(const Image& image) {
  if (image.bytes() > capacity_) fail("the test's buffer is too small");
  if (stream_ && image.bytes() <= kFlatImageBytes) return write(image.flattened());
  for (const Image::Run& run : image.runs()) write(run);
}

std::optional<std::string> Buffer::difference(const Image::Run& run) {
  const Bytes wanted = first_chunk(run);
  Bytes pageable(stream_ && !download_ ? wanted.size() : 0);
  for (std::size_t done = 0; done < run.bytes; done += wanted.size()) {
    const std::size_t length = std::min(wanted.size(), run.bytes - done);
    std::byte* found = data_ + run.offset + done;
    if (stream_) {
      found = download_ ? download_->data() : pageable.data();
      read(run.offset + done, found, length);
    }
    if (std::memcmp(found, wanted.data(), length) == 0) continue;
    const auto [got, expected] = std::mismatch(found, found + length, wanted.data());
    std::string text =
        fmt::format("byte {} of the {} buffer (got/expected:", run.offset + done + (got - found), name_of(kind_));
    for (std::ptrdiff_t i = 0; i < std::min<std::ptrdiff_t>(8, found + length - got); ++i) {
      text += fmt::format(" {:02x}/{:02x}", static_cast<int>(got[i]), static_cast<int>(expected[i]));
    }
    return text + ")";
  }
  return std::nullopt;
}

std::optional<std::string> Buffer::difference(const Image& image) {
  if (stream_ && image.bytes() <= kFlatImageBytes) return difference(image.flattened());
  for (const Image::Run& run : image.runs()) {
    if (auto text = difference(run)) return text;
  }
  return std::nullopt;
}

}  // namespace tutti::test
