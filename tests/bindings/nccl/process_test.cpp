
#include <atomic>
#include <cstdlib>
#include <set>

#include "tests/bindings/nccl/ranks.hpp"
#include "tests/support/process.hpp"

using namespace tutti::test;

namespace {

/// Whether `body` returns true in a forked child, in good time.
template <typename Body>
bool holds_in_child(Body body) {
  return exit_code_of_child([&] { std::_Exit(body() ? 0 : 1); }) == 0;
}

}  // namespace

TEST_CASE_FIXTURE(OnHost, "a forked child may end its parent's communicators, which go on") {
  NcclRanks ranks{2};
  std::array values{1, 2};
  const auto sum = [&](int r) {
    return ncclAllReduce(&values.at(r), &values.at(r), 1, ncclInt32, ncclSum, ranks.comms[r], nullptr);
  };
  ncclGroupStart();
  REQUIRE_NCCL(sum(0));
  CHECK(holds_in_child([&] {
    int rank = -1;
    return ncclCommUserRank(ranks.comms[1], &rank) == ncclSuccess && rank == 1 && ncclGroupEnd() == ncclInvalidUsage &&
           sum(1) == ncclInvalidUsage && last_nccl_error().find("forked") != std::string::npos &&
           ncclCommFinalize(ranks.comms[0]) == ncclSuccess && ncclCommDestroy(ranks.comms[0]) == ncclSuccess &&
           ncclCommAbort(ranks.comms[1]) == ncclSuccess;
  }));
  REQUIRE_NCCL(sum(1));
  REQUIRE_NCCL(ncclGroupEnd());
  CHECK(values == std::array{3, 3});
}

TEST_CASE_FIXTURE(OnHost, "a fork beside a thread that polls leaves the child no locked mutex") {
  NcclRanks ranks{1};
  std::atomic<bool> done{false};
  std::thread watchdog{[&] {
    while (!done) ncclGetLastError(ranks.comms[0]);
  }};
  bool healthy = true;
  for (int round = 0; round < 20 && healthy; ++round) {
    healthy =
        holds_in_child([&] { return ncclCommDestroy(ranks.comms[0]) == ncclSuccess && ncclGetLastError(nullptr); });
  }
  done = true;
  watchdog.join();
  CHECK(healthy);
}

TEST_CASE_FIXTURE(OnHost, "the handle of a destroyed communicator or window never names a later one") {
  std::set<const void*> handles;
  int data = 0;
  for (int round = 0; round < 4; ++round) {
    NcclRanks ranks{1};
    CHECK(handles.insert(ranks.comms[0]).second);
    for (int again = 0; again < 2; ++again) {
      ncclWindow_t window = nullptr;
      REQUIRE_NCCL(ncclCommWindowRegister(ranks.comms[0], &data, sizeof data, &window, 0));
      CHECK(handles.insert(window).second);
      REQUIRE_NCCL(ncclCommWindowDeregister(ranks.comms[0], window));
    }
  }
}
