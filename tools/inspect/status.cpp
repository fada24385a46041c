#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "commands.hpp"
#include "common/json.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"
#include "inspect/printable.hpp"
#include "inspect/waits.hpp"

namespace tutti::tools {
namespace {

/// A job rank's reports, by communicator, in the order of the job's list.
using Reports = std::vector<std::pair<std::string, const Json*>>;

std::string place_of(const Json& rank) {
  return printable(fmt::format("process {} on {}", rank.at("process_id").get<int>(), plain_text(rank.at("host"))));
}

/// Says on which communicator, where there is a choice.
std::string on_communicator(const Json& job, const std::string& id) {
  return job.at("communicators").size() > 1 ? " on communicator " + id : "";
}

/// Of a rank that waits for nobody. What matters most is how far it has come where others wait for it.
std::string idle_activity(const Json& job, const Reports& reports, const std::string& awaited_on) {
  const auto works = [](const auto& entry) { return entry.second->value("failure", Json{}).is_null(); };
  if (reports.empty()) return "has no communicator";
  auto chosen = std::ranges::find(reports, awaited_on, &Reports::value_type::first);
  if (chosen == reports.end()) {
    const auto latest = std::find_if(reports.rbegin(), reports.rend(), works);
    if (latest == reports.rend()) return "has failed: " + plain_text(reports.back().second->at("failure"));
    chosen = std::prev(latest.base());
  }
  const Json recent = chosen->second->value("recent_calls", Json::array());
  if (recent.empty()) return "is in no call";
  return fmt::format("is in no call; its last{} was {}", on_communicator(job, chosen->first),
                     plain_text(recent.back()));
}

std::vector<RankState> read_states(const Json& job) {
  std::map<std::string, int> index_of;
  std::map<std::string, std::string> awaited_on;
  for (const Json& rank : job.at("job_ranks")) {
    index_of.emplace(rank.at("id"), static_cast<int>(index_of.size()));
    for (const Json& wait : rank.at("waiting_for")) awaited_on.emplace(wait.at("id"), wait.at("communicator"));
  }
  std::map<std::string, Reports> reports;
  for (const Json& comm : job.at("communicators")) {
    for (const Json& rank : comm.at("ranks")) {
      if (rank.at("report").is_object()) reports[rank.at("id")].emplace_back(comm.at("id"), &rank.at("report"));
    }
  }

  std::vector<RankState> states;
  for (const Json& rank : job.at("job_ranks")) {
    RankState& state = states.emplace_back(RankState{.number = rank.at("job_rank"), .place = place_of(rank)});
    const Json& waits = rank.at("waiting_for");
    const bool is_blocked =
        std::ranges::any_of(waits, [](const Json& wait) { return wait.at("in_background") != true; });
    for (const Json& wait : waits) {
      if (is_blocked && wait.at("in_background") == true) continue;  // A pending request does not hold the caller up.
      if (const auto found = index_of.find(wait.at("id")); found != index_of.end())
        state.awaited.push_back(found->second);
      if (!state.activity.empty()) continue;
      state.activity = fmt::format("{} {}{}", is_blocked ? "is in" : "is in no call, but has a request for",
                                   plain_text(wait.at("call")), on_communicator(job, wait.at("communicator")));
    }
    if (rank.at("answered") != true) {
      state.activity = rank.at("gone") == true ? "is gone" : "does not answer";
    } else if (waits.empty()) {
      state.activity = idle_activity(job, reports[rank.at("id")], awaited_on[rank.at("id")]);
    }
    state.activity = printable(state.activity);
  }
  return states;
}

void print_communicators(const Json& job) {
  if (job.at("communicators").size() < 2) return;
  for (const Json& comm : job.at("communicators")) {
    std::vector<int> members;
    for (const Json& rank : comm.at("ranks")) members.push_back(rank.at("job_rank").get<int>());
    const std::string failure = plain_text(comm.at("failure"));
    fmt::print("communicator {} has {}{}\n", plain_text(comm.at("id")), name_ranks(members),
               failure.empty() ? "" : "; it has failed: " + printable(failure));
  }
  fmt::print("\n");
}

void print_stragglers(const Json& job) {
  if (job.at("stragglers").empty()) fmt::print("no rank is always late\n");
  for (const Json& straggler : job.at("stragglers")) {
    const Json& ranks = job.at("job_ranks");
    const auto rank =
        std::find_if(ranks.begin(), ranks.end(), [&](const Json& each) { return each.at("id") == straggler.at("id"); });
    fmt::print("rank {} is always late, by about {:.1f} ms: those behind it lose {:.0f}% of their time. Look at {}\n",
               straggler.at("job_rank").get<int>(), straggler.at("late_milliseconds").get<double>(),
               100 * straggler.at("lost_share").get<double>(), place_of(*rank));
  }
}

void print_meeting(const Json& job) {
  for (const Json& rank : job.at("ranks")) {
    fmt::print("rank {} {}\n", rank.at("rank").get<int>(),
               rank.at("answered") == true ? "is creating a communicator" : "has not arrived, or does not answer");
  }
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
  if (job.at("job_ranks").empty()) {
    print_meeting(job);
    return 0;
  }
  print_communicators(job);
  const std::vector<RankState> ranks = read_states(job);
  for (const RankState& state : ranks) {
    const bool is_replaced =
        state.activity == "is gone" && &state != &ranks.back() && (&state + 1)->number == state.number;
    if (is_replaced) continue;
    std::vector<int> awaited = state.awaited;
    for (int& other : awaited) other = ranks[other].number;
    fmt::print("rank {} {}{}\n", state.number, state.activity,
               awaited.empty() ? "" : "; it waits for " + name_ranks(awaited));
  }
  fmt::print("\n{}\n", join(diagnose_waits(ranks), "\n"));
  print_stragglers(job);
  return 0;
}

}  // namespace tutti::tools
