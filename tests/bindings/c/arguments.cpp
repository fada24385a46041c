#include <doctest/doctest.h>

#include <limits>

#include <numeric>

#include "tests/support/exchange.hpp"

using namespace tutti::test;

namespace {

constexpr tutti_status_t kInvalid = TUTTI_ERROR_INVALID_ARGUMENT;

/// Only rank 0 makes the bad calls, so anything that they sent or counted would spoil the good calls after them.
void with_bad_calls(void (*make)(const Comm& comm, void* send, void* recv)) {
  run_ranks({2}, [make](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    if (rank.index == 0) make(comm, checker.send().data(), checker.recv().data());
    expect_ok(tutti_comm_status(comm, nullptr, 0));
    checker.check({.count = 100});
    check_transfers(checker, comm, {{0, 1, 9}, {1, 0, 70}}, 1, Mode::kBlocking);
  });
}

}  // namespace

TEST_SUITE_BEGIN("arguments");

TEST_CASE("a null pointer is refused by name and the communicator stays usable") {
  with_bad_calls([](const Comm& comm, void* send, void* recv) {
    expect_error(tutti_all_reduce(nullptr, send, recv, 4, TUTTI_F32, TUTTI_SUM, nullptr, nullptr), kInvalid, {"comm"});
    expect_error(tutti_all_reduce(comm, nullptr, recv, 4, TUTTI_F32, TUTTI_SUM, nullptr, nullptr), kInvalid, {"send"});
    expect_error(tutti_all_reduce(comm, send, nullptr, 4, TUTTI_F32, TUTTI_SUM, nullptr, nullptr), kInvalid, {"recv"});
    expect_error(tutti_send(comm, nullptr, 4, TUTTI_F32, 1, nullptr, nullptr), kInvalid, {"null"});
    const std::array<std::size_t, 2> counts{1, 1};
    expect_error(
        tutti_all_to_all_v(comm, send, nullptr, nullptr, recv, counts.data(), nullptr, TUTTI_F32, nullptr, nullptr),
        kInvalid, {"send_counts"});
    expect_error(tutti_comm_info(comm, nullptr), kInvalid, {"info"});
    expect_error(tutti_request_wait(nullptr), kInvalid, {"request"});
    expect_error(tutti_group_submit(nullptr, nullptr), kInvalid, {"group"});
  });
}

TEST_CASE("a bad root or peer is refused with its value") {
  with_bad_calls([](const Comm& comm, void* send, void* recv) {
    expect_error(tutti_broadcast(comm, send, recv, 4, TUTTI_F32, 2, nullptr, nullptr), kInvalid, {"root", "2"});
    expect_error(tutti_reduce(comm, send, recv, 4, TUTTI_F32, TUTTI_SUM, -1, nullptr, nullptr), kInvalid,
                 {"root", "-1"});
    expect_error(tutti_send(comm, send, 4, TUTTI_F32, 7, nullptr, nullptr), kInvalid, {"peer", "7"});
    expect_error(tutti_recv(comm, recv, 4, TUTTI_F32, -3, nullptr, nullptr), kInvalid, {"peer", "-3"});
    expect_error(tutti_send(comm, send, 4, TUTTI_F32, 0, nullptr, nullptr), kInvalid, {"group"});
  });
}

TEST_CASE("a bad type or op is refused with its value") {
  with_bad_calls([](const Comm& comm, void* send, void* recv) {
    expect_error(tutti_all_reduce(comm, send, recv, 4, 14, TUTTI_SUM, nullptr, nullptr), kInvalid, {"type", "14"});
    expect_error(tutti_all_gather(comm, send, recv, 4, -1, nullptr, nullptr), kInvalid, {"type", "-1"});
    expect_error(tutti_all_reduce(comm, send, recv, 4, TUTTI_F32, 8, nullptr, nullptr), kInvalid, {"op", "8"});
    expect_error(tutti_all_reduce(comm, send, recv, 4, TUTTI_F32, TUTTI_NO_OP, nullptr, nullptr), kInvalid, {"op"});
    expect_error(tutti_all_reduce(comm, send, recv, 4, TUTTI_BF16, TUTTI_XOR, nullptr, nullptr), kInvalid,
                 {"xor", "bf16"});
  });
}

TEST_CASE("a count whose bytes overflow is refused") {
  with_bad_calls([](const Comm& comm, void* send, void* recv) {
    constexpr std::size_t kMost = std::numeric_limits<std::size_t>::max();
    expect_error(tutti_all_reduce(comm, send, recv, kMost / 4 + 2, TUTTI_F32, TUTTI_SUM, nullptr, nullptr), kInvalid,
                 {"overflow"});
    expect_error(tutti_all_gather(comm, send, recv, kMost / 2 + 2, TUTTI_U8, nullptr, nullptr), kInvalid, {"overflow"});
    expect_error(tutti_send(comm, send, kMost / 8 + 2, TUTTI_F64, 1, nullptr, nullptr), kInvalid, {"overflow"});
    const std::array<std::size_t, 2> counts{2, 2};
    const std::array<std::size_t, 2> offsets{0, kMost};
    expect_error(tutti_all_to_all_v(comm, send, counts.data(), offsets.data(), recv, counts.data(), nullptr, TUTTI_U8,
                                    nullptr, nullptr),
                 kInvalid, {"overflow"});
  });
}

TEST_CASE("an unknown algorithm is refused with a list of the known ones") {
  with_bad_calls([](const Comm& comm, void* send, void* recv) {
    tutti_options_t options = default_options();
    const auto all_reduce = [&] {
      return tutti_all_reduce(comm, send, recv, 4, TUTTI_F32, TUTTI_SUM, &options, nullptr);
    };
    options.algorithm = "rink";
    expect_error(all_reduce(), kInvalid, {"rink", "ring", "tree", "direct"});
    options.algorithm = "ring";
    options.flags = TUTTI_REPRODUCIBLE;
    expect_error(all_reduce(), TUTTI_ERROR_UNSUPPORTED, {"ring"});
  });
}

TEST_CASE("options that this library does not know are refused") {
  with_bad_calls([](const Comm& comm, void* /*send*/, void* /*recv*/) {
    tutti_options_t options{};
    expect_error(tutti_barrier(comm, &options, nullptr), kInvalid, {"struct_size"});
    options = {.struct_size = sizeof options, .flags = 1U << 20U};
    expect_error(tutti_barrier(comm, &options, nullptr), kInvalid, {"flags"});
    struct {
      tutti_options_t known;
      std::uint64_t newer;
    } grown{{.struct_size = sizeof grown}, 1};
    expect_error(tutti_barrier(comm, &grown.known, nullptr), kInvalid, {});
    options = group_options();
    tutti_request_t* request = nullptr;
    expect_error(tutti_barrier(comm, &options, &request), kInvalid, {"group", "request"});
    expect_ok(tutti_group_discard(options.group));
  });
}

TEST_CASE("creation refuses a bad rank or size at once") {
  run_ranks({1}, [](const Rank& rank) {
    const tutti_id_t id = Comm::share_id(rank);
    tutti_comm_t* comm = nullptr;
    expect_error(tutti_comm_create(&id, 2, 2, nullptr, &comm), kInvalid, {"rank", "2"});
    expect_error(tutti_comm_create(&id, 0, 0, nullptr, &comm), kInvalid, {"size"});
    expect_error(tutti_comm_create(&id, 0, TUTTI_MAX_RANKS + 1, nullptr, &comm), kInvalid, {"65536"});
    expect_error(tutti_comm_create(nullptr, 0, 1, nullptr, &comm), kInvalid, {"id"});
    expect(comm == nullptr, "no handle");
    expect_ok(Comm::create(id, rank, {}, &comm));
    expect_ok(tutti_comm_destroy(comm));
  });
}

TEST_CASE("a group refuses the call after its limit" * doctest::test_suite("large")) {
  if (effort() == Effort::kLight) return skip("a million calls are slow here");
  run_ranks({.ranks = 1, .gpu = false}, [](const Rank& rank) {
    const Comm comm{rank};
    const tutti_options_t options = group_options();
    for (int i = 0; i < TUTTI_MAX_GROUP_CALLS; ++i)
      expect_ok(tutti_send(comm, nullptr, 0, TUTTI_U8, 0, &options, nullptr));
    expect_error(tutti_send(comm, nullptr, 0, TUTTI_U8, 0, &options, nullptr), kInvalid, {"1048576"});
    expect_ok(tutti_group_discard(options.group));
  });
}

TEST_CASE("an in-place reduce-scatter-v is right when its send blocks overlap") {
  run_ranks({2}, [](const Rank& rank) {
    constexpr std::size_t kCount = 400'000;
    constexpr std::array kCounts{kCount, kCount};
    constexpr std::array kOffsets{std::size_t{0}, kCount / 2};
    const Comm comm{rank};
    Buffer buffer{home_memory(rank.world), 8 * kCount};
    std::vector<std::uint32_t> values(2 * kCount);
    std::iota(values.begin(), values.end(), 1);
    buffer.store(values);
    const std::size_t own = kOffsets.at(rank.index);
    expect_ok(tutti_reduce_scatter_v(comm, buffer.data(), kCounts.data(), kOffsets.data(), buffer.data() + (4 * own),
                                     TUTTI_U32, TUTTI_SUM, nullptr, nullptr));
    for (std::size_t i = own; i < own + kCount; ++i) values[i] *= 2;
    expect(buffer.load<std::uint32_t>(values.size()) == values, "the sums of the blocks as they were given");
  });
}

TEST_SUITE_END();
