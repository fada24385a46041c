// Ends communicators from an exit handler and a static destructor, which run after the main thread's own objects are
// gone. A program of its own, since its checks come after main().
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "bindings/nccl/api.hpp"

namespace {

using Pair = std::array<ncclComm_t, 2>;
Pair healthy{};
Pair failed{};

void verdict(bool passed, const char* name) {
  std::printf("%s: %s\n", passed ? "PASSED" : "FAILED", name);
  std::fflush(stdout);
  if (!passed) std::_Exit(1);
}

/// Rank 1 gives `count` elements, and rank 0 one.
ncclResult_t sum(const Pair& comms, std::size_t count) {
  std::array<std::array<int, 2>, 2> values{};
  ncclGroupStart();
  ncclAllReduce(values[0].data(), values[0].data(), 1, ncclInt32, ncclSum, comms[0], nullptr);
  ncclAllReduce(values[1].data(), values[1].data(), count, ncclInt32, ncclSum, comms[1], nullptr);
  return ncclGroupEnd();
}

void at_exit() {
  const bool ran = sum(healthy, 1) == ncclSuccess;
  verdict(ran && ncclCommDestroy(healthy[0]) == ncclSuccess && ncclCommDestroy(healthy[1]) == ncclSuccess,
          "an exit handler runs a group and destroys its communicators");
}

struct Owner {
  Owner() = default;
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() {
    ncclCommDestroy(failed[0]);
    const bool ended = ncclCommAbort(failed[1]) == ncclSuccess && ncclCommDestroy(failed[0]) == ncclInvalidArgument;
    verdict(ended && std::strstr(ncclGetLastError(nullptr), "destroyed") != nullptr,
            "a static destructor ends failed communicators, and reads an error");
  }
} const owner;

}  // namespace

int main() {
  std::atexit(at_exit);
  const bool made = ncclCommInitAll(healthy.data(), 2, nullptr) == ncclSuccess &&
                    ncclCommInitAll(failed.data(), 2, nullptr) == ncclSuccess;
  return made && sum(failed, 2) == ncclInvalidUsage ? 0 : 1;
}
