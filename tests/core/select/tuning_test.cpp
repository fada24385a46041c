#include <fmt/core.h>

#include "tests/support/log_lines.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/scripted_module.hpp"

namespace tutti::test {
namespace {

std::string point(const char* module, int bytes, double microseconds, bool zero_copy = false) {
  return fmt::format(
      R"({{"collective": "all_reduce", "zero_copy": {}, "bytes": {}, "algorithm": "{}/only", "microseconds": {}}})",
      zero_copy, bytes, module, microseconds);
}

/// The cost model prefers "favourite" at every size.
struct Tuned {
  Tuned() {
    favourite.bytes_per_block_byte = 1;
    outsider.bytes_per_block_byte = 2;
    key = tutti_model_tuning_key(ScriptedMachine{{.rank_count = 2}, {&favourite}}.get());
  }
  [[nodiscard]] std::string file_with(const std::vector<std::string>& points) const {
    std::string list;
    for (const std::string& one : points) list += (list.empty() ? "" : ",") + one;
    return fmt::format(R"({{"format": "tutti-tuning", "version": 1, "tables": [{{"key": "{}", "points": [{}]}}]}})",
                       key, list);
  }
  [[nodiscard]] ScriptedMachine load(const std::string& text, int ranks = 2) const {
    const std::string file = folder.write("tuning.json", text);
    return {{.rank_count = ranks}, {&favourite, &outsider}, {{"TUTTI_TUNING_FILE", file.c_str()}}};
  }

  ScriptedModule favourite{"favourite"};
  ScriptedModule outsider{"outsider"};
  ScratchFolder folder;
  std::string key;
};

tutti_call_facts_t of_bytes(uint64_t bytes, uint32_t flags = 0) { return float_call("all_reduce", bytes / 4, flags); }

TEST_CASE_FIXTURE(Tuned, "measured times overrule the cost model, and are interpolated") {
  const std::string text = file_with({point("favourite", 1000, 10), point("favourite", 5000, 90),
                                      point("outsider", 5000, 50), point("outsider", 1000, 30), point("absent", 4, 1)});
  const ScriptedMachine machine = load(text);
  CHECK(machine.choice(of_bytes(2300)) == "favourite/only");
  CHECK(machine.choice(of_bytes(2400)) == "outsider/only");
  const tutti_candidate_t between = machine.candidates(of_bytes(4000)).front();
  CHECK(between.measured == 1);
  CHECK(between.microseconds == 45);
  CHECK(machine.candidates(of_bytes(8000)).front().microseconds > 50);
  CHECK(machine.candidates(of_bytes(8)).front().microseconds < 10);

  // The points say nothing about other kinds of call or communicator.
  CHECK(machine.choice(of_bytes(5000, TUTTI_FACT_ZERO_COPY)) == "favourite/only");
  tutti_call_facts_t capped = of_bytes(5000);
  capped.max_blocks = 1;
  CHECK(machine.choice(capped) == "favourite/only");
  CHECK(load(text, 3).choice(of_bytes(5000)) == "favourite/only");
}

TEST_CASE_FIXTURE(Tuned, "an unmeasured algorithm gains nothing from a slow machine") {
  const ScriptedMachine machine = load(file_with({point("favourite", 4000, 1e6)}));
  const auto rows = machine.candidates(of_bytes(4000));
  CHECK(std::string{rows[0].algorithm} == "favourite/only");
  CHECK(rows[1].measured == 0);
}

TEST_CASE_FIXTURE(Tuned, "a tuning table saved with a byte order mark and CRLF reads as a clean one") {
  const std::string text = file_with({point("favourite", 4, 9), "\r\n" + point("outsider", 4, 1)});
  CHECK(load("\xEF\xBB\xBF" + text + "\r\n").choice(of_bytes(4)) == "outsider/only");
}

TEST_CASE_FIXTURE(Tuned, "a tuning file that fits no job, or names nothing loaded, is a warning") {
  const LogLines warnings;
  const auto described = [&] {
    const std::string file = folder.path() + "/tuning.json";
    return describe_system({{"TUTTI_TUNING_FILE", file.c_str()}});
  };
  const std::string job_key = key;
  CHECK(load(file_with({point("outsider", 4, 1)})).creation().text == "");
  CHECK(warnings.text() == "");
  CHECK(described().find("fits no job") == std::string::npos);

  CHECK(load(file_with({point("outsider", 4, 1), point("outsidr", 4, 1)})).creation().text == "");
  CHECK(warnings.count({R"(no loaded module has "outsidr/only" for "all_reduce";)"}) == 1);
  CHECK(described().find("outsidr/only") != std::string::npos);

  key += " ";
  std::string text = file_with({point("favourite", 4, 9), point("outsider", 4, 1)});
  text.insert(text.find('[') + 1, R"({"key": "ranks=1", "points": []},)");
  CHECK(load(text).choice(of_bytes(4)) == "favourite/only");
  CHECK(warnings.count({"no tuning table", "key is \"" + job_key + "\"", "file is \"" + key + "\""}) == 1);
  CHECK(described().find(key + "\\\" fits no job") != std::string::npos);

  CHECK(load(R"({"format": "tutti-tuning", "version": 1, "tables": []})").creation().text == "");
  CHECK(warnings.count({"holds no table"}) == 1);
  CHECK(load("junk").creation().status == TUTTI_ERROR_INVALID_ARGUMENT);
  CHECK(described().find("not JSON") != std::string::npos);
}

TEST_CASE("a tuning file of release 0.1 applies, whatever the default number of channels") {
  const tutti_param_t file{"TUTTI_TUNING_FILE", TUNING_OF_0_1};
  const auto measured = [](const ScriptedMachine& machine) {
    const auto bids = machine.candidates(of_bytes(1024));
    return std::count_if(bids.begin(), bids.end(), [](const tutti_candidate_t& bid) { return bid.measured == 1; });
  };
  const LogLines warnings;
  CHECK(measured({{.rank_count = 2}, {}, {file}}) == 8);
  CHECK(measured({{.rank_count = 2, .gpus_per_machine = 1}, {}, {file}}) == 8);
  CHECK(warnings.text() == "");
}

TEST_CASE_FIXTURE(Tuned, "a table for another number of channels serves only a job that has not set them") {
  const std::string exact = file_with({point("favourite", 4, 1), point("outsider", 4, 9)});
  const std::string exact_table = exact.substr(exact.find("{\"key"), exact.size() - exact.find("{\"key") - 2);
  key.replace(key.find("channels=1"), 10, "channels=16");
  std::string text = file_with({point("favourite", 4, 9), point("outsider", 4, 1)});
  const LogLines notes{TUTTI_LOG_INFO};
  CHECK(load(text).choice(of_bytes(4)) == "outsider/only");
  CHECK(notes.count({"channels=16", "differs only in channels"}) == 1);

  const std::string file = folder.write("tuning.json", text);
  const ScriptedMachine capped{
      {.rank_count = 2}, {&favourite, &outsider}, {{"TUTTI_TUNING_FILE", file.c_str()}, {"TUTTI_MAX_CHANNELS", "1"}}};
  CHECK(capped.choice(of_bytes(4)) == "favourite/only");
  CHECK(load(text, 3).choice(of_bytes(4)) == "favourite/only");
  CHECK(load(text.insert(text.size() - 2, "," + exact_table)).choice(of_bytes(4)) == "favourite/only");
}

TEST_CASE_FIXTURE(Tuned, "a damaged, newer or missing tuning table is refused with the reason") {
  const std::string good = file_with({point("favourite", 4, 1)});
  const auto replaced = [&](const std::string& from, const std::string& to) {
    return std::string{good}.replace(good.find(from), from.size(), to);
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "not JSON"},
      {good.substr(0, good.size() / 2), "not JSON"},
      {std::string{"\xFF\xFE{\0}\0", 6}, "UTF-16"},
      {std::string{"\0{\0}", 4}, "UTF-16"},
      {"[]", "\"format\""},
      {replaced("tutti-tuning", "other"), "\"format\""},
      {replaced("\"version\": 1", "\"version\": 2"), "version 2, which is newer"},
      {replaced("\"points\"", "\"dots\""), "table 0 needs \"points\""},
      {replaced("\"bytes\": 4", "\"bytes\": -4"), "point 0 of table 0 needs \"bytes\""},
      {replaced("false", "0"), "\"zero_copy\""},
      {file_with({point("favourite", 4, 0)}), "0 microseconds"},
      {file_with({point("favourite", 4, 1), point("favourite", 4, 2)}), "point 1 of table 0 repeats"},
  };
  CHECK(load(good).creation().text == "");
  for (const auto& [text, phrase] : cases) {
    expect_error(load(text).creation(), TUTTI_ERROR_INVALID_ARGUMENT, {"tuning.json", phrase, "tutti tune"});
  }
  const std::string missing = folder.path() + "/missing";
  expect_error(ScriptedMachine{{.rank_count = 2}, {&favourite}, {{"TUTTI_TUNING_FILE", missing.c_str()}}}.creation(),
               TUTTI_ERROR_INVALID_ARGUMENT, {missing, "cannot read"});
}

}  // namespace
}  // namespace tutti::test
