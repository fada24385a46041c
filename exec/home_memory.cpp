#include "exec/home_memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/bytes.hpp"

namespace tutti::exec {

HomeMemory::~HomeMemory() {
  for (const std::uint64_t chunk : chunks_) {
    if (gpu_ == nullptr) {
      std::free(device::pointer_to(chunk));
    } else {
      const device::ContextScope scope{gpu_->context()};
      const device::RelaxedCapture relaxed;
      device::driver().mem_free(chunk);
    }
  }
}

std::uint64_t HomeMemory::allocate(std::size_t bytes) {
  constexpr std::size_t kAlignment = 128;
  bytes = round_up(std::max<std::size_t>(bytes, 1), kAlignment);
  if (bytes > end_ - next_) {
    const std::size_t chunk_bytes = std::max<std::size_t>(bytes, gpu_ != nullptr ? 512 * 1024 : 16 * 1024);
    chunks_.reserve(chunks_.size() + 1);
    std::uint64_t chunk = 0;
    if (gpu_ == nullptr) {
      void* memory = std::aligned_alloc(kAlignment, chunk_bytes);
      if (memory == nullptr) throw std::bad_alloc{};
      chunk = device::address_of(std::memset(memory, 0, chunk_bytes));
      chunks_.push_back(chunk);
    } else {
      const device::ContextScope scope{gpu_->context()};
      const device::RelaxedCapture relaxed;
      device::check(device::driver().mem_alloc(&chunk, chunk_bytes), "allocate GPU memory for plans and counters");
      chunks_.push_back(chunk);
      gpu_->zero(device::pointer_to(chunk), chunk_bytes);
    }
    next_ = chunk;
    end_ = chunk + chunk_bytes;
    total_bytes_ += chunk_bytes;
  }
  next_ += bytes;
  return next_ - bytes;
}

std::uint64_t HomeMemory::store(std::span<const std::uint64_t> words) {
  const std::uint64_t address = allocate(words.size_bytes());
  if (words.empty()) return address;
  if (gpu_ != nullptr) {
    gpu_->copy(device::pointer_to(address), words.data(), words.size_bytes());
  } else {
    std::memcpy(device::pointer_to(address), words.data(), words.size_bytes());
  }
  return address;
}

}  // namespace tutti::exec
