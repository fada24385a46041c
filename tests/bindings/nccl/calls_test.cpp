#include <cstdint>
#include <cstring>

#include "tests/bindings/nccl/ranks.hpp"

using namespace tutti::test;
using Ints = std::vector<int>;
using IntsByRank = std::vector<Ints>;

TEST_CASE_FIXTURE(OnHost, "each NCCL collective moves the data that its name says") {
  NcclRanks ranks{2};
  const IntsByRank in{{1, 2}, {10, 20}};
  const auto result_of = [&](auto call) {
    IntsByRank out(2, Ints{-1, -1});
    REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) { call(in[r].data(), out[r].data(), comm); }));
    return out;
  };
  CHECK(result_of([](auto s, auto r, auto c) { ncclAllReduce(s, r, 2, ncclInt32, ncclSum, c, nullptr); }) ==
        IntsByRank{{11, 22}, {11, 22}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclReduce(s, r, 2, ncclInt32, ncclProd, 1, c, nullptr); }) ==
        IntsByRank{{-1, -1}, {10, 40}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclReduceScatter(s, r, 1, ncclInt32, ncclMax, c, nullptr); }) ==
        IntsByRank{{10, -1}, {20, -1}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclAllReduce(s, r, 1, ncclInt32, ncclMin, c, nullptr); }) ==
        IntsByRank{{1, -1}, {1, -1}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclAllReduce(s, r, 2, ncclInt32, ncclAvg, c, nullptr); }) ==
        IntsByRank{{5, 11}, {5, 11}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclAllGather(s, r, 1, ncclInt32, c, nullptr); }) ==
        IntsByRank{{1, 10}, {1, 10}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclAlltoAll(s, r, 1, ncclInt32, c, nullptr); }) ==
        IntsByRank{{1, 10}, {2, 20}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclBroadcast(s, r, 2, ncclInt32, 1, c, nullptr); }) ==
        IntsByRank{{10, 20}, {10, 20}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclGather(s, r, 1, ncclInt32, 0, c, nullptr); }) ==
        IntsByRank{{1, 10}, {-1, -1}});
  CHECK(result_of([](auto s, auto r, auto c) { ncclScatter(s, r, 1, ncclInt32, 1, c, nullptr); }) ==
        IntsByRank{{10, -1}, {20, -1}});
  CHECK(result_of([](auto s, auto r, auto c) {
          *r = *s;
          ncclBcast(r, 1, ncclInt32, 0, c, nullptr);
        }) == IntsByRank{{1, -1}, {1, -1}});
}

TEST_CASE_FIXTURE(OnHost, "each NCCL type folds as that type") {
  struct Row {
    ncclDataType_t type;
    ncclRedOp_t op;
    std::array<std::uint64_t, 2> in;
    std::uint64_t out;
  };
  // Integers: the larger of 1 and all ones, which tells the sign. Floats: 1 + 2, as bits.
  const std::vector<Row> rows{{ncclInt8, ncclMax, {1, 0xff}, 1},
                              {ncclUint8, ncclMax, {1, ~0ULL}, 0xff},
                              {ncclInt32, ncclMax, {1, 0xffffffff}, 1},
                              {ncclUint32, ncclMax, {1, ~0ULL}, 0xffffffff},
                              {ncclInt64, ncclMin, {1, ~0ULL}, ~0ULL},
                              {ncclUint64, ncclMax, {1, ~0ULL}, ~0ULL},
                              {ncclFloat16, ncclSum, {0x3c00, 0x4000}, 0x4200},
                              {ncclBfloat16, ncclSum, {0x3f80, 0x4000}, 0x4040},
                              {ncclFloat32, ncclSum, {0x3f800000, 0x40000000}, 0x40400000},
                              {ncclFloat64, ncclSum, {0x3ffULL << 52, 0x400ULL << 52}, 0x4008ULL << 48},
                              {ncclFloat8e4m3, ncclSum, {0x38, 0x40}, 0x44},
                              {ncclFloat8e5m2, ncclSum, {0x3c, 0x40}, 0x42}};
  NcclRanks ranks{2};
  for (const Row& row : rows) {
    CAPTURE(row.type);
    std::array<std::uint64_t, 2> out{};
    REQUIRE_NCCL(ranks.grouped(
        [&](int r, ncclComm_t comm) { ncclAllReduce(&row.in.at(r), &out.at(r), 1, row.type, row.op, comm, nullptr); }));
    CHECK(out == std::array{row.out, row.out});
  }
}

TEST_CASE_FIXTURE(OnHost, "groups nest, belong to their thread, and start nothing before the outermost end") {
  NcclRanks ranks{2};
  const Ints sent{7, 8};
  Ints got{0, 0};
  ncclGroupStart();
  for (int r = 0; r < 2; ++r) {
    ncclGroupStart();
    REQUIRE_NCCL(ncclRecv(&got[r], 1, ncclInt32, 1 - r, ranks.comms[r], nullptr));
    REQUIRE_NCCL(ncclSend(&sent[r], 1, ncclInt32, 1 - r, ranks.comms[r], nullptr));
    REQUIRE_NCCL(ncclGroupEnd());
  }
  std::thread{[] { CHECK(ncclGroupEnd() == ncclInvalidUsage); }}.join();
  CHECK(last_error_has("no open group"));  // Another thread's error.
  CHECK(got == Ints{0, 0});
  REQUIRE_NCCL(ncclGroupEnd());
  CHECK(got == Ints{8, 7});
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
}

TEST_CASE_FIXTURE(OnHost, "a refused call fails its group, and the communicator stays usable") {
  NcclRanks ranks{2};
  Ints values{1, 2};
  const auto sum = [&](int r, ncclComm_t comm) {
    ncclAllReduce(&values[r], &values[r], 1, ncclInt32, ncclSum, comm, nullptr);
  };
  CHECK(ranks.grouped([&](int r, ncclComm_t comm) {
    sum(r, comm);
    CHECK(ncclSend(values.data(), 1, ncclInt32, 5, comm, nullptr) == ncclInvalidArgument);
  }) == ncclInvalidArgument);
  CHECK(last_error_has("peer"));
  CHECK(values == Ints{1, 2});
  CHECK(ncclBcast(values.data(), 1, static_cast<ncclDataType_t>(12), 0, ranks.comms[0], nullptr) ==
        ncclInvalidArgument);
  CHECK(ncclBcast(values.data(), 1, ncclInt32, 0, nullptr, nullptr) == ncclInvalidArgument);
  REQUIRE_NCCL(ranks.grouped(sum));
  CHECK(values == Ints{3, 3});
}

TEST_CASE_FIXTURE(OnHost, "a refused group finalizes and deregisters nothing") {
  NcclRanks ranks{1};
  int value = 1;
  ncclWindow_t window = nullptr;
  REQUIRE_NCCL(ncclCommWindowRegister(ranks.comms[0], &value, sizeof value, &window, 0));
  CHECK(ranks.grouped([&](int /*rank*/, ncclComm_t comm) {
    ncclSend(&value, 1, ncclInt32, 5, comm, nullptr);
    ncclCommWindowDeregister(comm, window);
    ncclCommFinalize(comm);
  }) == ncclInvalidArgument);
  REQUIRE_NCCL(ncclBcast(&value, 1, ncclInt32, 0, ranks.comms[0], nullptr));
  void* data = nullptr;
  REQUIRE_NCCL(ncclWinGetUserPtr(ranks.comms[0], window, &data));
  CHECK(data == &value);
}

TEST_CASE_FIXTURE(OnHost, "a call's config is a hint, and a bad one is refused") {
  NcclRanks ranks{3};
  Ints values(3);
  const auto sum_with = [&](const ncclCollConfig_t& config) {
    values = {1, 2, 3};
    return ranks.grouped([&](int r, ncclComm_t comm) {
      ncclAllReduceConfig(&values[r], &values[r], 1, ncclInt32, ncclSum, comm, nullptr, &config);
    });
  };
  const auto module_for = [&](const char* selection) {
    REQUIRE_NCCL(sum_with({.algSelection = selection}));
    CHECK(values == Ints{6, 6, 6});
    const std::string algorithm = last_algorithm(ranks.comms[0]);
    return algorithm.substr(0, algorithm.find('/'));
  };
  CHECK(module_for("RING_LL128") == "ring");
  CHECK(module_for("nvls, Tree") == "tree");
  CHECK(module_for("SYMK_LL") == module_for(nullptr));
  CHECK(module_for("^ring,tree") == module_for(""));
  for (const ncclCollConfig_t& bad : {ncclCollConfig_t{.magic = 0}, ncclCollConfig_t{.minCTAs = 4, .maxCTAs = 2}}) {
    CHECK(sum_with(bad) == ncclInvalidArgument);
    CHECK(values == Ints{1, 2, 3});
  }
  REQUIRE_NCCL(sum_with({.size = offsetof(ncclCollConfig_t, minCTAs), .maxCTAs = -5}));
}

TEST_CASE_FIXTURE(OnHost, "a PreMulSum factor is read at creation or at run time, and may go before the group ends") {
  NcclRanks ranks{2};
  for (const ncclScalarResidence_t residence : {ncclScalarHostImmediate, ncclScalarDevice}) {
    std::array<float, 2> factors{2, 3};
    std::array<float, 2> values{1, 10};
    ncclRedOp_t op{};
    REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
      REQUIRE_NCCL(ncclRedOpCreatePreMulSum(&op, &factors.at(r), ncclFloat32, residence, comm));
      ncclAllReduce(&values.at(r), &values.at(r), 1, ncclFloat32, op, comm, nullptr);
      REQUIRE_NCCL(ncclRedOpDestroy(op, comm));
      factors.at(r) = 5;
    }));
    CHECK(values[0] == (residence == ncclScalarDevice ? 55 : 32));
    CHECK(ncclRedOpDestroy(op, ranks.comms[1]) == ncclInvalidArgument);
  }
  float value = 1;
  ncclRedOp_t op{};
  REQUIRE_NCCL(ncclRedOpCreatePreMulSum(&op, &value, ncclFloat32, ncclScalarHostImmediate, ranks.comms[0]));
  CHECK(ncclAllReduce(&value, &value, 1, ncclInt32, op, ranks.comms[0], nullptr) == ncclInvalidArgument);
  CHECK(ncclAllReduce(&value, &value, 1, ncclFloat32, op, ranks.comms[1], nullptr) == ncclInvalidArgument);
  CHECK(ncclRedOpDestroy(ncclSum, ranks.comms[0]) == ncclInvalidArgument);
}

TEST_CASE_FIXTURE(OnHost, "a simulated group is priced and not run") {
  NcclRanks ranks{2};
  Ints values(1 << 20, 1);
  const auto price = [&](std::size_t count) {
    ncclSimInfo_t info;
    ncclGroupStart();
    ncclAllReduce(values.data(), values.data(), count, ncclInt32, ncclSum, ranks.comms[0], nullptr);
    ncclSend(values.data(), 1, ncclInt32, 1, ranks.comms[0], nullptr);
    REQUIRE_NCCL(ncclGroupSimulateEnd(&info));
    return info.estimatedTime;
  };
  CHECK(price(1) > 0);
  CHECK(price(values.size()) > 10 * price(1));
  CHECK(values[0] == 1);
  ncclGroupStart();
  ncclSimInfo_t blank{.magic = 0};
  CHECK(ncclGroupSimulateEnd(&blank) == ncclInvalidArgument);
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
}

TEST_CASE_FIXTURE(OnHost, "different counts are invalid usage, and the text names both") {
  NcclRanks ranks{2};
  IntsByRank values{Ints(77), Ints(99)};
  CHECK(ranks.grouped([&](int r, ncclComm_t comm) {
    ncclAllReduce(values[r].data(), values[r].data(), values[r].size(), ncclInt32, ncclSum, comm, nullptr);
  }) == ncclInvalidUsage);
  for (ncclComm_t comm : ranks.comms) {
    CHECK(ncclGroupEnd() == ncclInvalidUsage);  // Replaces the text.
    CHECK(state_after(ncclSuccess, comm) == ncclInvalidUsage);
    CHECK(last_error_has("77"));
    CHECK(last_error_has("99"));
  }
}

TEST_CASE_FIXTURE(OnHost, "functions for features that Tutti lacks say so, and the communicator stays usable") {
  NcclRanks ranks{1};
  ncclComm_t comm = ranks.comms[0];
  const auto refused = [](ncclResult_t result, const char* name) {
    return result == ncclInvalidUsage && last_error_has(name) && last_error_has("Tutti does not offer");
  };
  ncclEncryptionConfig_t encryption;
  REQUIRE_NCCL(ncclSetEncryption(&encryption));
  encryption.mode = 1;
  CHECK(refused(ncclSetEncryption(&encryption), "ncclSetEncryption"));
  CHECK(refused(ncclCommSuspend(comm, 1), "ncclCommSuspend"));
  CHECK(refused(ncclSignal(0, 0, 0, 0, comm, nullptr), "ncclSignal"));
  CHECK(refused(ncclParamBind(nullptr, "NCCL_DEBUG"), "ncclParamBind"));
  CHECK(refused(ncclGetPeerDevicePointer(nullptr, 0, 0, nullptr), "ncclGetPeerDevicePointer"));
  int value = 0;
  REQUIRE_NCCL(ncclBcast(&value, 1, ncclInt32, 0, comm, nullptr));
}

TEST_CASE_FIXTURE(OnHost, "the device API says that it is not offered") {
  NcclRanks ranks{2};
  CHECK(ncclDevCommCreate(ranks.comms[0], nullptr, nullptr) == ncclInvalidUsage);
  CHECK(last_error_has("device API"));
  const ncclTeam_t world = ncclTeamWorld(ranks.comms[1]);
  CHECK(Ints{world.nRanks, world.rank, ncclTeamRankToWorld(ranks.comms[1], world, 0)} == Ints{2, 1, 0});
  CHECK(std::strcmp(ncclGetErrorString(static_cast<ncclResult_t>(9)), "unknown result code") == 0);
}
