#include "transport/topology/peer_reads.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <vector>

#include "base/deadline.hpp"

namespace tutti::transport {
namespace {

template <typename Copy>
Clock::duration least_time(Copy copy) {
  constexpr int kTries = 8;
  Clock::duration least = Clock::duration::max();
  for (int i = 0; i < kTries; ++i) {
    const Clock::time_point start = Clock::now();
    copy();
    least = std::min(least, Clock::now() - start);
  }
  return least;
}

bool measure_reads() {
  constexpr std::size_t kBytes = 128 << 10;
  // The read takes 1.9 times as long on a Xeon, where one copy wins, and 7 times on an EPYC, where two do.
  constexpr int kMostSlowdown = 3;
  std::vector<std::byte> buffers(2 * kBytes);
  std::byte* const to = buffers.data() + kBytes;
  bool works = true;
  const Clock::duration read = least_time([&] {
    works = works && read_process(getpid(), to, reinterpret_cast<std::uint64_t>(buffers.data()), kBytes) == 0;
  });
  const Clock::duration copy = least_time([&] {
    std::memcpy(to, buffers.data(), kBytes);
    asm volatile("" : : "r"(to) : "memory");  // Keeps the copy.
  });
  return works && read < kMostSlowdown * copy;
}

}  // namespace

bool kernel_reads_quickly() {
  // Not a guarded static, which a fork could leave locked.
  enum Speed : std::uint8_t { kUnknown, kSlow, kQuick };
  static std::atomic<Speed> speed = kUnknown;
  if (speed == kUnknown) speed = measure_reads() ? kQuick : kSlow;
  return speed == kQuick;
}

}  // namespace tutti::transport
