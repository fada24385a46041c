#include <doctest/doctest.h>

#include "tests/support/failure_checks.hpp"
#include "tests/support/paths.hpp"

using namespace tutti::test;
using enum Collective;

namespace {

/// The last rank makes the `odd` call and all others the `usual` one, on new links or on ones that are connected.
void check_mismatch(const Rank& rank, const Call& usual, const Call& odd, std::initializer_list<std::string_view> words,
                    bool connected, Where where = Where::current()) {
  const Comm comm{rank};
  Checker checker{rank, comm, 2 << 20};
  if (connected) {
    checker.check(usual, where);
    checker.check(odd, where);
  }
  const Trial trial = checker.prepare(rank.index == rank.size - 1 ? odd : usual);
  rank.barrier();
  const std::int64_t start = now_ms();
  const tutti_status_t status = checker.run(trial, connected ? Mode::kStream : Mode::kBlocking);
  if (rank.size == 2) expect_error(status, TUTTI_ERROR_MISMATCH, words, where);
  expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH, words, where);
  expect_words(comm.failure_text(), {rank_name(rank.size - 1)}, where);
  if (rank.size == 2) expect_words(comm.failure_text(), {"rank 0"}, where);
  trial.verify_bounds(where);
  rank.barrier();
}

template <class Body>
void in_each_setting(const Body& body) {
  run_ranks({2}, [body](const Rank& rank) { body(rank, true); });
  run_ranks({3}, [body](const Rank& rank) { body(rank, false); });
}

void check_transfer_mismatch(const Rank& rank, std::size_t sent, std::size_t expected) {
  const Comm comm{rank};
  Checker checker{rank, comm, 2 << 20};
  Image guards;
  guards.cover(std::max(sent, expected));
  checker.recv().write(guards);
  rank.barrier();
  const std::int64_t start = now_ms();
  const std::string sent_text = std::to_string(sent);
  const std::string expected_text = std::to_string(expected);
  if (rank.index == 0) tutti_send(comm, checker.send().data(), sent, TUTTI_U8, 1, nullptr, nullptr);
  if (rank.index == 1) {
    expect_error(tutti_recv(comm, checker.recv().data(), expected, TUTTI_U8, 0, nullptr, nullptr), TUTTI_ERROR_MISMATCH,
                 {});
  }
  expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH, {"rank 0", "rank 1", sent_text, expected_text});
  checker.recv().store(Bytes(expected, std::byte{0xA5}));
  expect(!checker.recv().difference(guards), "nothing past the receive buffer");
  rank.barrier();
}

void check_creation_mismatch(const Rank& rank, const CommOptions& options,
                             std::initializer_list<std::string_view> words) {
  const tutti_id_t id = Comm::share_id(rank);
  const std::int64_t start = now_ms();
  tutti_comm_t* comm = nullptr;
  expect_error(Comm::create(id, rank, options, &comm), TUTTI_ERROR_MISMATCH, words);
  expect(comm == nullptr && now_ms() - start <= kPromptMs, "no handle, and a prompt report");
}

}  // namespace

TEST_SUITE_BEGIN("mismatches");

TEST_CASE("different counts are named") {
  in_each_setting([](const Rank& rank, bool connected) {
    check_mismatch(rank, {.count = 409600}, {.count = 409598}, {"409600", "409598"}, connected);
    check_mismatch(rank, {.count = 5}, {.count = 0}, {"5", "0"}, connected);
  });
}

TEST_CASE("different counts are named by every variant and nothing is overrun") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    for (const std::string& variant : Checker{rank, comm, 0}.variants({.count = 9000})) {
      check_mismatch(rank, {.count = 9000, .algorithm = variant}, {.count = 1234, .algorithm = variant},
                     {"9000", "1234"}, true);
    }
  });
}

TEST_CASE("different types and ops are named") {
  in_each_setting([](const Rank& rank, bool connected) {
    check_mismatch(rank, {.count = 100}, {.count = 100, .dtype = TUTTI_I32}, {"f32", "i32"}, connected);
    check_mismatch(rank, {.count = 100}, {.count = 100, .op = TUTTI_MAX}, {"sum", "max"}, connected);
  });
}

TEST_CASE("different collectives are named") {
  in_each_setting([](const Rank& rank, bool connected) {
    check_mismatch(rank, {.count = 100}, {.collective = kAllGather, .count = 100}, {"all-reduce", "all-gather"},
                   connected);
    check_mismatch(rank, {.collective = kBarrier}, {.collective = kBroadcast, .count = 9}, {"barrier", "broadcast"},
                   connected);
  });
}

TEST_CASE("different roots are named even where two ranks both claim to be the root") {
  in_each_setting([](const Rank& rank, bool connected) {
    const int last = rank.size - 1;
    const std::string claim = "root " + std::to_string(last);
    check_mismatch(rank, {.collective = kBroadcast, .count = 9}, {.collective = kBroadcast, .count = 9, .root = last},
                   {"root 0", claim}, connected);
    check_mismatch(rank, {.collective = kReduce, .count = 9, .root = last}, {.collective = kReduce, .count = 9},
                   {"root 0", claim}, connected);
  });
}

TEST_CASE("different algorithms are named whether asked for or chosen by size") {
  in_each_setting([](const Rank& rank, bool connected) {
    check_mismatch(rank, {.count = 100, .algorithm = "ring/pipelined"}, {.count = 100, .algorithm = "direct/one_shot"},
                   {"ring", "direct"}, connected);
    check_mismatch(rank, {.count = 100, .algorithm = "ring/pipelined"}, {.count = 100, .algorithm = "tree/pipelined"},
                   {"ring", "tree"}, connected);
    check_mismatch(rank, {.count = 12}, {.count = 500000}, {"12", "500000"}, connected);
  });
}

TEST_CASE("an all-to-all-v cell on which two ranks disagree is named with both sizes") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm listing{rank};
    Call call{.collective = kAllToAllV, .dtype = TUTTI_U8};
    for (const std::string& variant : Checker{rank, listing, 0}.variants(call)) {
      for (const auto& [sent, expected] : {std::pair{7777U, 4321U}, {0, 555}, {555, 0}}) {
        const Comm comm{rank};
        Checker checker{rank, comm, 1 << 16};
        Matrix counts(3, std::vector<std::size_t>(3, 100));
        counts[2][1] = rank.index == 2 ? sent : expected;
        call.algorithm = variant;
        call.matrix = &counts;
        const Trial trial = checker.prepare(call);
        rank.barrier();
        const std::int64_t start = now_ms();
        const tutti_status_t status = checker.run(trial, Mode::kBlocking);
        if (rank.index == 1) expect_error(status, TUTTI_ERROR_MISMATCH, {});
        expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH,
                              {"rank 1", "rank 2", std::to_string(sent), std::to_string(expected)});
        trial.verify_bounds();
        rank.barrier();
      }
    }
  });
}

TEST_CASE("a send and a receive of different sizes are named") {
  run_ranks({3}, [](const Rank& rank) {
    check_transfer_mismatch(rank, 0, 5);
    check_transfer_mismatch(rank, 5, 0);
    check_transfer_mismatch(rank, 1638400, 1638392);
    check_transfer_mismatch(rank, 12, 700000);
  });
}

TEST_CASE("a setting or a module set that differs on one rank is refused by name") {
  run_ranks({3}, [](const Rank& rank) {
    check_creation_mismatch(rank, {.settings = {{"TUTTI_ALGORITHM", rank.index == 2 ? "tree" : "ring"}}},
                            {"TUTTI_ALGORITHM", "rank 2", "ring", "tree"});
    tutti_registry_t* registry = nullptr;
    expect_ok(tutti_registry_create(TUTTI_REGISTRY_EMPTY, &registry));
    expect_ok(tutti_registry_add_path(registry, (build_folder() + "/algos/ring.so").c_str()));
    check_creation_mismatch(rank, {.registry = rank.index == 1 ? registry : nullptr},
                            {"module alltoallv", "rank 0", "rank 1"});
    expect_ok(tutti_registry_destroy(registry));
  });
}

TEST_CASE("a setting that is misspelt or out of range is refused by name") {
  run_ranks({1}, [](const Rank& rank) {
    const tutti_id_t id = Comm::share_id(rank);
    tutti_comm_t* comm = nullptr;
    expect_error(Comm::create(id, rank, {.settings = {{"TUTTI_ALGORITM", "ring"}}}, &comm),
                 TUTTI_ERROR_INVALID_ARGUMENT, {"TUTTI_ALGORITM"});
    expect_error(Comm::create(id, rank, {.settings = {{"TUTTI_MAX_CHANNELS", "-4"}}}, &comm),
                 TUTTI_ERROR_INVALID_ARGUMENT, {"TUTTI_MAX_CHANNELS", "-4"});
    expect_ok(Comm::create(id, rank, {.settings = {{"TUTTI_ALGORITHM", " Ring "}}}, &comm));
    expect_ok(tutti_comm_destroy(comm));
  });
}

TEST_SUITE_END();
