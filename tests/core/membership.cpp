// Splits and windows are collectives like any other, and a shrink is checked among its survivors.
#include <doctest/doctest.h>
#include <unistd.h>

#include <csignal>
#include <string_view>
#include <thread>

#include "tests/support/failure_checks.hpp"
#include "tests/support/log_lines.hpp"

using namespace tutti::test;

namespace {

enum class CallKind : std::uint8_t { kSplit, kWindow, kAllReduce };

tutti_status_t make_call(CallKind kind, const Comm& comm, Buffer& memory) {
  tutti_comm_t* child = nullptr;
  tutti_window_t* window = nullptr;
  if (kind == CallKind::kWindow) return tutti_window_register(comm, memory.data(), 4096, &window);
  if (kind == CallKind::kAllReduce)
    return tutti_all_reduce(comm, memory.data(), memory.data(), 10, TUTTI_I32, TUTTI_SUM, nullptr, nullptr);
  const tutti_status_t status = tutti_comm_split(comm, 0, 0, nullptr, &child);
  const Comm owned{child};
  return status;
}

const char* name_of(CallKind kind) {
  return std::array{"split", "window_register", "all_reduce"}.at(static_cast<std::size_t>(kind));
}

tutti_status_t shrink_without(const Comm& comm, const std::vector<std::int32_t>& lost, tutti_comm_t** child) {
  return tutti_comm_shrink(comm, lost.data(), static_cast<std::int32_t>(lost.size()), nullptr, child);
}

void expect_working_shrink(const Rank& rank, const Comm& comm, const std::vector<std::int32_t>& lost) {
  tutti_comm_t* handle = nullptr;
  expect_ok(shrink_without(comm, lost, &handle));
  const Comm child{handle};
  expect(child.info().size == rank.size - std::ssize(lost), "a child of the survivors");
  Checker{rank, child, 4096}.check({.count = 100});
}

/// While the result lives, a rank of this process that leads a split or a shrink is slow to hand out the child's id.
LogListener slow_down_leader() {
  return {TUTTI_LOG_INFO, [](std::int32_t /*level*/, std::string_view text) {
            if (text.starts_with("meeting point at")) sleep_ms(600);
          }};
}

}  // namespace

TEST_SUITE_BEGIN("sequence");

TEST_CASE("a split and a window and a collective never pass for one another") {
  for (const auto& [usual, odd] :
       {std::pair{CallKind::kSplit, CallKind::kWindow}, std::pair{CallKind::kSplit, CallKind::kAllReduce},
        std::pair{CallKind::kAllReduce, CallKind::kWindow}}) {
    run_ranks({scaled(3, 6, 6)}, [usual = usual, odd = odd](const Rank& rank) {
      const Comm comm{rank};
      Buffer memory{window_memory(rank.world), 4096};
      expect_ok(make_call(CallKind::kAllReduce, comm, memory));
      rank.barrier();
      const std::int64_t start = now_ms();
      expect_error(make_call(rank.index == rank.size - 1 ? odd : usual, comm, memory), TUTTI_ERROR_MISMATCH, {});
      expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH,
                            {name_of(usual), name_of(odd), "#2", rank_name(rank.size - 1)});
      rank.barrier();
    });
  }
}

TEST_CASE("a split that overtakes a collective on one rank is named") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    Buffer memory{home_memory(rank.world), 4096};
    tutti_request_t* request = nullptr;
    if (rank.index == 0) expect_ok(tutti_barrier(comm, nullptr, &request));
    expect_error(make_call(CallKind::kSplit, comm, memory), TUTTI_ERROR_MISMATCH, {"rank 0", "rank 1", "split #1"});
    if (request != nullptr) expect_error(tutti_request_wait(request), TUTTI_ERROR_MISMATCH, {});
    rank.barrier();
  });
}

TEST_CASE("a split in the place of a replayed collective is named") {
  run_ranks({.ranks = 2, .gpu = true, .processes = true}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    const Trial trial = checker.prepare({.count = 100});
    const Graph graph{checker.stream(), false,
                      [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
    graph.launch(checker.stream());
    expect_ok(make_call(CallKind::kSplit, comm, checker.send()));
    expect_ok(tutti_comm_flush(comm));
    rank.barrier();
    const std::int64_t start = now_ms();
    if (rank.index == 0) graph.launch(checker.stream());
    if (rank.index == 1) expect_error(make_call(CallKind::kSplit, comm, checker.send()), TUTTI_ERROR_MISMATCH, {});
    expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH, {"split", "all_reduce"});
    rank.barrier();
  });
}

TEST_CASE("a rank that is through with a split may call or abort the parent before the others are") {
  for (const bool aborts : {false, true}) {
    run_ranks({.ranks = 3, .processes = true}, [aborts](const Rank& rank) {
      const Comm comm{rank};
      const LogListener slow_leader = slow_down_leader();
      tutti_comm_t* handle = nullptr;
      expect_ok(tutti_comm_split(comm, rank.index == 2 ? TUTTI_NO_COLOR : 0, 0, nullptr, &handle));
      const Comm child{handle};
      if (!aborts) expect_ok(tutti_barrier(comm, nullptr, nullptr));
      if (aborts && rank.index == 2) {
        sleep_ms(200);
        expect_ok(tutti_comm_abort(comm));
      }
      if (rank.index != 2) expect_ok(tutti_barrier(child, nullptr, nullptr));
      rank.barrier();
    });
  }
}

TEST_CASE("a refused split or window leaves the ranks in step") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    Buffer memory{window_memory(rank.world), 4096};
    tutti_comm_t* child = nullptr;
    tutti_window_t* window = nullptr;
    if (rank.index == 1)
      expect_error(tutti_comm_split(comm, -7, 0, nullptr, &child), TUTTI_ERROR_INVALID_ARGUMENT, {"color"});
    expect_error(tutti_window_register(comm, rank.index == 2 ? static_cast<void*>(&window) : memory.data(), 8, &window),
                 TUTTI_ERROR_INVALID_ARGUMENT, {"rank 2"});
    for (const CallKind kind : {CallKind::kSplit, CallKind::kWindow, CallKind::kAllReduce})
      expect_ok(make_call(kind, comm, memory));
  });
}

TEST_CASE("one rank's failure before it can join reaches the others at once") {
  for (const tutti_param_t bad_setting :
       {tutti_param_t{"TUTTI_TUNING_FILE", "/nowhere/t"}, tutti_param_t{"TUTTI_LOG", "nowhere"}}) {
    run_ranks({3}, [bad_setting](const Rank& rank) {
      const tutti_id_t id = Comm::share_id(rank);
      const std::int64_t start = now_ms();
      tutti_comm_t* comm = nullptr;
      const CommOptions options{.settings = std::vector(rank.index == 1 ? 1 : 0, bad_setting)};
      expect_error(Comm::create(id, rank, options, &comm), TUTTI_ERROR_INVALID_ARGUMENT,
                   {bad_setting.key, "nowhere", rank.index == 1 ? "" : "rank 1"});
      expect(now_ms() - start <= kPromptMs, "a prompt report");
    });
  }
}

TEST_CASE("a caller's text stays text in an error") {
  run_ranks({1}, [](const Rank& rank) {
    const Comm comm{rank};
    tutti_options_t options = default_options();
    options.algorithm = "{0}%n\n\x1b[2J\xff";
    expect_error(tutti_barrier(comm, &options, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {R"({0}%n\n\x1b[2J\xff)"});
  });
}

TEST_CASE("one rank's failure in a split reaches the others at once") {
  for (const tutti_param_t bad_setting :
       {tutti_param_t{"TUTTI_INTERFACE", "nowhere"}, tutti_param_t{"TUTTI_TRACE", "/nowhere/t"}}) {
    for (const int victim : {0, 2}) {
      run_ranks({3}, [bad_setting, victim](const Rank& rank) {
        const Comm comm{rank};
        const tutti_comm_config_t config{
            .struct_size = sizeof config, .settings = &bad_setting, .setting_count = rank.index == victim ? 1U : 0U};
        rank.barrier();
        const std::int64_t start = now_ms();
        tutti_comm_t* handle = nullptr;
        const tutti_status_t status = tutti_comm_split(comm, 0, 0, &config, &handle);
        const Comm child{handle};
        expect_error(status == TUTTI_OK ? tutti_barrier(child, nullptr, nullptr) : status, TUTTI_ERROR_SYSTEM,
                     {"nowhere"});
        expect_sticky_failure(comm, start, TUTTI_ERROR_SYSTEM, {"nowhere"});
        rank.barrier();
      });
    }
  }
}

TEST_CASE("survivors that name different ranks as lost are told both lists and can try again") {
  for (const int also_lost : {0, 2}) {  // With 0, they also disagree on who leads.
    run_ranks({4}, [also_lost](const Rank& rank) {
      const Comm comm{rank};
      rank.barrier();
      const std::int64_t start = now_ms();
      tutti_comm_t* child = nullptr;
      if (rank.index != 3) {
        expect_error(shrink_without(comm, rank.index == 1 ? std::vector{3, also_lost} : std::vector{3}, &child),
                     TUTTI_ERROR_MISMATCH, {"rank 1", "[3]", "[" + std::to_string(also_lost) + ", 3]"});
        expect(now_ms() - start <= kPromptMs, "a prompt report");
      }
      rank.barrier();
      if (rank.index != 3) expect_working_shrink(rank, comm, {3});
      rank.barrier();
    });
  }
}

TEST_CASE("survivors that correct their lists at their own pace come together") {
  run_ranks({.ranks = 5, .gpu = false}, [](const Rank& rank) {
    const Comm comm{rank};
    for (int round = 0; round < scaled(5, 30, 300) && rank.index != 4; ++round) {
      // One rank starts with one more in its list, and all try the right list until it works.
      Random shared{static_cast<std::uint64_t>(round)};
      const int mistaken = shared.below(4);
      std::vector<std::int32_t> lost{4};
      if (rank.index == mistaken) lost.push_back((mistaken + 1 + shared.below(3)) % 4);
      Random own{(10U * round) + rank.index};
      tutti_comm_t* handle = nullptr;
      for (int attempt = 0; handle == nullptr; ++attempt, lost = {4}) {
        sleep_ms(own.one_in(2) ? 0 : own.below(3));
        const tutti_status_t status = shrink_without(comm, lost, &handle);
        if (status != TUTTI_OK) expect_error(status, TUTTI_ERROR_MISMATCH, {"the same list"});
        expect(attempt < 5, "few attempts");
      }
      const Comm child{handle};
      expect(child.info().size == 4, "all four survivors");
      expect_ok(tutti_barrier(child, nullptr, nullptr));
    }
    rank.barrier();
  });
}

TEST_CASE("a rank that the survivors have left out cannot fail their shrink and is told so") {
  run_ranks({3}, [](const Rank& rank) {
    const Comm comm{rank};
    tutti_comm_t* child = nullptr;
    if (rank.index == 0) expect_ok(tutti_comm_abort(comm));
    while (tutti_comm_status(comm, nullptr, 0) == TUTTI_OK) sleep_ms(1);
    if (rank.index != 2) expect_working_shrink(rank, comm, {2});
    rank.barrier();
    if (rank.index == 2) expect_error(shrink_without(comm, {}, &child), TUTTI_ERROR_MISMATCH, {"[2]", "[]"});
    rank.barrier();
  });
}

TEST_CASE("a healthy communicator can be shrunk several times with different lists") {
  run_ranks({.ranks = 4, .gpu = false}, [](const Rank& rank) {
    const Comm comm{rank};
    for (const int left_out : {0, 3, 1, 1, 2, 0, 0, 2}) {
      if (rank.index == left_out) continue;
      tutti_comm_t* handle = nullptr;
      expect_ok(shrink_without(comm, {left_out}, &handle));
      const Comm child{handle};
      expect(child.info().rank == rank.index - (rank.index > left_out ? 1 : 0), "the old order");
      expect_ok(tutti_barrier(child, nullptr, nullptr));
    }
    rank.barrier();
  });
}

TEST_CASE("a survivor that dies after it has agreed to a shrink is named at once") {
  run_ranks({.ranks = 4, .gpu = false, .processes = true, .mortal = 1}, [](const Rank& rank) {
    const Comm comm{rank};
    rank.barrier();
    if (rank.index == 3) return;
    const LogListener slow_leader = slow_down_leader();
    const std::jthread killer{[&] {
      sleep_ms(200);
      if (rank.index == rank.world.mortal) kill(getpid(), SIGKILL);
    }};
    const std::int64_t start = now_ms();
    tutti_comm_t* child = nullptr;
    expect_error(shrink_without(comm, {3}, &child), TUTTI_ERROR_PEER_LOST, {"rank 1"});
    expect(now_ms() - start <= kPromptMs, "a prompt report");
    expect_working_shrink(rank, comm, {1, 3});
  });
}

TEST_CASE("a survivor that dies before it shrinks is named at once") {
  for (const int mortal : {0, 2}) {
    run_ranks({.ranks = 4, .gpu = false, .processes = true, .mortal = mortal}, [](const Rank& rank) {
      Comm comm{rank};
      rank.barrier();
      if (rank.index == 3) return;
      if (rank.index == rank.world.mortal) kill(getpid(), SIGKILL);
      const std::int64_t start = now_ms();
      tutti_comm_t* child = nullptr;
      expect_error(shrink_without(comm, {3}, &child), TUTTI_ERROR_PEER_LOST, {rank_name(rank.world.mortal)});
      expect(now_ms() - start <= kPromptMs, "a prompt report");
      expect_working_shrink(rank, comm, {rank.world.mortal, 3});
    });
  }
}

TEST_CASE("a refused group sends nothing on any of its communicators") {
  run_ranks({2}, [](const Rank& rank) {
    const std::array comms{Comm{rank}, Comm{rank}};
    Checker checker{rank, comms[0], 4096};
    if (rank.index == 0) {
      const tutti_options_t options = group_options();
      expect_ok(checker.prepare({.count = 7}).start(comms[0], options, nullptr));
      expect_ok(tutti_send(comms[1], checker.send().data(), 1, TUTTI_U8, 0, &options, nullptr));
      expect_error(tutti_group_submit(options.group, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"itself"});
    }
    for (const Comm& comm : comms) Checker{rank, comm, 4096}.check({.count = 100});
  });
}

TEST_CASE("a group that fails on one communicator leaves no peer waiting on another") {
  run_ranks({2}, [](const Rank& rank) {
    const std::array comms{Comm{rank}, Comm{rank}};
    rank.barrier();
    const std::int64_t start = now_ms();
    if (rank.index == 0) {
      const tutti_options_t options = group_options();
      for (const Comm& comm : comms) expect_ok(tutti_barrier(comm, &options, nullptr));
      expect_ok(tutti_comm_abort(comms[0]));
      expect_error(tutti_group_submit(options.group, nullptr), TUTTI_ERROR_ABORTED, {"rank 0"});
    } else {
      expect_error(tutti_barrier(comms[1], nullptr, nullptr), TUTTI_ERROR_ABORTED, {"rank 0"});
    }
    expect_sticky_failure(comms[1], start, TUTTI_ERROR_ABORTED, {"rank 0"});
    rank.barrier();
  });
}

TEST_SUITE_END();
