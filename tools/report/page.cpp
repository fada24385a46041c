#include "report/page.hpp"

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <set>
#include <span>
#include <utility>

#include "common/text.hpp"
#include "inspect/printable.hpp"
#include "report/assets.hpp"

namespace tutti::tools::report {
namespace {

/// Every text that is not written here goes through this.
std::string html(std::string_view text) { return escape_xml(printable(text)); }

const char* class_of(Severity severity) {
  return std::array{"good", "warning", "fault"}.at(static_cast<std::size_t>(severity));
}

std::string and_more(std::size_t count, std::size_t shown, std::string_view noun) {
  return count <= shown
             ? ""
             : fmt::format("<p class=note>And {}.</p>", counted(count - shown, fmt::format("more {}", noun)));
}

std::string body_of(const Finding& finding) {
  return (finding.detail.empty() ? "" : "<p>" + html(finding.detail) + "</p>") +
         (finding.error.empty() ? "" : "<p class=error>" + html(finding.error) + "</p>");
}

std::string verdict_section(const Report& report) {
  constexpr std::size_t kMostFindings = 40;
  const Finding& verdict = report.findings.front();
  std::string text =
      fmt::format("<section id=verdict class={}><h1>{}{}</h1>{}", class_of(verdict.severity), html(verdict.headline),
                  verdict.time ? " <span>at " + duration_text(*verdict.time) + "</span>" : "", body_of(verdict));
  if (report.findings.size() > 1) {
    text += "<ol>";
    for (const Finding& finding :
         std::span{report.findings}.first(std::min(report.findings.size(), kMostFindings)).subspan(1)) {
      text += fmt::format("<li class={}><time>{}</time><div><h3>{}</h3>{}</div></li>", class_of(finding.severity),
                          finding.time ? duration_text(*finding.time) : "", html(finding.headline), body_of(finding));
    }
    text += "</ol>" + and_more(report.findings.size(), kMostFindings, "finding");
  }
  return text + "</section>\n";
}

std::string gaps_section(const std::vector<std::string>& gaps) {
  constexpr std::size_t kMostGaps = 12;
  if (gaps.empty()) return {};
  std::string text = "<section id=gaps><h2>This report is partial</h2><ul>";
  for (const std::string& gap : std::span{gaps}.first(std::min(gaps.size(), kMostGaps)))
    text += "<li>" + html(gap) + "</li>";
  return text + "</ul>" + and_more(gaps.size(), kMostGaps, "gap") + "</section>\n";
}

std::string facts_line(const Job& job, const CallCounts& calls) {
  std::set<std::string_view> machines;
  for (const Process& process : job.processes) {
    for (const Rank& rank : process.ranks) machines.insert(job.machine_of(rank));
  }
  std::string text = "<ul id=facts>";
  for (const std::string& fact :
       {counted(static_cast<std::uint64_t>(std::ranges::max(job.communicators, {}, &Communicator::size).size), "rank"),
        counted(machines.size(), "machine"), counted(job.communicators.size(), "communicator"),
        counted(calls.made, "call"), duration_text(job.length), date_text(job.start)}) {
    text += "<li>" + fact + "</li>";
  }
  return text + "</ul>";
}

std::string clocks_note(const Job& job) {
  if (job.clocks.size() < 2) return {};
  std::string text;
  const auto unset = static_cast<std::size_t>(
      std::ranges::count_if(job.clocks, [](const MachineClock& one) { return !one.uncertainty; }));
  if (unset + 1 < job.clocks.size()) {
    text = fmt::format(" The machines' clocks are set against each other by the calls that they share, to within {}.",
                       duration_text(job.clock_uncertainty()));
  }
  const MachineClock& worst =
      *std::ranges::max_element(job.clocks, {}, [](const MachineClock& one) { return std::abs(one.error); });
  if (std::abs(worst.error) >= kMillisecond) {
    text += fmt::format(" The time of day on {} was {} {} that on {}.", html(worst.host),
                        duration_text(std::abs(worst.error)), worst.error > 0 ? "ahead of" : "behind",
                        html(job.clocks[0].host));
  }
  if (unset != 0) text += fmt::format(" Nothing but the time of day places {}.", counted(unset, "clock"));
  return text;
}

std::string timeline_section(const Job& job, const CallCounts& calls) {
  std::string note = "Drag to zoom, and point at a call to read it.";
  if (calls.kept < calls.made) note += fmt::format(" The records keep the latest {}.", counted(calls.kept, "call"));
  if (calls.enqueued != 0) note += " A call on a stream shows when it was put there, and not when the GPU ran it.";
  if (calls.captured != 0) note += " A graph's calls show where they were captured; its replays are not recorded.";
  return fmt::format(R"(<section><header><h2>Timeline</h2><nav id=views></nav></header>
<div class=chart><canvas id=timeline role=img aria-label="Each rank's calls over time"></canvas></div>
<ul id=legend></ul><noscript><p>The charts need JavaScript.</p></noscript><p class=note id=timeline-note>{}{}</p></section>
)",
                     note, clocks_note(job));
}

std::string bar(double share) {
  return fmt::format("<td class=bar><i style='width:{:.1f}%'></i></td>", 100 * std::min(share, 1.0));
}

std::string waits_section(const Job& job, const WaitTable& waits) {
  constexpr std::size_t kMostListed = 8;
  const std::string start = "<section id=waits><h2>Who waited for whom</h2>";
  if (waits.empty()) return start + "<p class=note>No rank has recorded a wait.</p></section>\n";
  struct Sum {
    std::size_t participant = 0;
    double awaited = 0;
    double waited = 0;
  };
  std::vector<Sum> sums(job.participants.size());
  for (std::size_t index = 0; index < sums.size(); ++index) sums[index].participant = index;
  for (const auto& [pair, length] : waits) sums[pair.first].waited += length, sums[pair.second].awaited += length;
  // A rank that is waited for because it waits itself only passes the delay on.
  const auto caused = [](const Sum& sum) { return sum.awaited - sum.waited; };
  std::ranges::stable_sort(sums, std::greater{}, caused);
  std::string rows;
  for (const Sum& sum : std::span{sums}.first(std::min(sums.size(), kMostListed))) {
    const Participant& participant = job.participants[sum.participant];
    rows += fmt::format("<tr><th>{}<small>{}</small></th><td>{}</td><td>{}</td>{}</tr>",
                        html(capitalized(names_of(job, {sum.participant}))), html(place_of(job, participant)),
                        sum_text(sum.awaited), participant.ranks.empty() ? "" : sum_text(sum.waited),
                        bar(caused(sum) > 0 ? caused(sum) / caused(sums.front()) : 0));
  }
  return fmt::format(R"({}<div class=pair>
<div class=chart><canvas id=matrix role=img aria-label="How long each rank waited for each other"></canvas></div>
<div><table><tr><th><th>Others waited for it<th>It waited<th class=bar>Delay that it added</tr>{}</table>
<p class=note>A rank waits for its neighbours in an algorithm, so a delay is passed on. Its source is the rank that
others wait for much longer than it waits itself.</p></div></div></section>
)",
                     start, rows);
}

std::string bandwidth_section(const Job& job, const CallCounts& calls) {
  constexpr std::size_t kMostRows = 200;
  const std::vector<BandwidthRow> rows = bandwidths(job);
  std::string text = "<section id=bandwidth><h2>Bandwidth</h2>";
  const std::string untimed =
      calls.enqueued + calls.captured == 0
          ? ""
          : fmt::format(" Left out: {} on streams or in graphs, whose ends the host does not see.",
                        counted(calls.enqueued + calls.captured, "call"));
  if (rows.empty())
    return text + "<p class=note>No call that moved data has a known end." + untimed + "</p></section>\n";
  const double most = std::max(std::ranges::max(rows, {}, &BandwidthRow::bus_bandwidth).bus_bandwidth, 1e-9);
  const auto speed = [](double value) {
    if (value < 1e-4) return std::string{"&lt; 0.0001"};
    const int digits = 2 - static_cast<int>(std::floor(std::log10(value)));
    return fmt::format("{:.{}f}", value, std::clamp(digits, 0, 4));
  };
  text +=
      "<table><tr><th>Call<th class=text>Algorithm<th>Ranks<th>Size<th>Calls<th>Time<th>GB/s<th>Bus GB/s<th "
      "class=bar></tr>";
  std::string_view above;
  for (const BandwidthRow& row : std::span{rows}.first(std::min(rows.size(), kMostRows))) {
    const bool is_new = std::exchange(above, row.call) != row.call;
    text += fmt::format(
        "<tr{}><th>{}</th><td "
        "class=text>{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td>{}</tr>",
        is_new ? "" : " class=same", html(row.call), html(row.algorithm), row.ranks, format_bytes(row.bytes),
        with_commas(row.calls), duration_text(row.time), speed(row.bandwidth), speed(row.bus_bandwidth),
        bar(row.bus_bandwidth / most));
  }
  return text + "</table>" + and_more(rows.size(), kMostRows, "row") +
         "<p class=note>Medians. A collective's time runs from the last rank's arrival to the last rank's end; that of "
         "transfers includes any wait for the peer." +
         untimed + "</p></section>\n";
}

std::string fate_of(const Job& job, const Communicator& communicator) {
  if (communicator.is_abandoned) return "Given up by the recovery";
  if (const Rank* first = communicator.first_to_fail(); first != nullptr && first->failure) {
    return fmt::format("<span class=failed>{}</span> at {}", tutti_status_name(first->failure->status),
                       duration_text(first->failure->time));
  }
  std::int64_t last = 0;
  for (const auto& [number, rank] : communicator.ranks) {
    const Process& process = job.process_of(*rank);
    if (!rank->ended && process.is_running) return "In use";
    if (!rank->ended && process.has_died()) return "<span class=failed>Cut off</span>";
    last = std::max(last, rank->ended.value_or(process.last_sign));
  }
  return "Ended in order at " + duration_text(last);
}

std::string communicators_section(const Job& job) {
  constexpr std::size_t kMostRows = 200;
  std::string text =
      "<section id=communicators><h2>Communicators</h2><table><tr><th>No.<th class=text>Made by<th>At"
      "<th>Size<th class=text>Members<th>Collectives<th class=text>End<th class=text>Identity</tr>";
  for (std::size_t index = 0; index < std::min(job.communicators.size(), kMostRows); ++index) {
    const Communicator& communicator = job.communicators[index];
    Participants members;
    std::uint64_t collectives = 0;
    for (const auto& [number, participant] : communicator.participants) members.insert(participant);
    for (const auto& [number, rank] : communicator.ranks) collectives = std::max(collectives, rank->collectives_begun);
    text += fmt::format(
        "<tr><th>{}</th><td class=text>{}{}</td><td>{}</td><td>{}</td><td class=text>{}</td><td>{}</td><td "
        "class=text>{}</td>"
        "<td class=text><code>{}</code></td></tr>",
        index + 1, html(communicator.how), communicator.parent ? fmt::format(" from {}", *communicator.parent + 1) : "",
        duration_text(communicator.born), with_commas(static_cast<std::uint64_t>(communicator.size)),
        html(names_of(job, members)), with_commas(collectives), fate_of(job, communicator),
        communicator.identity == 0 ? "" : fmt::format("{:016x}", communicator.identity));
  }
  return text + "</table>" + and_more(job.communicators.size(), kMostRows, "communicator") + "</section>\n";
}

}  // namespace

std::string page_of(const Report& report) {
  const Job& job = report.job;
  const CallCounts calls = count_calls(job);
  const WaitTable waits = wait_table(job);
  const std::string program = html(job.process_of(*job.communicators.front().ranks.begin()->second).program);
  return fmt::format(R"(<!doctype html>
<html lang=en><meta charset=utf-8>
<meta http-equiv=Content-Security-Policy content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name=viewport content="width=device-width, initial-scale=1">
<title>{0}: {1}</title>
<style>{2}</style>
<main><header id=top><p><b>Tutti report</b> <span id=program>{0}</span></p>{3}</header>
{4}{5}{6}{7}{8}{9}<footer class=note>{10}</footer></main>
<div id=tip hidden></div>
<script id=data type=application/json>{11}</script>
<script>{12}</script>
</html>
)",
                     program, html(report.findings.front().headline), kPageStyle, facts_line(job, calls),
                     verdict_section(report), gaps_section(report.gaps), timeline_section(job, calls),
                     waits_section(job, waits), bandwidth_section(job, calls), communicators_section(job),
                     html(report.other_jobs), chart_data(report, waits), kPageScript);
}

}  // namespace tutti::tools::report
