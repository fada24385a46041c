#include <algorithm>
#include <cctype>
#include <sstream>

#include "common/collective.hpp"
#include "common/text.hpp"
#include "doctor/stages.hpp"
#include "inspect/printable.hpp"

namespace tutti::tools::doctor {
namespace {

constexpr std::size_t kLineWidth = 100;

std::string text_at(const Json& object, const char* key) { return printable(plain_text(object.at(key))); }

/// Three digits or more, without an exponent.
std::string figure(const Json& value) {
  if (value.is_null()) return "-";
  const double number = value;
  return fmt::format("{:.{}f}", number, number >= 100 ? 0 : number >= 10 ? 1 : number >= 1 ? 2 : 3);
}

void print_wrapped(const std::string& label, const std::string& text) {
  std::string line = label;
  std::istringstream words{printable(text)};
  for (std::string word; words >> word;) {
    if (line.size() > label.size() && line.size() + word.size() >= kLineWidth) {
      fmt::print("{}\n", line);
      line.assign(label.size(), ' ');
    }
    line += " " + word;
  }
  fmt::print("{}\n", line);
}

void print_links(const Json& report) {
  if (report.at("link_classes").empty()) return;
  constexpr const char* kRow = "{:<20}{:>8}{:>12}{:>10}{:>11}{:>10}\n";
  fmt::print("\n");
  fmt::print(kRow, "Links", "tried", "latency us", "GB/s", "predicted", "slowest");
  for (const Json& row : report.at("link_classes")) {
    fmt::print(kRow, "  " + text_at(row, "class"), text_at(row, "links"), figure(row.at("latency_microseconds")),
               figure(row.at("gigabytes_per_second")), figure(row.at("predicted_gigabytes_per_second")),
               figure(row.at("slowest_gigabytes_per_second")));
  }
}

void print_calls(const std::string& title, const std::vector<Json>& calls, const char* key) {
  if (calls.empty()) return;
  constexpr const char* kRow = "{:<40}{:>10}{:>11}   {}\n";
  fmt::print("\n");
  fmt::print(kRow, title, "us", "predicted", "variant");
  for (const Json& call : calls) {
    fmt::print(kRow, "  " + text_at(call, key), call.at("right") == true ? figure(call.at("microseconds")) : "FAILED",
               figure(call.at("predicted_microseconds")), text_at(call, "algorithm"));
  }
}

/// The report has every call. A person gets what the library would choose for the longest ones.
void print_measurements(const Json& report) {
  if (!report.contains("bytes")) return;
  const std::string size = format_bytes(report.at("bytes"));
  print_links(report);
  print_calls("Memory, in an all-reduce of " + size, report.at("memory"), "memory");
  std::vector<Json> chosen;
  for (const Json& call : report.at("calls")) {
    const bool is_shown =
        call.at("chosen") == true && call.at("memory") == "plain" && call.at("bytes") == report.at("bytes");
    if (is_shown && !text_at(call, "collective").ends_with("_v") &&
        !text_at(call, "algorithm").starts_with("multicast/"))
      chosen.push_back(call);
  }
  print_calls("Collectives of " + size, chosen, "collective");
  if (report.contains("variants") || report.contains("multicast")) fmt::print("\n");
  if (report.contains("variants")) {
    std::string text = text_at(report.at("variants"), "right") + " right";
    for (const auto& [key, words] :
         {std::pair{"failed", "FAILED"}, {"declined", "not for these ranks"}, {"left_out", "left out"}}) {
      if (report.at("variants").at(key) != 0)
        text += fmt::format(", {} {}", text_at(report.at("variants"), key), words);
    }
    print_wrapped("Variants: ", text);
  }
  if (report.contains("multicast")) print_wrapped("Multicast:", report.at("multicast"));
}

/// Returns their number.
std::size_t print_findings(const Json& report, const char* severity, const std::string& label) {
  std::size_t count = 0;
  for (const Json& finding : report.at("findings")) {
    if (finding.at("severity") != severity) continue;
    ++count;
    fmt::print("\n");
    print_wrapped(fmt::format("{:<8}", label), plain_text(finding.at("text")) + ".");
    if (const std::string remedy = finding.at("remedy"); !remedy.empty()) print_wrapped("  Remedy:", remedy + ".");
  }
  return count;
}

}  // namespace

void print_summary(const Json& report, const std::string& path) {
  fmt::print("{} on {}{}\n", counted(report.at("ranks"), "rank"), counted(report.at("machines"), "machine"),
             report.contains("home") ? fmt::format(" ({})", text_at(report, "home")) : "");
  print_measurements(report);
  for (const Json& text : report.at("left_out")) print_wrapped("Left out: ", text);
  print_findings(report, "note", "Note:    ");
  const std::size_t warnings = print_findings(report, "warning", "Warning: ");
  const std::size_t failures = print_findings(report, "failure", "FAILURE: ");
  fmt::print("\nSettings to use:{}\n", report.at("settings").empty() ? " no change" : "");
  for (const Json& line : report.at("settings")) fmt::print("  {}\n", plain_text(line));
  fmt::print("\n{} in {:.0f} s: {}, {}{}. The report is {}\n", report.at("passed") == true ? "PASSED" : "FAILED",
             report.at("seconds").get<double>(), counted(failures, "failure"), counted(warnings, "warning"),
             report.at("left_out").empty() ? "" : ", parts left out", printable(path));
  std::fflush(stdout);
}

}  // namespace tutti::tools::doctor
