#include <algorithm>

#include "tests/bindings/nccl/ranks.hpp"

using namespace tutti::test;
using namespace tutti::nccl;

namespace {

/// Gathers one number from each rank of a communicator.
std::vector<int> gathered(const std::vector<ncclComm_t>& comms, const std::vector<int>& numbers) {
  std::vector<std::vector<int>> all(comms.size(), std::vector<int>(comms.size()));
  ncclGroupStart();
  for (std::size_t i = 0; i < comms.size(); ++i)
    ncclAllGather(&numbers[i], all[i].data(), 1, ncclInt32, comms[i], nullptr);
  REQUIRE_NCCL(ncclGroupEnd());
  return all.front();
}

void destroy_all(const std::vector<ncclComm_t>& comms) {
  for (ncclComm_t comm : comms) REQUIRE_NCCL(ncclCommDestroy(comm));
}

ncclUniqueId fresh_id() {
  ncclUniqueId id{};
  REQUIRE_NCCL(ncclGetUniqueId(&id));
  return id;
}

}  // namespace

TEST_CASE_FIXTURE(OnHost, "one thread creates several ranks in a group, and their handles die with them") {
  std::array ids{fresh_id(), fresh_id()};
  std::vector<ncclComm_t> comms(3);
  ncclGroupStart();
  for (int r = 0; r < 3; ++r) REQUIRE_NCCL(ncclCommInitRankScalable(&comms[r], 3, 2 - r, 2, ids.data(), nullptr));
  REQUIRE_NCCL(ncclGroupEnd());
  int rank = -1;
  int size = -1;
  REQUIRE_NCCL(ncclCommUserRank(comms[0], &rank));
  REQUIRE_NCCL(ncclCommCount(comms[0], &size));
  CHECK(std::array{rank, size} == std::array{2, 3});
  CHECK(gathered(comms, {5, 6, 7}) == std::vector{7, 6, 5});

  REQUIRE_NCCL(ncclCommFinalize(comms[0]));
  CHECK(ncclCommFinalize(comms[0]) == ncclInvalidArgument);
  CHECK(ncclBcast(&rank, 1, ncclInt32, 0, comms[0], nullptr) == ncclInvalidUsage);
  destroy_all(comms);
  CHECK(ncclCommDestroy(comms[0]) == ncclInvalidArgument);
  CHECK(ncclCommDestroy(nullptr) == ncclSuccess);
}

TEST_CASE_FIXTURE(OnHost, "a group of creations that fails leaves no communicator") {
  const ncclUniqueId id = fresh_id();
  std::array<ncclComm_t, 2> comms{};
  ncclResult_t expected = ncclInvalidArgument;
  ncclGroupStart();
  REQUIRE_NCCL(ncclCommInitRank(comms.data(), 2, id, 0));
  SUBCASE("a rank out of range") { CHECK(ncclCommInitRank(&comms[1], 2, id, 2) == expected); }
  SUBCASE("ranks that disagree on the size") {
    REQUIRE_NCCL(ncclCommInitRank(&comms[1], 3, id, 1));
    expected = ncclInvalidUsage;
  }
  CHECK(ncclGroupEnd() == expected);
  CHECK(comms == std::array<ncclComm_t, 2>{});
}

TEST_CASE_FIXTURE(OnHost, "a communicator outlives a failed call on another in the group that created it") {
  std::vector<ncclComm_t> made(1);
  NcclRanks unequal{2};
  std::array<int, 4> values{};
  CHECK(unequal.grouped([&](int r, ncclComm_t comm) {
    if (r == 0) REQUIRE_NCCL(ncclCommInitRank(made.data(), 1, fresh_id(), 0));
    int* own = &values.at(2 * static_cast<std::size_t>(r));
    REQUIRE_NCCL(ncclAllReduce(own, own, r + 1, ncclInt32, ncclSum, comm, nullptr));
  }) == ncclInvalidUsage);
  CHECK(gathered(made, {7}) == std::vector{7});
  destroy_all(made);
}

TEST_CASE_FIXTURE(OnHost, "ranks may place a split and a registration anywhere among a group's collectives") {
  NcclRanks ranks{2};
  std::array<void*, 2> memory{};
  for (void*& data : memory) REQUIRE_NCCL(ncclMemAlloc(&data, sizeof(int)));
  std::vector<ncclComm_t> children(2);
  std::array<ncclWindow_t, 2> windows{};
  std::array values{1, 2};
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    if (r == 0) ncclAllReduce(&values.at(r), &values.at(r), 1, ncclInt32, ncclSum, comm, nullptr);
    ncclCommSplit(comm, 0, r, &children[r], nullptr);
    ncclCommWindowRegister(comm, memory.at(r), sizeof(int), &windows.at(r), kSymmetricWindow);
    if (r == 1) ncclAllReduce(&values.at(r), &values.at(r), 1, ncclInt32, ncclSum, comm, nullptr);
  }));
  CHECK(values == std::array{3, 3});
  CHECK(gathered(children, {5, 6}) == std::vector{5, 6});
  destroy_all(children);

  // A call that follows a deregistration passes the window over, whether or not they share a group.
  REQUIRE_NCCL(ncclCommWindowDeregister(ranks.comms[0], windows[0]));
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    *static_cast<int*>(memory.at(r)) = r + 1;
    if (r == 1) ncclCommWindowDeregister(comm, windows[1]);
    ncclAllReduce(memory.at(r), memory.at(r), 1, ncclInt32, ncclSum, comm, nullptr);
  }));
  CHECK(*static_cast<int*>(memory[1]) == 3);
  for (void* data : memory) REQUIRE_NCCL(ncclMemFree(data));
}

TEST_CASE_FIXTURE(OnHost, "a non-blocking communicator is polled through creation, split and finalize") {
  const ncclUniqueId id = fresh_id();
  ncclConfig_t config{.blocking = 0};
  std::vector<ncclComm_t> comms(2);
  CHECK(ncclCommInitRankConfig(comms.data(), 2, id, 0, &config) == ncclInProgress);
  ncclResult_t state = ncclSuccess;
  REQUIRE_NCCL(ncclCommGetAsyncError(comms[0], &state));
  CHECK(state == ncclInProgress);
  CHECK(ncclCommInitRankConfig(&comms[1], 2, id, 1, &config) == ncclInProgress);
  for (ncclComm_t comm : comms) REQUIRE_NCCL(state_after(ncclInProgress, comm));

  std::vector<ncclComm_t> children(2);
  for (int r = 0; r < 2; ++r) CHECK(ncclCommSplit(comms[r], 0, -r, &children[r], nullptr) == ncclInProgress);
  for (ncclComm_t comm : comms) REQUIRE_NCCL(state_after(ncclInProgress, comm));
  CHECK(gathered(children, {0, 1}) == std::vector{1, 0});
  CHECK(ncclCommFinalize(children[0]) == ncclInProgress);
  REQUIRE_NCCL(state_after(ncclInProgress, children[0]));
  destroy_all(children);
  destroy_all(comms);
}

TEST_CASE_FIXTURE(OnHost, "abort ends a creation, a split or a call that waits for an absent rank") {
  ncclConfig_t config{.blocking = 0};
  const ncclUniqueId id = fresh_id();
  std::array<ncclComm_t, 2> comms{};
  CHECK(ncclCommInitRankConfig(comms.data(), 2, id, 0, &config) == ncclInProgress);
  SUBCASE("creation") { REQUIRE_NCCL(ncclCommAbort(comms[0])); }
  SUBCASE("split") {
    REQUIRE_NCCL(ncclCommInitRank(&comms[1], 2, id, 1));
    ncclComm_t child = nullptr;
    CHECK(ncclCommSplit(comms[0], 0, 0, &child, nullptr) == ncclInProgress);
    REQUIRE_NCCL(ncclCommAbort(comms[0]));
    CHECK(child == nullptr);
  }
  SUBCASE("call") {
    REQUIRE_NCCL(ncclCommInitRank(&comms[1], 2, id, 1));
    std::thread waiter{[&] {
      int value = 0;
      CHECK(ncclRecv(&value, 1, ncclInt32, 0, comms[1], nullptr) == ncclRemoteError);
      CHECK(last_error_has("rank 0"));
    }};
    REQUIRE_NCCL(ncclCommAbort(comms[0]));
    waiter.join();
  }
  REQUIRE_NCCL(ncclCommDestroy(comms[1]));
}

TEST_CASE_FIXTURE(OnHost, "one thread splits and shrinks several ranks in a group, also after a revoke") {
  NcclRanks ranks{3};
  std::vector<ncclComm_t> made(3);
  bool revoked = false;
  SUBCASE("healthy") {}
  SUBCASE("revoked") { revoked = true; }
  if (revoked) {
    REQUIRE_NCCL(ranks.grouped([](int, ncclComm_t comm) { ncclCommRevoke(comm, 0); }));
    REQUIRE_NCCL(state_after(ncclInProgress, ranks.comms[0]));
    CHECK(ncclCommFinalize(ranks.comms[0]) == ncclInvalidArgument);
  }
  REQUIRE_NCCL(ranks.grouped(
      [&](int r, ncclComm_t comm) { ncclCommSplit(comm, r == 1 ? kNoColor : 4, -r, &made[r], nullptr); }));
  CHECK(made[1] == nullptr);
  CHECK(gathered({made[0], made[2]}, {0, 2}) == std::vector{2, 0});
  destroy_all(made);

  int excluded = 0;
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    if (r != excluded) ncclCommShrink(comm, &excluded, 1, &made[r], nullptr, revoked ? 0 : kShrinkAbort);
  }));
  CHECK(gathered({made[1], made[2]}, {1, 2}) == std::vector{1, 2});
  destroy_all({made[1], made[2]});
}

TEST_CASE_FIXTURE(OnHost, "a communicator grows by the ranks that hold the id of one of its own") {
  NcclRanks ranks{2};
  std::vector<ncclComm_t> grown(3);
  CHECK(ranks.grouped([&](int r, ncclComm_t comm) { ncclCommGrow(comm, 3, nullptr, -1, &grown[r], nullptr); }) ==
        ncclInvalidArgument);
  CHECK(last_error_has("no id"));

  ncclUniqueId id{};
  REQUIRE_NCCL(ncclCommGetUniqueId(ranks.comms[1], &id));
  std::jthread newcomer{[&] { CHECK(ncclCommGrow(nullptr, 3, &id, 2, &grown[2], nullptr) == ncclSuccess); }};
  REQUIRE_NCCL(ranks.grouped(
      [&](int r, ncclComm_t comm) { ncclCommGrow(comm, 3, r == 1 ? &id : nullptr, -1, &grown[r], nullptr); }));
  newcomer.join();
  CHECK(gathered(grown, {5, 6, 7}) == std::vector{5, 6, 7});
  destroy_all(grown);
}

TEST_CASE_FIXTURE(OnHost, "a growth that fails leaves its parent usable, and the next needs only the newcomer's id") {
  NcclRanks ranks{2};
  std::vector<ncclComm_t> grown(3);
  for (const int newcomers_size : {4, 3}) {
    ncclUniqueId id{};
    REQUIRE_NCCL(ncclCommGetUniqueId(ranks.comms[0], &id));
    const ncclResult_t expected = newcomers_size == 3 ? ncclSuccess : ncclInvalidUsage;
    std::jthread newcomer{
        [&] { CHECK(ncclCommGrow(nullptr, newcomers_size, &id, 2, &grown[2], nullptr) == expected); }};
    CHECK(ranks.grouped([&](int r, ncclComm_t comm) { ncclCommGrow(comm, 3, nullptr, -1, &grown[r], nullptr); }) ==
          expected);
    newcomer.join();
    CHECK(gathered(ranks.comms, {1, 2}) == std::vector{1, 2});
  }
  CHECK(gathered(grown, {5, 6, 7}) == std::vector{5, 6, 7});
  destroy_all(grown);
}

TEST_CASE_FIXTURE(OnHost, "a new rank hears at once that the communicator which was to grow has failed") {
  NcclRanks ranks{2};
  ncclUniqueId id{};
  REQUIRE_NCCL(ncclCommGetUniqueId(ranks.comms[0], &id));
  REQUIRE_NCCL(ncclCommAbort(ranks.comms[1]));
  ranks.comms.pop_back();
  ncclComm_t grown = nullptr;
  CHECK(ncclCommGrow(ranks.comms[0], 3, &id, -1, &grown, nullptr) == ncclRemoteError);
  CHECK(ncclCommGrow(nullptr, 3, &id, 2, &grown, nullptr) == ncclRemoteError);
  CHECK(last_error_has("rank 1 aborted"));
}

TEST_CASE_FIXTURE(OnHost, "abort ends a growth that waits for an absent rank") {
  ncclConfig_t config{.blocking = 0};
  ncclComm_t comm = nullptr;
  ncclComm_t grown = nullptr;
  CHECK(ncclCommInitRankConfig(&comm, 1, fresh_id(), 0, &config) == ncclInProgress);
  REQUIRE_NCCL(state_after(ncclInProgress, comm));
  const ncclUniqueId id = fresh_id();
  CHECK(ncclCommGrow(comm, 2, &id, -1, &grown, nullptr) == ncclInProgress);
  std::this_thread::sleep_for(std::chrono::milliseconds{50});  // Most often past its exchange of the id by then.
  REQUIRE_NCCL(ncclCommAbort(comm));
  CHECK(last_error_has("TUTTI_ERROR_ABORTED"));
  CHECK(grown == nullptr);
}

TEST_CASE_FIXTURE(OnHost, "a communicator's properties fill the caller's struct to its size, and no further") {
  NcclRanks ranks{2};
  struct Newer {
    ncclCommProperties_t known{.size = offsetof(Newer, after), .deviceApiSupport = true};
    std::array<int, 2> later{1, 1};
    int after = 1;
  } properties;
  REQUIRE_NCCL(ncclCommQueryProperties(ranks.comms[1], &properties.known));
  CHECK(std::array{properties.known.rank, properties.known.nRanks} == std::array{1, 2});
  CHECK_FALSE(properties.known.deviceApiSupport);
  CHECK(std::array{properties.later[0], properties.later[1], properties.after} == std::array{0, 0, 1});
}

TEST_CASE_FIXTURE(OnHost, "a buffer registered twice gets two handles, and a handle that is not known is passed over") {
  const NcclRanks ranks{2};
  int value = 0;
  std::array<void*, 3> handles{};
  REQUIRE_NCCL(ncclCommRegister(ranks.comms[0], &value, sizeof value, handles.data()));
  REQUIRE_NCCL(ncclCommRegister(ranks.comms[0], &value, sizeof value, &handles[1]));
  REQUIRE_NCCL(ncclCommRegister(ranks.comms[0], nullptr, sizeof value, &handles[2]));
  CHECK(handles[0] != handles[1]);
  for (ncclComm_t comm : {ranks.comms[1], ranks.comms[0], ranks.comms[0]})
    CHECK(ncclCommDeregister(comm, handles[0]) == ncclSuccess);
  CHECK(ncclCommRegister(ranks.comms[0], &value, sizeof value, nullptr) == ncclInvalidArgument);
}

TEST_CASE_FIXTURE(OnHost, "one thread registers the windows of several ranks, on memory from any allocator") {
  constexpr std::size_t kCount = 1 << 16;
  NcclRanks ranks{2};
  std::array<void*, 2> memory{};
  std::array<std::vector<int>, 2> plain{std::vector<int>(kCount), std::vector<int>(kCount)};
  for (void*& data : memory) REQUIRE_NCCL(ncclMemAlloc(&data, kCount * sizeof(int)));
  std::array<void*, 2> buffers = memory;
  SUBCASE("from ncclMemAlloc") {}
  SUBCASE("from elsewhere") { buffers = {plain[0].data(), plain[1].data()}; }

  std::array<ncclWindow_t, 2> windows{};
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    ncclCommWindowRegister(comm, buffers.at(r), kCount * sizeof(int), &windows.at(r), kSymmetricWindow);
    std::fill_n(static_cast<int*>(buffers.at(r)), kCount, r + 1);
  }));
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    ncclAllReduce(buffers.at(r), buffers.at(r), kCount, ncclInt32, ncclSum, comm, nullptr);
  }));
  CHECK(std::count(static_cast<int*>(buffers[1]), static_cast<int*>(buffers[1]) + kCount, 3) == kCount);
  CHECK(ncclCommWindowDeregister(ranks.comms[0], windows[1]) == ncclInvalidArgument);
  for (int r = 0; r < 2; ++r) {
    REQUIRE_NCCL(ncclCommWindowDeregister(ranks.comms[r], windows.at(r)));
    REQUIRE_NCCL(ncclMemFree(memory.at(r)));
  }
}
