#include <doctest/doctest.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "tests/support/failure_checks.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/reserved_port.hpp"

using namespace tutti::test;

namespace {

constexpr const char* kStatusToken = "00112233445566778899aabbccddeeff";
World launched_job() { return {.ranks = 4, .gpu = false, .processes = true, .machines = 1}; }

std::string job_root() { return fmt::format("127.0.0.1:{}", Rank::shared(0).load()); }

/// The world's ranks from `ranks` on stay out.
Comm launch(const Rank& rank, int ranks = 4) {
  const ReservedPort reserved;
  if (rank.index == 0) Rank::shared(0) = reserved.port();
  rank.barrier();
  if (rank.index >= ranks) return Comm{nullptr};
  const std::string root = job_root();
  const std::string index = std::to_string(rank.index);
  const std::string size = std::to_string(ranks);
  const auto settings = std::to_array<tutti_param_t>({{"TUTTI_ROOT", root.c_str()},
                                                      {"TUTTI_TOKEN", kStatusToken},
                                                      {"TUTTI_RANK", index.c_str()},
                                                      {"TUTTI_SIZE", size.c_str()}});
  const tutti_comm_config_t config{.struct_size = sizeof config,
                                   .home = TUTTI_HOME_HOST,
                                   .timeout_ms = 60'000,
                                   .settings = settings.data(),
                                   .setting_count = settings.size()};
  tutti_comm_t* handle = nullptr;
  expect_ok(tutti_comm_create_from_env(&config, &handle));
  return Comm{handle};
}

Comm split_off(const Comm& parent, bool joins) {
  tutti_comm_t* child = nullptr;
  expect_ok(tutti_comm_split(parent, joins ? 0 : TUTTI_NO_COLOR, 0, nullptr, &child));
  return Comm{child};
}

std::string run_status(const std::string& arguments = job_root()) {
  const std::string command =
      fmt::format("TUTTI_TOKEN={} '{}/tools/tutti' status {} 2>&1", kStatusToken, build_folder(), arguments);
  FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): the test's own command.
  expect(pipe != nullptr, command);
  std::string output;
  for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
  pclose(pipe);
  return output;
}

/// The other ranks may take a while to get stuck.
std::string await_status(const std::string& finding, const std::string& arguments = job_root(),
                         Where where = Where::current()) {
  for (const std::int64_t start = now_ms();; sleep_ms(50)) {
    std::string output = run_status(arguments);
    if (output.find(finding) != std::string::npos) return output;
    expect(now_ms() - start < 20'000, fmt::format("'{}' in: {}", finding, output), where);
  }
}

}  // namespace

TEST_SUITE_BEGIN("status");

TEST_CASE("status follows waits across splits, with and without the first communicator") {
  for (const bool keeps_world : {true, false}) {
    run_ranks(launched_job(), [keeps_world](const Rank& rank) {
      Comm world = launch(rank);
      const Comm first = split_off(world, rank.index < 2);
      const Comm second = split_off(world, rank.index == 1 || rank.index == 2);
      const Comm apart = split_off(world, rank.index == 3);
      if (!keeps_world) world.destroy();
      rank.barrier();
      if (rank.index == 2) {
        const std::string output = await_status("rank 2 holds up ranks 0-1: it is in no call");
        expect_words(output, {"has ranks 0-1", "has ranks 1-2", "has rank 3", "rank 3 is in no call",
                              "no rank is always late", fmt::format("Look at process {} on", getpid())});
        expect(output.find("rank 1 holds up") == std::string::npos, output);

        const nlohmann::json job = nlohmann::json::parse(run_status(job_root() + " --json --timeout-ms 20000"));
        expect(job.at("communicators").size() == (keeps_world ? 4 : 3) && job.at("job_ranks").size() == 4, job.dump());
        expect(job.at("size") == (keeps_world ? 4 : 2) && job.at("ranks").size() == job.at("size"), "the keys of 0.1");
        const nlohmann::json& entry = job.at("ranks").at(1);
        expect(entry.at("rank") == 1 && entry.at("answered") == true && entry.at("report").at("rank") == 1,
               entry.dump());
        // No local socket has this spelling, so it takes the way of a caller on another machine.
        await_status("rank 2 holds up ranks 0-1", fmt::format("localhost:{}", Rank::shared(0).load()));
        await_status("rank 2 holds up ranks 0-1", entry.at("report").at("status_address"));
      }
      if (second != nullptr) expect_ok(tutti_barrier(second, nullptr, nullptr));
      if (first != nullptr) expect_ok(tutti_barrier(first, nullptr, nullptr));
      rank.barrier();
    });
  }
}

TEST_CASE("status shows only the job whose token it has, where a process is in two") {
  run_ranks(launched_job(), [](const Rank& rank) {
    const Comm other{rank, {.settings = {{"TUTTI_TOKEN", "another job's"}}}};
    const Comm world = launch(rank);
    rank.barrier();
    if (rank.index == 0) {
      const std::string output = run_status(job_root() + " --json --timeout-ms 20000");
      const nlohmann::json job = nlohmann::json::parse(output, nullptr, false);
      expect(job.is_object() && job.at("communicators").size() == 1 && job.at("job_ranks").size() == 4, output);
    }
    rank.barrier();
  });
}

TEST_CASE("status finds a job that has shrunk without rank 0, and names ranks as they were launched") {
  World world = launched_job();
  world.mortal = 0;
  run_ranks(world, [](const Rank& rank) {
    Comm first = launch(rank);
    rank.barrier();
    if (rank.index == 0) expect(std::raise(SIGKILL) == 0, "a death");
    expect_error(tutti_barrier(first, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 0"});
    const std::int32_t lost = 0;
    tutti_comm_t* handle = nullptr;
    expect_ok(tutti_comm_shrink(first, &lost, 1, nullptr, &handle));
    const Comm survivors{handle};
    first.destroy();
    if (rank.index == 2) expect_words(await_status("rank 2 holds up ranks 1, 3"), {"rank 0 is gone"});
    expect_ok(tutti_barrier(survivors, nullptr, nullptr));
    rank.barrier();
  });
}

TEST_CASE("status follows a job through a recovery and a growth, and a replacement takes the lost rank's number") {
  World world = launched_job();
  world.ranks = 5;
  world.mortal = 1;
  run_ranks(world, [](const Rank& rank) {
    const tutti_id_t id = Comm::share_id(rank);
    Comm first = launch(rank);
    rank.barrier();
    if (rank.index == 1) expect(std::raise(SIGKILL) == 0, "a death");
    tutti_comm_t* handle = nullptr;
    if (first != nullptr) {
      expect_error(tutti_barrier(first, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 1"});
      expect_ok(tutti_comm_recover(first, nullptr, &handle));
      const Comm survivors{handle};
      expect_ok(tutti_comm_grow(survivors, &id, 1, nullptr, &handle));
    } else {
      expect_ok(Comm::create(id, {3, 4, rank.world}, {.settings = {{"TUTTI_TOKEN", kStatusToken}}}, &handle));
    }
    const Comm grown{handle};
    if (rank.index == 4) {
      const std::string output = await_status("rank 1 holds up ranks 0, 2-3");
      expect_words(output, {"it has failed: rank 1", fmt::format("Look at process {} on", getpid())});
      expect(output.find("is gone") == std::string::npos, output);
    }
    expect_ok(tutti_barrier(grown, nullptr, nullptr));
    rank.barrier();
  });
}

TEST_CASE("status names a straggler while the job runs") {
  run_ranks(launched_job(), [](const Rank& rank) {
    const Comm world = launch(rank);
    const Comm pair = split_off(world, rank.index >= 2);
    const Comm others = split_off(world, rank.index < 3);
    if (rank.index == 3) Rank::shared(1) = getpid();
    for (int round = 1; Rank::shared(2) == 0; round *= 2) {
      expect(round <= 32, "a straggler");
      for (int step = 0; step < 36; ++step) {
        if (rank.index == 3) sleep_ms(8.0 * round);
        if (pair != nullptr) expect_ok(tutti_barrier(pair, nullptr, nullptr));
        if (others != nullptr) expect_ok(tutti_barrier(others, nullptr, nullptr));
      }
      rank.barrier();
      const std::string output = rank.index == 0 ? run_status() : "";
      if (output.find("rank 3 is always late") != std::string::npos) {
        expect_words(output, {fmt::format("Look at process {} on", Rank::shared(1).load())});
        expect(output.find("is always late") == output.rfind("is always late"), "only rank 3 in: " + output);
        Rank::shared(2) = 1;
      }
      rank.barrier();
    }
  });
}

TEST_SUITE_END();
