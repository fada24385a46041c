
#include <bit>

#include "tests/bindings/nccl/ranks.hpp"
#include "tests/support/loopback_listener.hpp"
#include "tests/support/process.hpp"
#include "tests/support/reserved_port.hpp"

using namespace tutti::test;

namespace {

/// Long enough for a waiting rank to turn to the address.
constexpr std::chrono::milliseconds kLateness{1300};

struct AtFreeAddress : OnHost {
  ScopedVariable no_token{"TUTTI_TOKEN", ""};
  ReservedPort reserved;
  ScopedVariable address{"NCCL_COMM_ID", ("127.0.0.1:" + std::to_string(reserved.port())).c_str()};
};

ncclUniqueId own_id() {
  ncclUniqueId id{};
  REQUIRE_NCCL(ncclGetUniqueId(&id));
  return id;
}

ncclComm_t begin_rank(const ncclUniqueId& id, int size, int rank) {
  ncclConfig_t config{.blocking = 0};
  ncclComm_t comm = nullptr;
  REQUIRE(ncclCommInitRankConfig(&comm, size, id, rank, &config) == ncclInProgress);
  return comm;
}

/// A group of two, whose id is broadcast. The rank that made the id begins at once.
struct LatePair {
  explicit LatePair(int first_rank) : maker{first_rank} {}

  /// The other rank only joins the id, as one in another process does.
  void finish(int tag) {
    const std::jthread other{[&] {
      const auto rendezvous = std::bit_cast<tutti_id_t>(id);
      const tutti_comm_config_t config{.struct_size = sizeof config, .home = TUTTI_HOME_HOST};
      tutti_comm_t* raw = nullptr;
      CHECK_MESSAGE(tutti_comm_create(&rendezvous, 1 - maker, 2, &config, &raw) == TUTTI_OK,
                    std::string{tutti_last_error()});
      int value = tag;
      CHECK(tutti_all_reduce(raw, &value, &value, 1, TUTTI_I32, TUTTI_SUM, nullptr, nullptr) == TUTTI_OK);
      tutti_comm_destroy(raw);
    }};
    int value = 1000 * tag;
    CHECK_MESSAGE(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, nullptr) == ncclSuccess,
                  last_nccl_error());
    CHECK(value == 1001 * tag);
    CHECK(ncclCommDestroy(comm) == ncclSuccess);
  }

  int maker;
  ncclUniqueId id = own_id();
  ncclComm_t comm = begin_rank(id, 2, maker);
};

/// Creates a communicator in which rank r is given `ids[r]`, and checks a sum.
std::vector<ncclComm_t> join_and_sum(const std::vector<ncclUniqueId>& ids) {
  const int size = static_cast<int>(ids.size());
  std::vector<ncclComm_t> comms(size);
  ncclGroupStart();
  for (int r = 0; r < size; ++r) ncclCommInitRank(&comms[r], size, ids[r], r);
  REQUIRE_NCCL(ncclGroupEnd());
  std::vector<int> values(size, 1);
  ncclGroupStart();
  for (int r = 0; r < size; ++r) ncclAllReduce(&values[r], &values[r], 1, ncclInt32, ncclSum, comms[r], nullptr);
  REQUIRE_NCCL(ncclGroupEnd());
  CHECK(values == std::vector(size, size));
  return comms;
}

void end_ranks(const std::vector<ncclComm_t>& comms) {
  for (ncclComm_t comm : comms) CHECK(ncclCommDestroy(comm) == ncclSuccess);
}

}  // namespace

TEST_CASE_FIXTURE(AtFreeAddress,
                  "ranks with different ids find each other at NCCL_COMM_ID, one communicator after another") {
  const std::vector ids{own_id(), own_id(), own_id()};
  const std::vector<ncclComm_t> first = join_and_sum(ids);
  end_ranks(join_and_sum(ids));  // Such an id serves again.
  end_ranks(first);
  // As two processes of two ranks each.
  const std::array shared{own_id(), own_id()};
  end_ranks(join_and_sum({shared[0], shared[0], shared[1], shared[1]}));
}

TEST_CASE_FIXTURE(AtFreeAddress, "subgroups that broadcast their ids keep their ranks, and leave NCCL_COMM_ID usable") {
  std::array pairs{LatePair{0}, LatePair{0}, LatePair{0}};
  std::this_thread::sleep_for(kLateness);
  for (int i = 2; i >= 0; --i) pairs.at(i).finish(i + 1);
  end_ranks(join_and_sum({own_id(), own_id()}));

  const std::array ids{own_id(), own_id()};
  const std::array comms{begin_rank(ids[0], 2, 0), begin_rank(ids[1], 2, 1), begin_rank(ids[1], 2, 0),
                         begin_rank(ids[0], 2, 1)};
  std::array values{1, 20, 10, 2};
  ncclGroupStart();
  for (int i = 0; i < 4; ++i) ncclAllReduce(&values.at(i), &values.at(i), 1, ncclInt32, ncclSum, comms.at(i), nullptr);
  REQUIRE_NCCL(ncclGroupEnd());
  CHECK(values == std::array{3, 30, 30, 3});
  end_ranks({comms.begin(), comms.end()});
}

TEST_CASE_FIXTURE(AtFreeAddress, "a program that broadcasts its ids needs nothing of NCCL_COMM_ID") {
  const auto make_subgroups = [](const char* where, int first_maker, int second_maker) {
    const ScopedVariable useless{"NCCL_COMM_ID", where};
    std::array pairs{LatePair{first_maker}, LatePair{second_maker}};
    std::this_thread::sleep_for(kLateness);
    pairs[0].finish(1);
    pairs[1].finish(2);
  };
  if (const char* dead = std::getenv("DEAD_ADDRESS")) {
    const ScopedVariable token{"TUTTI_TOKEN", "a token that only this test knows"};
    make_subgroups(dead, 0, 0);
    make_subgroups(dead, 1, 1);
  } else {
    make_subgroups("192.0.2.1:29400", 0, 1);  // Without a token, nothing dials an address off loopback.
    make_subgroups(LoopbackListener{}.address().c_str(), 0, 1);
  }
}

TEST_CASE_FIXTURE(AtFreeAddress, "a creation that waits at NCCL_COMM_ID can be aborted") {
  const std::array comms{begin_rank(own_id(), 3, 0), begin_rank(own_id(), 3, 1)};
  std::this_thread::sleep_for(kLateness);
  for (ncclComm_t comm : comms) REQUIRE_NCCL(ncclCommAbort(comm));
  end_ranks(join_and_sum({own_id(), own_id(), own_id()}));
}

TEST_CASE_FIXTURE(AtFreeAddress, "a creation that times out says what went wrong at NCCL_COMM_ID") {
  const ScopedVariable timeout_ms{"TUTTI_TIMEOUT_MS", "2500"};
  struct Case {
    const char* address;
    int rank;
    const char* cause;
    ncclComm_t comm = nullptr;
  };
  std::array cases{Case{"192.0.2.1:29400", 0, "set TUTTI_TOKEN"}, Case{"192.0.2.1:29400", 0, "one after another"},
                   Case{"no\nport", 1, "the last try gave"}};
  for (Case& each : cases) {
    const ScopedVariable useless{"NCCL_COMM_ID", each.address};
    each.comm = begin_rank(own_id(), 2, each.rank);
  }
  for (const Case& each : cases) {
    CHECK(state_after(ncclInProgress, each.comm) == ncclRemoteError);
    CHECK(last_error_has("NCCL_COMM_ID"));
    CHECK(last_error_has(each.cause));
    CHECK(last_nccl_error().find('\n') == std::string::npos);
    REQUIRE_NCCL(ncclCommAbort(each.comm));
  }
}
