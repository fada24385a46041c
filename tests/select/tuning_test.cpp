#include <fmt/core.h>

#include "tests/select/scratch_folder.hpp"
#include "tests/select/scripted.hpp"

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
    key = tutti_model_tuning_key(Imagined{{.rank_count = 2}, {&favourite}}.get());
  }
  [[nodiscard]] std::string file_with(const std::vector<std::string>& points) const {
    std::string list;
    for (const std::string& one : points) list += (list.empty() ? "" : ",") + one;
    return fmt::format(R"({{"format": "tutti-tuning", "version": 1, "tables": [{{"key": "{}", "points": [{}]}}]}})",
                       key, list);
  }
  [[nodiscard]] Imagined load(const std::string& text, int ranks = 2) const {
    const std::string file = folder.write("tuning.json", text);
    return {{.rank_count = ranks}, {&favourite, &outsider}, {{"TUTTI_TUNING_FILE", file.c_str()}}};
  }

  Scripted favourite{"favourite"};
  Scripted outsider{"outsider"};
  ScratchFolder folder;
  std::string key;
};

tutti_call_facts_t of_bytes(uint64_t bytes, uint32_t flags = 0) { return float_call("all_reduce", bytes / 4, flags); }

TEST_CASE_FIXTURE(Tuned, "measured times overrule the cost model, and are interpolated") {
  const std::string text = file_with({point("favourite", 1000, 10), point("favourite", 5000, 90),
                                      point("outsider", 5000, 50), point("outsider", 1000, 30), point("absent", 4, 1)});
  const Imagined machine = load(text);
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
  const Imagined machine = load(file_with({point("favourite", 4000, 1e6)}));
  const auto rows = machine.candidates(of_bytes(4000));
  CHECK(std::string{rows[0].algorithm} == "favourite/only");
  CHECK(rows[1].measured == 0);
}

TEST_CASE_FIXTURE(Tuned, "a damaged, newer or missing tuning table is refused with the reason") {
  const std::string good = file_with({point("favourite", 4, 1)});
  const auto replaced = [&](const std::string& from, const std::string& to) {
    return std::string{good}.replace(good.find(from), from.size(), to);
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "not JSON"},
      {good.substr(0, good.size() / 2), "not JSON"},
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
  expect_error(Imagined{{.rank_count = 2}, {&favourite}, {{"TUTTI_TUNING_FILE", missing.c_str()}}}.creation(),
               TUTTI_ERROR_INVALID_ARGUMENT, {missing, "cannot read"});
}

}  // namespace
}  // namespace tutti::test
