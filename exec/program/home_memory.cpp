#include "exec/program/home_memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/bytes.hpp"

namespace tutti::exec {

std::uint64_t HomeMemory::allocate(std::size_t bytes) {
  constexpr std::size_t kAlignment = 128;
  bytes = round_up(std::max<std::size_t>(bytes, 1), kAlignment);
  if (bytes > end_ - next_) {
    const std::size_t chunk_bytes = std::max<std::size_t>(bytes, gpu_ != nullptr ? 512 * 1024 : 16 * 1024);
    if (gpu_ == nullptr) {
      void* memory = std::aligned_alloc(kAlignment, chunk_bytes);
      if (memory == nullptr) throw std::bad_alloc{};
      std::shared_ptr<void> owned{std::memset(memory, 0, chunk_bytes), std::free};
      chunks_.push_back(std::move(owned));
    } else {
      chunks_.emplace_back(gpu_->allocate(chunk_bytes, "allocate GPU memory for plans and counters"));
      gpu_->zero(chunks_.back().get(), chunk_bytes);
    }
    const std::uint64_t chunk = device::address_of(chunks_.back().get());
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
