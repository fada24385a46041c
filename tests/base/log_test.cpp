#include "base/log.hpp"

#include <doctest/doctest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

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

TEST_CASE("each rank gets a log file of its own") {
  std::string folder = "/tmp/tutti-log-XXXXXX";
  REQUIRE(::mkdtemp(folder.data()) != nullptr);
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
