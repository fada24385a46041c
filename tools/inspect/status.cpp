#include <cstdlib>

#include "commands.hpp"
#include "common/json.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"
#include "inspect/printable.hpp"
#include "inspect/waits.hpp"

namespace tutti::tools {
namespace {

RankState read_state(const Json& entry) {
  if (entry.at("answered") != true) return {.activity = "does not answer"};
  const Json& report = entry.at("report");
  const std::string failure = plain_text(report.value("failure", Json{}));
  if (!failure.empty()) return {.activity = "has failed: " + failure};
  const std::string doing = plain_text(report.value("doing", Json{}));
  const Json recent = report.value("recent_calls", Json::array());
  RankState state{.activity = doing.empty() ? "is in no call" : "is in " + doing};
  if (doing.empty() && !recent.empty()) state.activity += "; its last was " + plain_text(recent.back());
  for (const Json& wait : report.value("waiting_for", Json::array()))
    state.awaited.push_back(wait.at("rank").get<int>());
  return state;
}

}  // namespace

int status_command(const StatusOptions& options) {
  // Not an option, since every user of a machine can read a command line.
  const char* token = std::getenv("TUTTI_TOKEN");
  if (token == nullptr)
    throw Problem{"set TUTTI_TOKEN to the job's token; export one before tutti run, so that you know it"};
  char* text = nullptr;
  require(tutti_describe_job(options.address.c_str(), token, options.timeout_ms, &text));
  const Json job = Json::parse(Text{text}.get());
  if (options.json) {
    fmt::print("{}", json_text(job));
    return 0;
  }
  std::vector<RankState> ranks;
  for (const Json& entry : job.at("ranks")) {
    RankState& state = ranks.emplace_back(read_state(entry));
    state.activity = printable(state.activity);
  }
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    const RankState& state = ranks[rank];
    fmt::print("rank {} {}{}\n", rank, state.activity,
               state.awaited.empty() ? "" : "; it waits for " + name_ranks(state.awaited));
  }
  fmt::print("\n{}\n", join(diagnose_waits(ranks), "\n"));
  return 0;
}

}  // namespace tutti::tools
