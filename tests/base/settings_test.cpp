#include "base/settings.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "tests/support/process.hpp"

namespace tutti {
namespace {

Settings settings_with(const std::vector<tutti_param_t>& overrides) {
  Settings settings;
  settings.apply(overrides);
  return settings;
}

TEST_CASE("keywords ignore letter case and stray spaces, and paths keep their case") {
  const Settings settings = settings_with({{"TUTTI_SHARED_GPU", " Phases\t"},
                                           {"TUTTI_TIMEOUT_MS", "NEVER"},
                                           {"TUTTI_ALGORITHM", " Ring"},
                                           {"TUTTI_REPRODUCIBLE", "Yes"},
                                           {"TUTTI_MAX_CHANNELS", " 12\r\n"},
                                           {"TUTTI_LOG_FILE", " /Logs/%r "}});
  CHECK(settings.shared_gpu == SharedGpu::kPhases);
  CHECK(settings.timeout_ms == -1);
  CHECK(settings.algorithm == "ring");
  CHECK(settings.reproducible);
  CHECK(settings.max_channels == 12);
  CHECK(settings.log_file == "/Logs/%r");
}

TEST_CASE("a misspelt name or a bad value is refused by name") {
  const auto refused = [](const char* key, const char* value, const char* words) {
    CHECK_THROWS_WITH_AS(settings_with({{key, value}}), doctest::Contains(words), Error);
  };
  refused("TUTTI_ALGORITM", "ring", "TUTTI_ALGORITM is not a setting; did you mean TUTTI_ALGORITHM?");
  refused("TUTTI_TIMEOUT", "5", "did you mean TUTTI_TIMEOUT_MS?");
  refused("TUTTI_TIMEOUT_MS", "5s", "TUTTI_TIMEOUT_MS is \"5s\"");
  refused("TUTTI_SIZE", "65537", "from 1 to 65536");
  refused("TUTTI_MAX_CHANNELS", "-1", "TUTTI_MAX_CHANNELS");
  refused("TUTTI_COUNTER_START", "99999999999999999999", "TUTTI_COUNTER_START");
  refused("TUTTI_LOG", "loud", "one of off, error, warn, info, debug");
  refused("TUTTI_PEER_ACCESS", "maybe", "on or off");
  refused("TUTTI_GPU_DIRECT", "maybe", "one of auto, on, off");
  refused("TUTTI_ROOT", std::string(5000, 'x').c_str(), "5000 bytes long");
  refused("TUTTI_LOG", nullptr, "null");
}

Settings loaded_with(const std::string& name) {
  const test::ScopedVariable variable{name.c_str(), "tcp://192.0.2.1:80"};
  return Settings::load();
}

TEST_CASE("a near miss in the environment is refused") {
  for (const auto& [name, meant] : std::vector<std::pair<std::string, std::string>>{{"ALGORITM", "ALGORITHM"},
                                                                                    {"ALGO", "ALGORITHM"},
                                                                                    {"RNAK", "RANK"},
                                                                                    {"LOGS", "LOG"},
                                                                                    {"LOGFILE", "LOG_FILE"},
                                                                                    {"LOG_LEVEL", "LOG"},
                                                                                    {"TIMEOUT", "TIMEOUT_MS"},
                                                                                    {"TIMEOUT_SECONDS", "TIMEOUT_MS"},
                                                                                    {"MAX_NCHANNELS", "MAX_CHANNELS"},
                                                                                    {"REPRODUCABLE", "REPRODUCIBLE"}}) {
    const std::string words = fmt::format("TUTTI_{} is not a setting; did you mean TUTTI_{}?", name, meant);
    CHECK_THROWS_WITH_AS(loaded_with("TUTTI_" + name), doctest::Contains(words.c_str()), Error);
  }
}

TEST_CASE("other programs' variables are ignored in the environment, and refused in a config") {
  std::vector<std::string> names{"TUTTI_HOME", "TUTTI_DIR", "TUTTI_ROOT_DIR", "TUTTI_VERSION", "TUTTI_"};
  std::vector<std::string> services{"TUTTI", "TUTTI_HEAD", "TUTTI_TIMEOUT"};
  for (const Settings::Row& row : Settings{}.rows()) services.push_back(row.name);
  for (const std::string& service : services) {
    for (const char* link : {"_SERVICE_HOST", "_SERVICE_PORT", "_SERVICE_PORT_HTTP", "_PORT", "_PORT_80_TCP",
                             "_PORT_53_UDP_PROTO", "_PORT_80_TCP_PORT", "_PORT_80_TCP_ADDR", "_NAME", "_ENV_LANG"}) {
      names.push_back(service + link);
    }
  }
  for (const std::string& name : names) {
    CAPTURE(name);
    const std::vector<std::string> ignored = loaded_with(name).ignored;
    CHECK(std::count(ignored.begin(), ignored.end(), name) == 1);
    CHECK_THROWS_WITH_AS(settings_with({{name.c_str(), "1"}}), doctest::Contains("is not a setting"), Error);
  }
}

TEST_CASE("overrides win over the environment, and an empty one restores the default") {
  const test::ScopedVariable slots{"TUTTI_PEER_SLOTS", "3"};
  CHECK(Settings::load().peer_slots == 3);
  CHECK(Settings::load(std::vector<tutti_param_t>{{"TUTTI_PEER_SLOTS", "5"}}).peer_slots == 5);
  CHECK(Settings::load(std::vector<tutti_param_t>{{"TUTTI_PEER_SLOTS", ""}}).peer_slots == 8);
}

TEST_CASE("every shown value reads back as itself, and the token is not shown") {
  const Settings settings = settings_with({{"TUTTI_TOKEN", "sesame"}, {"TUTTI_LOG", "WARN"}, {"TUTTI_RANK", "07"}});
  const auto rows = settings.rows();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    CHECK(rows[i].value != "sesame");
    CHECK(settings_with({{rows[i].name.c_str(), rows[i].value.c_str()}}).rows()[i].value == rows[i].value);
  }
}

}  // namespace
}  // namespace tutti
