#include "base/log.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <latch>
#include <thread>

#include "tests/support/process.hpp"
#include "tests/support/scratch_folder.hpp"

namespace tutti {
namespace {

TEST_CASE("the callback hears the lines up to its level until it is removed") {
  std::vector<std::string> heard;
  const auto hear = [](void* lines, std::int32_t level, std::int32_t rank, const char* text) {
    static_cast<std::vector<std::string>*>(lines)->push_back(fmt::format("{} {} {}", level, rank, text));
  };
  set_log_callback(TUTTI_LOG_WARN, hear, &heard);
  log(TUTTI_LOG_WARN, 3, "slow {}", "link");
  log(TUTTI_LOG_INFO, 3, "detail");
  set_log_callback(TUTTI_LOG_WARN, nullptr, nullptr);
  log(TUTTI_LOG_ERROR, 3, "too late");
  CHECK(heard == std::vector<std::string>{"2 3 slow link"});
}

std::vector<std::string> lines_during(void (*action)()) {
  std::vector<std::string> heard;
  const auto hear = [](void* lines, std::int32_t /*level*/, std::int32_t /*rank*/, const char* text) {
    static_cast<std::vector<std::string>*>(lines)->emplace_back(text);
  };
  set_log_callback(TUTTI_LOG_WARN, hear, &heard);
  action();
  set_log_callback(TUTTI_LOG_OFF, nullptr, nullptr);
  return heard;
}

TEST_CASE("a user's text cannot add a line to the log") {
  CHECK(lines_during([] { log(TUTTI_LOG_WARN, 0, "file {}", "a\nerror: \x1b[31m{}\xff"); }) ==
        std::vector<std::string>{R"(file a\nerror: \x1b[31m{}\xff)"});
}

TEST_CASE("ignored variables are mentioned once") {
  const auto configure_twice = [] {
    Settings settings;
    settings.ignored = {"TUTTI_PORT", "TUTTI_HOME"};
    configure_log(settings);
    configure_log(settings);
  };
  CHECK(lines_during(configure_twice) ==
        std::vector<std::string>{"these variables are not settings, and are ignored: TUTTI_PORT, TUTTI_HOME"});
}

TEST_CASE("a child that was forked while another thread was in the callback can log") {
  static std::latch entered{1};
  static std::latch forked{1};
  const auto callback = [](void* /*unused*/, std::int32_t /*level*/, std::int32_t rank, const char* /*text*/) {
    if (rank == 1) std::_Exit(7);
    entered.count_down();
    forked.wait();
  };
  set_log_callback(TUTTI_LOG_WARN, callback, nullptr);
  {
    const std::jthread logger{[] { log(TUTTI_LOG_WARN, 0, "in the parent"); }};
    entered.wait();
    CHECK(test::exit_code_of_child([] { log(TUTTI_LOG_WARN, 1, "in the child"); }) == 7);
    forked.count_down();
  }
  set_log_callback(TUTTI_LOG_OFF, nullptr, nullptr);
}

TEST_CASE("an exit handler can log, even if the callback called exit") {
  const auto exit_in_callback = [] {
    (void)std::atexit([] {
      log(TUTTI_LOG_ERROR, 0, "in the handler");
      set_log_callback(TUTTI_LOG_OFF, nullptr, nullptr);
      std::_Exit(7);
    });
    set_log_callback(TUTTI_LOG_ERROR, [](void*, std::int32_t, std::int32_t, const char*) { std::exit(2); }, nullptr);
    log(TUTTI_LOG_ERROR, 0, "fatal");
  };
  CHECK(test::exit_code_of_child(exit_in_callback) == 7);
}

TEST_CASE("each rank gets a log file of its own") {
  const test::ScratchFolder scratch;
  const std::string& folder = scratch.path();
  Settings settings;
  settings.log = TUTTI_LOG_INFO;
  settings.log_file = folder + "/%p.%r";
  configure_log(settings);
  for (const int rank : {0, 11}) {
    log(TUTTI_LOG_DEBUG, rank, "too fine");
    log(TUTTI_LOG_INFO, rank, "hello");
    const std::string path = fmt::format("{}/{}.{}", folder, ::getpid(), rank);
    std::string line;
    std::getline(std::ifstream{path}, line);
    CHECK(line.ends_with(fmt::format("rank {} info: hello", rank)));
    CHECK(std::remove(path.c_str()) == 0);
  }
  CHECK(::rmdir(folder.c_str()) == 0);
  settings.log_file = "/dev/null";
  configure_log(settings);
}

}  // namespace
}  // namespace tutti
