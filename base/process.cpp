#include "base/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <bit>

#include "base/error.hpp"

namespace tutti {

std::atomic<std::uint32_t> Origin::forks_so_far = 0;

namespace {

constexpr std::size_t kDescriptorsInWord = 64;
/// A bit for each descriptor that Linux allows by default (fs.nr_open). It needs no lock, which a fork could catch.
std::array<std::atomic<std::uint64_t>, (std::size_t{1} << 20U) / kDescriptorsInWord> closed_in_children;

void enter_forked_child() {
  ++Origin::forks_so_far;
  for (std::size_t word = 0; word < closed_in_children.size(); ++word) {
    if (closed_in_children[word].load(std::memory_order_relaxed) == 0) continue;
    for (std::uint64_t bits = closed_in_children[word].exchange(0); bits != 0; bits &= bits - 1)
      ::close(static_cast<int>(word * kDescriptorsInWord) + std::countr_zero(bits));
  }
}

[[gnu::constructor]] void watch_forks() { ::pthread_atfork(nullptr, nullptr, enter_forked_child); }

}  // namespace

void Origin::refuse(const char* what) {
  fail(TUTTI_ERROR_INVALID_ARGUMENT,
       "the {} belongs to the process that this one was forked from; use it there, or create a communicator here",
       what);
}

void close_in_children(int descriptor, bool closes) noexcept {
  const auto index = static_cast<std::size_t>(descriptor);
  if (index / kDescriptorsInWord >= closed_in_children.size()) return;
  std::atomic<std::uint64_t>& word = closed_in_children[index / kDescriptorsInWord];
  const std::uint64_t bit = std::uint64_t{1} << (index % kDescriptorsInWord);
  closes ? word |= bit : word &= ~bit;
}

}  // namespace tutti
