#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "inspect/printable.hpp"
#include "report/page.hpp"

namespace tutti::tools::report {
namespace {

constexpr std::size_t kMostTimelineRows = 1024;
constexpr std::size_t kMostSpans = 60'000;
constexpr std::size_t kMostMarks = 200;
constexpr std::size_t kMatrixSide = 256;

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char character : printable(text)) {
    const bool is_special =
        character == '"' || character == '\\' || character == '<' || character == '>' || character == '&';
    quoted += is_special ? fmt::format("\\u{:04x}", int{character}) : std::string(1, character);
  }
  return quoted + '"';
}

/// The script's unit is a tenth of a microsecond.
std::int64_t ticks(std::int64_t nanoseconds) { return nanoseconds / 100; }

/// As page.js numbers them.
enum SpanKind : std::uint8_t { kCollectiveSpan, kTransferSpan, kUnfinishedSpan, kUntimedSpan, kRunSpan };

struct OwnedCall {
  const Rank* rank;
  const Call* call;
};

/// Writes the participants' calls, with each text only once.
class Timeline {
 public:
  explicit Timeline(const Job& job) : job_{job} {}

  /// If there are more calls than `budget`, the latest stay as they are, and the others become runs.
  std::string spans_of(const Participant& participant, std::size_t budget) {
    std::vector<OwnedCall> calls;
    for (const Rank* rank : participant.ranks) {
      for (const Call& call : rank->collectives) calls.push_back({rank, &call});
      for (const Call& call : rank->transfers) calls.push_back({rank, &call});
    }
    std::ranges::stable_sort(calls, {}, [](const OwnedCall& one) { return one.call->begin; });
    const std::size_t merged = calls.size() <= budget ? 0 : calls.size() - (budget / 2);
    const std::size_t run_length = (merged / (budget / 2)) + 1;
    spans_.clear();
    previous_ = 0;
    for (std::size_t first = 0; first < merged; first += run_length)
      add_run(std::span{calls}.subspan(first, std::min(run_length, merged - first)));
    for (const OwnedCall& call : std::span{calls}.subspan(merged)) add_call(*call.rank, *call.call);
    return fmt::format("[{}]", fmt::join(spans_, ","));
  }

  [[nodiscard]] std::string texts() const { return fmt::format("[{}]", fmt::join(texts_, ",")); }

 private:
  /// Six numbers: the begin after the previous one's, the length, how much of it was a wait for the last rank, the
  /// kind, and two whose meaning depends on that.
  void add_span(std::int64_t begin, std::int64_t end, std::int64_t waited, SpanKind kind, std::int64_t text,
                std::int64_t number) {
    spans_.insert(spans_.end(), {ticks(begin) - previous_, ticks(end - begin), ticks(waited), kind, text, number});
    previous_ = ticks(begin);
  }

  static std::int64_t waited_in(const Call& call) { return std::min(call.last_arrival, call.end) - call.begin; }

  void add_call(const Rank& rank, const Call& call) {
    std::int64_t end = call.end;
    SpanKind kind = call.sequence != 0 ? kCollectiveSpan : kTransferSpan;
    const char* remark = "";
    if (call.outcome == Outcome::kOpen || call.outcome == Outcome::kFailed) {
      const Process& process = job_.process_of(rank);
      if (call.outcome == Outcome::kOpen)
        end = std::max(end, rank.failure ? rank.failure->time : rank.ended.value_or(process.last_sign));
      const bool may_end = call.outcome == Outcome::kOpen && process.is_running && !rank.failure && !rank.ended;
      kind = may_end ? kind : kUnfinishedSpan;
      remark = may_end ? ", still running" : ", which did not finish";
    } else if (call.outcome != Outcome::kDone) {
      kind = kUntimedSpan;
      remark = call.outcome == Outcome::kCaptured ? ", captured in a graph" : ", put on a stream";
    }
    // The script puts the number in, so that like calls share a text.
    Call unnumbered = call;
    unnumbered.sequence = std::min<std::uint64_t>(call.sequence, 1);
    const std::string text =
        fmt::format("{} on communicator {}{}", call_text(rank, unnumbered), rank.communicator + 1, remark);
    const auto [entry, is_new] = numbers_.try_emplace(text, std::ssize(texts_));
    if (is_new) texts_.push_back(json_string(text));
    add_span(call.begin, end, waited_in(call), kind, entry->second, static_cast<std::int64_t>(call.sequence));
  }

  /// Its two numbers are the time in calls, and how many there are.
  void add_run(std::span<const OwnedCall> calls) {
    std::int64_t end = calls.front().call->begin;
    std::int64_t busy = 0;
    std::int64_t waited = 0;
    for (const auto& [rank, call] : calls) {
      // Calls may overlap, and no time counts twice.
      const std::int64_t added = std::max<std::int64_t>(call->end - std::max(end, call->begin), 0);
      busy += added;
      waited += std::min(added, waited_in(*call));
      end = std::max(end, call->end);
    }
    add_span(calls.front().call->begin, end, waited, kRunSpan, ticks(busy), std::ssize(calls));
  }

  const Job& job_;
  std::vector<std::int64_t> spans_;
  std::int64_t previous_ = 0;
  std::map<std::string, std::int64_t> numbers_;
  std::vector<std::string> texts_;
};

std::string short_name(const Participant& participant) {
  if (!participant.is_ambiguous) return std::to_string(participant.number);
  return participant.has_job_rank ? fmt::format("new {}", participant.number)
                                  : fmt::format("{} of {}", participant.number, participant.communicator + 1);
}

std::string row_of(const Job& job, std::size_t index, bool is_blamed, const std::string& spans) {
  const Participant& participant = job.participants[index];
  std::int64_t born = job.length;
  std::int64_t last = 0;
  bool has_died = false;
  std::vector<std::int64_t> failures;
  for (const Rank* rank : participant.ranks) {
    born = std::min(born, rank->born);
    last = std::max(last, rank->ended.value_or(job.process_of(*rank).last_sign));
    has_died = has_died || (!rank->ended && job.process_of(*rank).has_died());
    if (const auto& failure = rank->failure) failures.push_back(ticks(failure->time));
  }
  return fmt::format(
      R"({{"label":{},"name":{},"blamed":{},"born":{},"last":{},"died":{},"failures":[{}],"spans":{}}})",
      json_string(short_name(participant)),
      json_string(fmt::format("{} ({})", capitalized(names_of(job, {index})), place_of(job, participant))), is_blamed,
      ticks(born), ticks(last), has_died, fmt::join(failures, ","), spans);
}

/// Where there are too many participants for a cell each, a cell holds the longest wait among several.
std::string matrix_of(const Job& job, const WaitTable& waits, const Participants& blamed) {
  const std::size_t step = (job.participants.size() + kMatrixSide - 1) / kMatrixSide;
  std::map<std::pair<std::size_t, std::size_t>, double> cells;
  for (const auto& [pair, length] : waits) {
    double& cell = cells[{pair.first / step, pair.second / step}];
    cell = std::max(cell, length);
  }
  std::vector<std::string> labels;
  std::vector<std::string> names;
  for (std::size_t first = 0; first < job.participants.size(); first += step) {
    Participants members;
    for (std::size_t one = first; one < std::min(first + step, job.participants.size()); ++one) members.insert(one);
    labels.push_back(json_string(short_name(job.participants[first])));
    names.push_back(json_string(names_of(job, members)));
  }
  Participants marked;
  for (const std::size_t one : blamed) marked.insert(one / step);
  std::vector<std::string> listed;
  listed.reserve(cells.size());
  for (const auto& [pair, length] : cells)
    listed.push_back(fmt::format("{},{},{:.0f}", pair.first, pair.second, length / 100));
  return fmt::format(R"({{"labels":[{}],"names":[{}],"blamed":[{}],"cells":[{}]}})", fmt::join(labels, ","),
                     fmt::join(names, ","), fmt::join(marked, ","), fmt::join(listed, ","));
}

}  // namespace

std::string chart_data(const Report& report, const WaitTable& waits) {
  const Job& job = report.job;
  Participants blamed;
  for (const Finding& finding : report.findings) blamed.insert(finding.culprits.begin(), finding.culprits.end());
  Participants shown;
  for (auto one = blamed.begin(); one != blamed.end() && shown.size() < kMostTimelineRows / 2; ++one)
    shown.insert(*one);
  for (std::size_t one = 0; one < job.participants.size() && shown.size() < kMostTimelineRows; ++one) shown.insert(one);

  Timeline timeline{job};
  std::vector<std::string> rows;
  for (const std::size_t index : shown) {
    rows.push_back(row_of(job, index, blamed.contains(index),
                          timeline.spans_of(job.participants[index], kMostSpans / shown.size())));
  }
  std::vector<std::string> births;
  for (std::size_t index = 1; index < std::min(job.communicators.size(), kMostMarks); ++index) {
    const Communicator& communicator = job.communicators[index];
    births.push_back(fmt::format("[{},{}]", ticks(communicator.born), json_string(communicator.how)));
  }
  const std::optional<std::int64_t> fault = report.findings.front().time;
  return fmt::format(R"({{"length":{},"fault":{},"participants":{},"rows":[{}],"texts":{},"births":[{}],"matrix":{}}})",
                     ticks(job.length), fault ? std::to_string(ticks(*fault)) : "null", job.participants.size(),
                     fmt::join(rows, ",\n"), timeline.texts(), fmt::join(births, ","), matrix_of(job, waits, blamed));
}

}  // namespace tutti::tools::report
