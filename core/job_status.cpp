#include "core/job_status.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "exec/diagnose/job_rank.hpp"
#include "transport/control/status_server.hpp"

namespace tutti::core {
namespace {

using JobDocument = nlohmann::json;

JobDocument parse_report(const std::string& text) {
  JobDocument report = JobDocument::parse(text, nullptr, false);
  return report.is_discarded() ? JobDocument{} : report;
}

std::optional<transport::Address> status_address_in(const std::string& text) {
  const JobDocument report = parse_report(text);
  if (!report.is_object() || !report.value("status_address", JobDocument{}).is_string()) return std::nullopt;
  return transport::HostAndPort::parse(report.at("status_address").get<std::string>()).numeric();
}

std::string id_of(const exec::RankName& name) { return fmt::format("{:016x}", name.key); }

/// Asks one job rank, then the ranks of its communicators, then those of theirs.
class JobSurvey {
 public:
  JobSurvey(const transport::Address& first, const std::string& token, std::int32_t timeout_ms) : client_{token} {
    ask({first});
    for (const Deadline deadline{timeout_ms}; const auto reply = client_.next(deadline);) {
      const Question question = questions_[reply->tag];
      if (!reply->answer) {
        if (question.key != 0 && question.communicator == 0) ranks_.at(question.key).is_gone = true;
      } else if (question.communicator == 0) {
        take_state(question, *reply->answer);
      } else if (!reply->answer->empty()) {
        take_names(question.communicator, *reply->answer);
      }
    }
  }

  /// Adds to a document that has nothing but the empty lists.
  void describe(JobDocument& job) const;

 private:
  struct Question {
    transport::Address address;
    std::uint64_t key = 0;           ///< Of the job rank that should be there, if that is known.
    std::uint64_t communicator = 0;  ///< Whose names it asks for; 0 asks for the rank's state.
    std::int64_t asked_at = 0;
  };
  struct Rank {
    exec::RankName name;
    bool was_asked = false;
    bool is_gone = false;
    std::optional<exec::RankState> state;
    exec::WaitHistory history{.is_whole = false};
    std::map<std::uint64_t, JobDocument> reports;
  };

  void ask(Question question) {
    Writer body;
    body.put(question.communicator == 0 ? exec::StatusQuestion::kState : exec::StatusQuestion::kNames);
    question.asked_at = exec::WaitHistory::time_of_day();
    client_.ask(questions_.size(), question.address, body.put(question.communicator).take());
    questions_.push_back(question);
  }

  void take_state(const Question& question, const Bytes& answer) {
    Reader reader{answer};
    exec::RankState state = exec::RankState::read(reader);
    // A later process of the job may have got the port.
    if (question.key != 0 && question.key != state.name.key) ranks_.at(question.key).is_gone = true;
    Rank& rank = ranks_[state.name.key];
    rank = {.name = state.name, .was_asked = true, .history = exec::WaitHistory::read(reader)};
    rank.history.align(question.asked_at, exec::WaitHistory::time_of_day());
    std::vector<std::uint64_t> communicators{reader.get<std::uint64_t>()};
    for (const exec::CommState& comm : state.communicators) {
      rank.reports[comm.identity] = parse_report(reader.get_text());
      communicators.push_back(comm.identity);
      if (std::ranges::count(held_, comm.identity) == 0) held_.push_back(comm.identity);
    }
    for (const std::uint64_t identity : communicators) {
      if (identity != 0 && names_.try_emplace(identity).second) ask({question.address, 0, identity});
    }
    rank.state = std::move(state);
  }

  void take_names(std::uint64_t identity, const Bytes& answer) {
    Reader reader{answer};
    exec::CommNames& names = names_[identity] = {identity, reader.get<std::uint8_t>() != 0};
    while (!reader.empty()) {
      const exec::RankName& name = names.ranks.emplace_back(exec::RankName::read(reader));
      Rank& rank = ranks_.try_emplace(name.key, Rank{name}).first->second;
      if (name.status.port != 0 && !std::exchange(rank.was_asked, true)) ask({name.status, name.key});
    }
  }

  [[nodiscard]] JobDocument describe_communicator(const exec::CommNames& names) const;
  [[nodiscard]] static JobDocument describe_rank(const Rank& rank);

  transport::StatusClient client_;
  std::vector<Question> questions_;
  std::unordered_map<std::uint64_t, Rank> ranks_;
  std::unordered_map<std::uint64_t, exec::CommNames> names_;
  std::vector<std::uint64_t> held_;  ///< Communicators that some rank still has. Each rank's come oldest first.
};

JobDocument JobSurvey::describe_communicator(const exec::CommNames& names) const {
  JobDocument comm{{"id", exec::communicator_name(names.identity)},
                   {"size", names.ranks.size()},
                   {"failure", nullptr},
                   {"ranks", JobDocument::array()}};
  for (const exec::RankName& name : names.ranks) {
    const std::map<std::uint64_t, JobDocument>& reports = ranks_.at(name.key).reports;
    const auto found = reports.find(names.identity);
    const JobDocument report = found != reports.end() ? found->second : JobDocument{};
    if (report.is_object() && comm["failure"].is_null()) comm["failure"] = report.value("failure", JobDocument{});
    comm["ranks"].push_back({{"rank", comm["ranks"].size()},
                             {"id", id_of(name)},
                             {"job_rank", name.job_rank},
                             {"answered", found != reports.end()},
                             {"report", report}});
  }
  return comm;
}

JobDocument JobSurvey::describe_rank(const Rank& rank) {
  JobDocument entry{{"id", id_of(rank.name)},
                    {"job_rank", rank.name.job_rank},
                    {"process_id", rank.name.process_id},
                    {"host", rank.name.host},
                    {"answered", rank.state.has_value()},
                    {"gone", !rank.state && rank.is_gone},
                    {"waiting_for", JobDocument::array()}};
  if (!rank.state) return entry;
  for (const exec::CommState& comm : rank.state->communicators) {
    if (!comm.timeout.empty()) continue;
    for (const exec::Wait& wait : comm.waits) {
      entry["waiting_for"].push_back({{"id", id_of(wait.peer_name)},
                                      {"job_rank", wait.peer_name.job_rank},
                                      {"communicator", exec::communicator_name(comm.identity)},
                                      {"call", wait.call},
                                      {"milliseconds", wait.milliseconds},
                                      {"in_background", wait.in_background}});
    }
  }
  return entry;
}

void JobSurvey::describe(JobDocument& job) const {
  // Release 0.1 showed the launcher's latest communicator. Without one, the largest that works stands in.
  std::tuple<bool, bool, std::size_t> best{};
  for (const std::uint64_t identity : held_) {
    const exec::CommNames& names = names_.at(identity);
    if (names.ranks.empty()) continue;  // It went between two questions.
    JobDocument comm = describe_communicator(names);
    const std::tuple rating{names.from_launcher, names.from_launcher || comm["failure"].is_null(),
                            names.from_launcher ? 0 : names.ranks.size()};
    if (rating >= best) best = rating, job["size"] = comm["size"], job["ranks"] = comm["ranks"];
    job["communicators"].push_back(std::move(comm));
  }

  std::vector<const Rank*> sorted;
  sorted.reserve(ranks_.size());
  for (const auto& [key, rank] : ranks_) sorted.push_back(&rank);
  std::ranges::sort(sorted, {},
                    [](const Rank* rank) { return std::tuple{rank->name.job_rank, !rank->is_gone, rank->name.key}; });
  std::vector<exec::WaitHistory> histories;
  for (const Rank* rank : sorted) {
    job["job_ranks"].push_back(describe_rank(*rank));
    histories.push_back(rank->history);
  }
  for (const exec::Straggler& straggler : exec::find_stragglers(histories)) {
    job["stragglers"].push_back({{"id", id_of(sorted[straggler.index]->name)},
                                 {"job_rank", sorted[straggler.index]->name.job_rank},
                                 {"late_milliseconds", straggler.late_milliseconds},
                                 {"lost_share", straggler.lost_share}});
  }
}

}  // namespace

std::string describe_job(const std::string& address, const std::string& token, std::int32_t timeout_ms) {
  std::optional<transport::Address> server;
  const auto reports = transport::ask_job(address, token, timeout_ms, [&](const std::string& report) {
    return (server = status_address_in(report)).has_value();
  });
  const JobDocument none = JobDocument::array();
  JobDocument job{{"size", 0}, {"ranks", none}, {"communicators", none}, {"job_ranks", none}, {"stragglers", none}};
  if (server) {
    JobSurvey{*server, token, timeout_ms}.describe(job);
    if (job["job_ranks"].empty()) {
      fail(TUTTI_ERROR_TIMEOUT, "the job's rank at {} did not answer within {} ms; run this on one of its machines",
           server->text(), timeout_ms);
    }
  } else {  // It has no communicator yet.
    job["size"] = reports.size();
    for (const std::optional<std::string>& text : reports) {
      job["ranks"].push_back(
          {{"rank", job["ranks"].size()}, {"answered", text.has_value()}, {"report", parse_report(text.value_or(""))}});
    }
  }
  return job.dump(2, ' ', false, JobDocument::error_handler_t::replace);
}

}  // namespace tutti::core
