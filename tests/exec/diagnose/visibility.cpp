#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cstdio>
#include <fstream>
#include <nlohmann/json.hpp>

#include "tests/support/failure_checks.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/reserved_port.hpp"
#include "tests/support/scratch_folder.hpp"

using namespace tutti::test;

namespace {

std::string output_of(const std::string& command) {
  std::string output;
  FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): the test's own command.
  expect(pipe != nullptr, command);
  for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
  pclose(pipe);
  return output;
}

}  // namespace

TEST_SUITE_BEGIN("visibility");

TEST_CASE("tutti status names the rank that the others wait for") {
  run_ranks({.ranks = 3, .processes = true, .machines = 1}, [](const Rank& rank) {
    constexpr const char* kToken = "00112233445566778899aabbccddeeff";
    const ReservedPort reserved;
    if (rank.index == 0) Rank::shared(0) = reserved.port();
    rank.barrier();
    const std::string root = fmt::format("127.0.0.1:{}", Rank::shared(0).load());
    const std::string index = std::to_string(rank.index);
    const auto settings = std::to_array<tutti_param_t>(
        {{"TUTTI_ROOT", root.c_str()}, {"TUTTI_TOKEN", kToken}, {"TUTTI_RANK", index.c_str()}, {"TUTTI_SIZE", "3"}});
    const tutti_comm_config_t config{.struct_size = sizeof config,
                                     .home = rank.world.gpu ? TUTTI_HOME_AUTO : TUTTI_HOME_HOST,
                                     .timeout_ms = 30'000,
                                     .settings = settings.data(),
                                     .setting_count = settings.size()};
    tutti_comm_t* handle = nullptr;
    expect_ok(tutti_comm_create_from_env(&config, &handle));
    const Comm comm{handle};
    Checker checker{rank, comm, 4096};
    checker.check({.count = 100});
    rank.barrier();
    if (rank.index == 1) {
      sleep_ms(500);
      const std::string report =
          output_of(fmt::format("TUTTI_TOKEN={} '{}/tools/tutti' status {} 2>&1", kToken, build_folder(), root));
      expect_words(report, {"for rank 1", "all-reduce"});
    }
    checker.check({.count = 100, .seed = 1});
  });
}

TEST_CASE("a trace holds each call of each rank in order") {
  run_ranks({3}, [](const Rank& rank) {
    const ScratchFolder folder;
    const std::string stem = folder.path() + "/trace-";
    const std::string pattern = stem + "%r.json";
    std::vector<std::string> made;
    {
      const Comm comm{rank, {.settings = {{"TUTTI_TRACE", pattern.c_str()}}}};
      Checker checker{rank, comm, 4096};
      for (int i = 0; i < 100; ++i) {  // More than the ring of recent calls holds.
        const Call call{
            .collective = static_cast<Collective>(i % kCollectiveCount), .count = 10, .mode = static_cast<Mode>(i % 3)};
        checker.check(call);
        made.emplace_back(name_of(call.collective));
      }
    }
    const std::string path = fmt::format("{}{}.json", stem, rank.index);
    const nlohmann::json trace = nlohmann::json::parse(std::ifstream{path});
    std::size_t found = 0;
    for (const nlohmann::json& event : trace.is_array() ? trace : trace.at("traceEvents")) {
      if (event.at("ph") != "X") continue;
      expect(found < made.size(), "no more events than calls");
      expect_words(event.at("name").get<std::string>(), {made[found++]});
      expect(event.at("ts").is_number() && event.at("dur").get<double>() >= 0, "a start and a length");
    }
    expect(found == made.size(), "an event for each call");
  });
}

TEST_SUITE_END();
