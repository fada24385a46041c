// Starts the jobs that try the variants which launch their own kernels, and tallies what their ranks find.
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "bench/team.hpp"
#include "common/problem.hpp"
#include "verify/findings.hpp"
#include "verify/subject.hpp"

namespace tutti::tools {
namespace {

constexpr int kMostLaunchingRanks = 16;

bool has_failed(const Subject& subject) {
  return std::ranges::any_of(kNativeStages,
                             [&](const NativeStage& stage) { return !(subject.*stage.tally).failure.empty(); });
}

std::vector<Finding> run_job(const char* kind, int ranks, const std::vector<std::size_t>& indices,
                             const VerifyOptions& options) {
  std::string path = std::filesystem::temp_directory_path() / "tutti-verify-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) throw Problem{"cannot make a file for the ranks' findings; set TMPDIR to a folder that can be written"};
  close(file);
  RunOptions run{.ranks = ranks, .grace_ms = 1000, .command = options.command_line};
  run.command.front() = own_path();
  Words job{kind, path};
  for (const std::size_t index : indices) job.push_back(std::to_string(index));
  // Before the user's words, which may hold a "--".
  for (std::string& word : job) word.insert(0, "--job=");
  run.command.insert(run.command.begin() + 2, job.begin(), job.end());
  static_cast<void>(run_command(run));
  std::vector<Finding> findings = Finding::read_all(path);
  std::filesystem::remove(path);
  return findings;
}

/// A job ends at its first hang or crash, and a new one takes the subjects after that.
void run_jobs(const char* kind, int ranks, std::vector<std::size_t> indices, std::vector<Subject>& subjects,
              const VerifyOptions& options) {
  std::erase_if(indices, [&](std::size_t index) { return has_failed(subjects[index]); });
  while (!indices.empty()) {
    Finding begun{.subject = indices.front(), .text = "starting"};
    bool ended = false;
    for (const Finding& finding : run_job(kind, ranks, indices, options)) {
      Tally& tally = subjects.at(finding.subject).*kNativeStages.at(finding.stage).tally;
      if (finding.kind == Finding::kBegun) begun = finding;
      if (finding.kind == Finding::kPassed) ++tally.checked;
      if (finding.kind == Finding::kDeclined) tally.skipped = "it declines every call tried: " + finding.text;
      if (finding.kind == Finding::kFailed && tally.failure.empty()) tally.failure = finding.text;
      ended = ended || finding.kind == Finding::kEnded;
    }
    if (ended) return;
    if (Subject& subject = subjects[begun.subject]; !has_failed(subject))
      (subject.*kNativeStages.at(begun.stage).tally).failure = "the ranks hung or crashed while " + begun.text;
    std::erase_if(indices, [&](std::size_t index) { return index <= begun.subject; });
  }
}

}  // namespace

void check_launches(std::vector<Subject>& subjects, const VerifyOptions& options) {
  std::vector<int> counts = options.ranks.empty() ? std::vector{3, 2, 8} : options.ranks;
  std::erase_if(counts, [](int ranks) { return ranks < 2 || ranks > kMostLaunchingRanks; });
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < subjects.size(); ++index) {
    Subject& subject = subjects[index];
    if (!subject.launches()) continue;
    if (subject.is_custom()) {
      subject.runs.skipped = "only its module knows the right result";
    } else if (counts.empty()) {
      subject.runs.skipped =
          fmt::format("it is run on 2 to {} ranks; give such a number in --ranks", kMostLaunchingRanks);
    } else if (!uses_gpu("auto")) {
      subject.runs.skipped =
          "there is no GPU, so results, graph replays and late, dead and mismatched peers went unchecked";
    } else {
      indices.push_back(index);
    }
  }
  for (const int ranks : counts) {
    std::vector<std::size_t> served;
    std::vector<std::size_t> before;
    before.reserve(subjects.size());
    for (const Subject& subject : subjects) before.push_back(subject.runs.checked);
    run_jobs("results", ranks, indices, subjects, options);
    // Peers die and differ at the first number of ranks that a variant serves.
    std::ranges::copy_if(indices, std::back_inserter(served),
                         [&](std::size_t i) { return before[i] == 0 && subjects[i].runs.checked != 0; });
    for (const std::size_t index : served) run_jobs("dead", ranks, {index}, subjects, options);
    run_jobs("mismatched", ranks, served, subjects, options);
  }
}

}  // namespace tutti::tools
