#include "doctor/examination.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "inspect/printable.hpp"

namespace tutti::tools::doctor {
namespace {

constexpr int kReportVersion = 1;
constexpr std::size_t kMostLibraryWarnings = 10;
constexpr std::size_t kMostCrashOutputs = 5;
constexpr std::array kSeverityNames{"failure", "warning", "note"};

bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

}  // namespace

std::vector<int> ranks_with(const Replies& replies, const char* key) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(replies.of); ++rank) {
    if (replies.of[rank].contains(key)) ranks.push_back(rank);
  }
  return ranks;
}

std::string counted(std::uint64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Examination::Examination(Team& team, const DoctorOptions& chosen, const Environment& environment)
    : options{chosen},
      team_{team},
      workers_{team, environment, [this] { draw(false); }},
      end_{start_ + std::chrono::seconds{chosen.budget_s}} {
  report = {{"format", "tutti-doctor"}, {"version", kReportVersion}, {"passed", false},
            {"finished", false},        {"ranks", ranks()},          {"machines", machines()}};
  for (const char* list : {"findings", "settings", "left_out", "link_classes", "links", "memory", "calls", "declined",
                           "crash_output", "systems"}) {
    report[list] = Json::array();
  }
}

std::string Examination::name_of(int rank) const {
  const bool known = machines() > 1 && rank < std::ssize(hosts) && !hosts[rank].empty();
  return known ? fmt::format("rank {} ({})", rank, hosts[rank]) : fmt::format("rank {}", rank);
}

std::string Examination::name_of(const std::vector<int>& some) const {
  return name_of(some.front()) + (some.size() > 1 ? " and " + counted(some.size() - 1, "other") : "");
}

std::string Examination::explain(const Replies& replies) const {
  return fmt::format("{} {}", name_of(replies.culprits.front()), replies.error());
}

void Examination::begin(const std::string& stage, double share) {
  const Clock::time_point now = Clock::now();
  stage_end_ = now + std::chrono::duration_cast<Clock::duration>((end_ - now) * share);
  stage_ = stage;
  detail_.clear();
  if (has_time()) draw(true);
}

std::string Examination::why_stopped() const {
  return given_up_ ? "the ranks could not go on" : "no time was left; raise --budget-s";
}

void Examination::show(const std::string& detail) {
  detail_ = ": " + printable(detail);
  draw(false);
}

/// A terminal gets one line that changes. A log gets a line for each stage, and one every few seconds.
void Examination::draw(bool new_stage) {
  const std::chrono::milliseconds pause{on_terminal() ? 100 : 5000};
  if (!new_stage && Clock::now() - drawn_ < pause) return;
  drawn_ = Clock::now();
  const std::string line = fmt::format("[{:2.0f} s] {}{}", microseconds_since(start_) / 1e6, stage_, detail_);
  if (on_terminal()) {
    fmt::print(stderr, "\r{:.79}\x1b[K", line);
  } else {
    fmt::print(stderr, "{}\n", line);
  }
}

double Examination::end_progress() {
  fmt::print(stderr, "{}", on_terminal() ? "\r\x1b[K" : "\n");
  return microseconds_since(start_) / 1e6;
}

/// Later than the library's own timeout, whose text says who waits for whom.
std::chrono::milliseconds Examination::step_limit() const {
  return std::chrono::milliseconds{options.timeout_ms} * 5 / 4;
}

/// Starting CUDA and compiling kernels may take long, and nothing can be tried before.
std::chrono::milliseconds Examination::start_limit() const {
  return std::max(step_limit(), std::chrono::duration_cast<std::chrono::milliseconds>(end_ - Clock::now()));
}

Replies Examination::ask(const Json& step, std::chrono::milliseconds limit) {
  Replies replies = step.is_null() ? workers_.stop(limit) : workers_.run(step, limit);
  if (!replies.broken()) {
    note_warnings(replies);
    return replies;
  }
  started_ = connected_ = false;
  const std::string output = replies.of[replies.culprits.front()].value("output", "");
  if (!output.empty() && report["crash_output"].size() < kMostCrashOutputs)
    report["crash_output"].push_back({{"rank", replies.culprits.front()}, {"text", output}});
  return replies;
}

void Examination::start_workers() {
  Environment changes = changes_;
  // With this variable of CUDA's, a kernel that lacks native code fails to load at once. Nothing else tells of that.
  if (!may_compile_) changes["CUDA_DISABLE_PTX_JIT"] = "1";
  workers_.restart(changes);
  started_ = true;
}

bool Examination::allow_compilation(const Replies& replies) {
  if (may_compile_ || !replies.broken() || replies.error().find("kernel image") == std::string::npos) return false;
  may_compile_ = true;
  add({Severity::kWarning, "compiled_at_load",
       "Some kernels have no native code for this GPU. The driver must compile them as a job starts, which may take "
       "a minute",
       "Build Tutti and your modules with the GPU's compute capability in -Dgpu_architectures; "
       "nvidia-smi --query-gpu=compute_cap --format=csv shows it"});
  return true;
}

Replies Examination::survey() {
  start_workers();
  return ask({{"name", "survey"}, {"home", options.home}}, start_limit());
}

std::optional<std::string> Examination::connect() {
  while (!connected_) {
    if (!started_) start_workers();
    Replies replies = ask({{"name", "open"}}, start_limit());
    if (replies.broken()) return explain(replies);
    // While the driver compiles, ranks may be far apart.
    const std::int64_t patience = start_limit().count();
    replies = ask({{"name", "connect"},
                   {"id", replies.of[0].at("id")},
                   {"gpu", gpu},
                   {"bytes", bytes},
                   {"timeout_ms", may_compile_ ? patience : options.timeout_ms},
                   {"join_timeout_ms", patience}},
                  start_limit());
    if (allow_compilation(replies)) continue;
    if (replies.broken()) return explain(replies);
    connected_ = true;
    machine_of = replies.of[0].at("machine_of").get<std::vector<int>>();
    report["home"] = replies.of[0].at("home");
    note_fallbacks(replies);
    const std::vector<int> sliced = ranks_with(replies, "time_sliced");
    if (sliced.empty()) continue;
    add({Severity::kWarning, "time_slices",
         fmt::format("Processes take turns on a GPU, so each call waits for time slices: {}", name_of(sliced)),
         "Give each rank its own GPU, or start MPS before the job"});
    recommend("nvidia-cuda-mps-control -d");
  }
  return std::nullopt;
}

std::optional<Replies> Examination::run(const Json& step) {
  for (;;) {
    if (const std::optional<std::string> error = connect()) {
      add({Severity::kFailure, "no_communicator", "The ranks cannot make a communicator again: " + *error,
           "Mend the other failures first"});
      give_up();
      return std::nullopt;
    }
    Replies replies = ask(step, may_compile_ ? start_limit() : step_limit());
    if (!allow_compilation(replies)) return replies;
  }
}

void Examination::disconnect(const Environment& changes) {
  changes_ = changes;
  if (!connected_) {
    started_ = false;
    return;
  }
  const Replies finished = ask({{"name", "finish"}, {"machines", machines()}}, step_limit());
  const Replies ended = finished.broken() ? finished : ask(nullptr, step_limit());
  started_ = connected_ = false;
  if (ended.broken()) {
    add({Severity::kFailure, "bad_exit", "As the communicator was destroyed, " + explain(ended), "Send us the report"});
    return;
  }
  if (finished.of[0].contains("ucx_error")) {
    add({Severity::kNote, "no_ucx", "Jobs on several machines need UCX: " + plain_text(finished.of[0].at("ucx_error")),
         "Install UCX 1.13 or later (libucx0), or set TUTTI_UCX_LIBRARY to its libucp.so.0"});
  }
}

/// The library's text for each is its cause, a semicolon and its remedy.
void Examination::note_fallbacks(const Replies& replies) {
  std::map<std::pair<std::string, std::string>, std::vector<int>> ranks_by_fallback;
  for (const int rank : ranks_with(replies, "fallbacks")) {
    for (const Json& fallback : replies.of[rank].at("fallbacks"))
      ranks_by_fallback[{fallback.at("name"), fallback.at("text")}].push_back(rank);
  }
  for (const auto& [fallback, some] : ranks_by_fallback) {
    const auto& [name, text] = fallback;
    const std::size_t end = text.find("; ");
    std::string remedy = text.substr(end + 2);
    remedy.front() = static_cast<char>(std::toupper(static_cast<unsigned char>(remedy.front())));
    add({Severity::kWarning, name, fmt::format("On {}, {}", name_of(some), text.substr(0, end)), remedy});
  }
}

/// The library's warnings name their own remedies. Those that differ only in their numbers count as one.
void Examination::note_warnings(const Replies& replies) {
  for (const int rank : ranks_with(replies, "warnings")) {
    for (const std::string& text : replies.of[rank].at("warnings").get<Words>()) {
      if (text.starts_with("TUTTI_MULTICAST") && options.multicast == "off") continue;  // The doctor turned it on.
      std::string shape = text;
      std::erase_if(shape, [](char character) { return std::isxdigit(static_cast<unsigned char>(character)) != 0; });
      if (warnings_.size() < kMostLibraryWarnings && warnings_.insert(shape).second)
        add({Severity::kWarning, "library_warning", fmt::format("On {}, {}", name_of(rank), text), ""});
    }
  }
}

void Examination::add(const Finding& finding) {
  const Json entry{{"severity", kSeverityNames.at(static_cast<std::size_t>(finding.severity))},
                   {"kind", finding.kind},
                   {"text", finding.text},
                   {"remedy", finding.remedy}};
  Json& findings = report["findings"];
  if (std::find(findings.begin(), findings.end(), entry) == findings.end()) findings.push_back(entry);
}

bool Examination::has_found(const char* kind) const {
  const Json& findings = report.at("findings");
  return std::any_of(findings.begin(), findings.end(), [&](const Json& each) { return each.at("kind") == kind; });
}

bool Examination::is_off(const char* setting) const {
  const Json& settings = report.at("systems").at(0).at("settings");
  return std::any_of(settings.begin(), settings.end(),
                     [&](const Json& each) { return each.at("name") == setting && each.at("value") == "off"; });
}

void Examination::recommend(const std::string& line) {
  Json& lines = report["settings"];
  if (std::find(lines.begin(), lines.end(), line) == lines.end()) lines.push_back(line);
}

}  // namespace tutti::tools::doctor
