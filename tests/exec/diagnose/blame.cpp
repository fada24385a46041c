#include <doctest/doctest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string>
#include <string_view>

#include "tests/exec/diagnose/workload.hpp"
#include "tests/support/failure_checks.hpp"

using namespace tutti::test;

namespace {

/// Collective. Creation and the first calls must fit in the timeout too, so this times a rehearsal of them.
template <typename Rehearse>
std::int32_t stall_timeout_ms(const Rank& rank, const Rehearse& rehearse) {
  rank.barrier();
  const std::int64_t start = now_ms();
  rehearse();
  rank.barrier();
  if (rank.index == 0) Rank::shared(2) = std::max<std::int64_t>(1000, 3 * (now_ms() - start));
  rank.barrier();
  return static_cast<std::int32_t>(Rank::shared(2));
}

std::int32_t stall_timeout_ms(const Rank& rank) {
  return stall_timeout_ms(rank, [&] { expect_ok(tutti_barrier(Comm{rank}, nullptr, nullptr)); });
}

/// The text may quote an earlier error, so its last advice counts.
void expect_blame(tutti_status_t status, int job_rank, Where where = Where::current()) {
  expect_error(status, TUTTI_ERROR_TIMEOUT, {}, where);
  const std::string_view text = tutti_last_error();
  const std::string advice = fmt::format("Look at job rank {}, process {} on ", job_rank, Rank::shared(0).load());
  const std::size_t last = text.rfind("Look at");
  expect(last != std::string_view::npos && text.substr(last).starts_with(advice),
         advice + "... in: " + std::string{text}, where);
}

}  // namespace

TEST_SUITE_BEGIN("blame");

TEST_CASE("every rank's timeout names the one that has stalled, whatever the ranks between them do") {
  for (const std::uint64_t seed : seeds_of_sweep(2)) {
    const Scenario scenario{seed};
    INFO(scenario.describe());
    run_ranks(scenario.world, [scenario](const Rank& rank) {
      Workload work{scenario, rank,
                    stall_timeout_ms(rank, [&] { expect_ok(Workload{scenario, rank, 60'000}.step()); })};
      expect_ok(work.step());
      if (rank.index == scenario.culprit) Rank::shared(0) = getpid();
      rank.barrier();
      if (rank.index != scenario.culprit) {
        // A rank that only sends gets some steps ahead.
        tutti_status_t status = TUTTI_OK;
        while (status == TUTTI_OK) status = work.step();
        expect_blame(status, scenario.culprit);
      }
      rank.barrier();
    });
  }
}

TEST_CASE("a timeout leads through a split and a pending request to a rank of another communicator") {
  run_ranks({4}, [](const Rank& rank) {
    const Comm world{rank};
    const auto split = [&](bool joins, std::int32_t timeout_ms) {
      const tutti_comm_config_t config{.struct_size = sizeof config, .timeout_ms = timeout_ms};
      tutti_comm_t* child = nullptr;
      expect_ok(tutti_comm_split(world, joins ? 0 : TUTTI_NO_COLOR, 0, &config, &child));
      return Comm{child};
    };
    const Comm first = split(rank.index < 2, stall_timeout_ms(rank));
    const Comm second = split(rank.index == 1 || rank.index == 3, 0);
    if (rank.index == 3) Rank::shared(0) = getpid();
    Buffer buffer{home_memory(rank.world), 64};
    rank.barrier();
    if (rank.index == 0) {
      expect_blame(tutti_barrier(first, nullptr, nullptr), 3);
      expect_words(tutti_last_error(), {"from rank 1, which is now in split", "on communicator", "for job rank 3"});
    }
    tutti_request_t* pending = nullptr;
    // Rank 2 is idle too, but holds nobody up. A GPU's kernels do not know whether the caller waits for them.
    if (rank.index == 1 && !rank.world.gpu)
      expect_ok(tutti_recv(world, buffer.data(), 8, TUTTI_U8, 2, nullptr, &pending));
    if (rank.index == 0) Rank::shared(1) = 1;
    while (rank.index >= 2 && Rank::shared(1) == 0 && tutti_comm_status(world, nullptr, 0) == TUTTI_OK) sleep_ms(5);
    if (rank.index % 2 == 1) {
      tutti_comm_t* none = nullptr;
      expect_ok(tutti_comm_split(second, TUTTI_NO_COLOR, 0, nullptr, &none));
    }
    if (rank.index == 2 && !rank.world.gpu)
      expect_ok(tutti_send(world, buffer.data(), 8, TUTTI_U8, 1, nullptr, nullptr));
    if (pending != nullptr) expect_ok(tutti_request_wait(pending));
    rank.barrier();
  });
}

TEST_CASE("a stopped rank is named by its process") {
  run_ranks({.ranks = 4, .gpu = false, .processes = true, .machines = 1}, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = stall_timeout_ms(rank)}};
    Checker checker{rank, comm, 1 << 18};
    const Call call{.count = 65536, .algorithm = "ring"};
    checker.check(call);
    if (rank.index == 1) Rank::shared(0) = getpid();
    rank.barrier();
    if (rank.index == 1) {
      expect(std::raise(SIGSTOP) == 0, "a stop");
    } else {
      const tutti_status_t status = checker.run(checker.prepare(call), Mode::kBlocking);
      if (++Rank::shared(1) == 3) kill(static_cast<pid_t>(Rank::shared(0)), SIGCONT);
      expect_blame(status, 1);
      expect_words(tutti_last_error(), {"rank 1, which does not answer"});
    }
    rank.barrier();
  });
}

TEST_CASE("ranks that call two communicators in opposite orders are told of the cycle") {
  run_ranks({.ranks = 2, .gpu = false}, [](const Rank& rank) {
    const std::array<Comm, 2> comms{Comm{rank, {.timeout_ms = stall_timeout_ms(rank)}},
                                    Comm{rank, {.timeout_ms = stall_timeout_ms(rank)}}};
    expect_error(tutti_barrier(comms.at(rank.index), nullptr, nullptr), TUTTI_ERROR_TIMEOUT,
                 {"on communicator", "a cycle"});
    rank.barrier();
  });
}

TEST_CASE("a mismatch keeps both values behind thousands of queued calls") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    Buffer buffer{home_memory(rank.world), 4096};
    const auto reduce = [&](std::size_t count, const tutti_options_t* options) {
      return tutti_all_reduce(comm, buffer.data(), buffer.data(), count, TUTTI_U32, TUTTI_SUM, options, nullptr);
    };
    expect_ok(reduce(13, nullptr));
    const tutti_options_t options = group_options();
    for (int i = 0; i < 5000; ++i) expect_ok(reduce(i == 0 && rank.index == 1 ? 77 : 13, &options));
    expect_error(tutti_group_submit(options.group, nullptr), TUTTI_ERROR_MISMATCH, {"#2 (count 13", "#2 (count 77"});
    rank.barrier();
  });
}

TEST_CASE("a mismatch keeps both values among parameters that are longer than an error's text") {
  for (const std::size_t length : {10, 20'000}) {
    run_ranks({2}, [length](const Rank& rank) {
      const Comm comm{rank};
      Buffer buffer{home_memory(rank.world), 64};
      const std::string filler(length, 'x');
      const auto params = std::to_array<tutti_param_t>({{"block_size", filler.c_str()},
                                                        {"mode", "stochastic"},
                                                        {"seed", rank.index == 0 ? "13" : "77"},
                                                        {"tail", filler.c_str()}});
      const tutti_options_t options{
          .struct_size = sizeof options, .params = params.data(), .param_count = params.size()};
      expect_error(tutti_all_reduce(comm, buffer.data(), buffer.data(), 1, TUTTI_U32, TUTTI_SUM, &options, nullptr),
                   TUTTI_ERROR_MISMATCH, {"seed=13", "seed=77", "same order"});
      rank.barrier();
    });
  }
}

TEST_SUITE_END();
