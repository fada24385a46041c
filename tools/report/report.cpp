// tutti report: finds the files, picks the job, and writes its page.
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "commands.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"
#include "inspect/printable.hpp"
#include "report/page.hpp"

namespace tutti::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestRecords = std::size_t{1} << 30U;
/// Over all files. They take about 300 MB.
constexpr std::size_t kMostCalls = 4'000'000;

std::vector<fs::path> record_files(const Words& inputs) {
  std::vector<fs::path> files;
  for (const std::string& input : inputs) {
    if (std::error_code error; !fs::is_directory(input, error)) {
      if (error) throw Problem{"cannot open {}: {}; name the folder that TUTTI_RECORD named", input, error.message()};
      files.emplace_back(input);
      continue;
    }
    // Folders that were copied from several machines may lie side by side.
    for (const auto& entry : fs::recursive_directory_iterator{input, fs::directory_options::skip_permission_denied}) {
      if (entry.path().extension() == ".tutti") files.push_back(entry.path());
    }
  }
  if (files.empty())
    throw Problem{"there are no flight records in {}; run the job with TUTTI_RECORD set to a folder",
                  join(inputs, ", ")};
  std::ranges::sort(files);
  return files;
}

/// The process holds a lock on its file for as long as it lives.
bool is_being_written(const fs::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  struct flock lock{.l_type = F_RDLCK, .l_whence = SEEK_SET};
  const bool is_locked = ::fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  ::close(file);
  return is_locked;
}

report::Process read_records(const fs::path& path, std::size_t most_calls) {
  if (std::error_code error; !fs::is_regular_file(path, error)) throw Problem{"it is no file"};
  const bool is_running = is_being_written(path);
  report::Process process = report::parse_records(read_file(path, kLargestRecords), most_calls);
  process.file = path.filename();
  process.is_running = is_running;
  if (is_running) process.torn_records = process.damaged_bytes = 0;  // It wrote on while this read.
  return process;
}

/// A file that is of no use leaves a sentence in `gaps`.
std::vector<report::Process> read_all(const std::vector<fs::path>& files, std::vector<std::string>& gaps) {
  std::vector<report::Process> processes;
  std::map<std::uint64_t, std::size_t> by_key;
  for (const fs::path& path : files) {
    try {
      report::Process process = read_records(path, std::max<std::size_t>(kMostCalls / files.size(), 64));
      if (process.ranks.empty() && process.cut_bytes + process.damaged_bytes != 0)
        throw Problem{"it is cut or damaged, and what is left tells of no communicator"};
      if (process.ranks.empty()) continue;  // Such as a newcomer that still waits.
      // Of two copies of one file, the later knows more.
      const std::size_t index =
          process.key == 0 ? processes.size() : by_key.try_emplace(process.key, processes.size()).first->second;
      if (index == processes.size()) {
        processes.push_back(std::move(process));
      } else if (process.last_sign > processes[index].last_sign) {
        processes[index] = std::move(process);
      }
    } catch (const report::LaterFormat& problem) {
      throw Problem{"cannot read {}: {}", path.string(), problem.what()};
    } catch (const Problem& problem) {
      gaps.push_back(fmt::format("{} is left out: {}.", path.filename().string(), problem.what()));
    }
  }
  if (processes.empty())
    throw Problem{"none of the records can be used. {}", gaps.empty() ? "They tell of no communicator." : gaps.front()};
  return processes;
}

/// A running job writes on while its files are read in turn, so a later file can tell of a failure whose cause is
/// missing from an earlier one. A reading that finds no new failure began after them all, and so holds their causes.
std::vector<report::Process> read_settled(const std::vector<fs::path>& files, std::vector<std::string>& gaps) {
  constexpr int kMostReadings = 5;  // Some jobs never stop failing.
  std::set<std::pair<std::uint64_t, std::uint32_t>> failed;
  for (int reading = 1;; ++reading) {
    gaps.clear();
    std::vector<report::Process> processes = read_all(files, gaps);
    const std::size_t known = failed.size();
    for (const report::Process& process : processes) {
      for (const report::Rank& rank : process.ranks) {
        if (rank.failure) failed.emplace(process.key, rank.key);
      }
    }
    if (failed.size() == known || reading == kMostReadings ||
        std::ranges::none_of(processes, &report::Process::is_running))
      return processes;
  }
}

void list_jobs(const std::vector<report::Job>& jobs, bool has_unread_files) {
  for (const report::Job& job : jobs) {
    fmt::print("{:3}  {}  {:>12}  {:>14}  {}: {}\n", &job - jobs.data() + 1, report::date_text(job.start),
               report::duration_text(job.length), report::counted(job.processes.size(), "process"),
               printable(job.processes.front().program),
               printable(report::judge(job, has_unread_files).front().headline));
  }
}

void print_verdict(const report::Report& whole) {
  constexpr std::size_t kMostLines = 10;
  for (std::size_t index = 0; index < std::min(whole.findings.size(), kMostLines); ++index) {
    const report::Finding& finding = whole.findings[index];
    fmt::print("{}. {}\n", printable(finding.headline), printable(finding.detail));
    if (!finding.error.empty()) fmt::print("  {}\n", printable(finding.error));
  }
  if (!whole.gaps.empty()) fmt::print("This report is partial:\n");
  for (std::size_t index = 0; index < std::min(whole.gaps.size(), kMostLines); ++index)
    fmt::print("  {}\n", printable(whole.gaps[index]));
  if (!whole.other_jobs.empty()) fmt::print("{}\n", whole.other_jobs);
}

}  // namespace

int report_command(const ReportOptions& options) {
  const std::vector<fs::path> files = record_files(options.inputs);
  for (const fs::path& file : files) {
    if (std::error_code error; fs::equivalent(file, options.output, error))
      throw Problem{"{} holds records; give the page another name with -o", options.output};
  }
  std::vector<std::string> unread;
  const std::vector<report::Job> jobs = report::find_jobs(read_settled(files, unread));
  if (options.list) return list_jobs(jobs, !unread.empty()), 0;
  if (options.job > jobs.size())
    throw Problem{"there is no job {}, but only {}; --list shows them", options.job,
                  report::counted(jobs.size(), "job")};
  const std::size_t number = options.job == 0 ? jobs.size() : options.job;
  const report::Job& job = jobs[number - 1];

  std::vector<std::string> gaps = report::gaps_in(job);
  gaps.insert(gaps.end(), unread.begin(), unread.end());
  report::Report whole{job, report::judge(job, !unread.empty()), std::move(gaps)};
  if (jobs.size() > 1) {
    whole.other_jobs = fmt::format("This is job {} of {} in these records; --list shows them, and --job picks one.",
                                   number, jobs.size());
  }
  write_file(options.output, report::page_of(whole));
  print_verdict(whole);
  fmt::print("The page is {}\n", printable(options.output));
  return 0;
}

}  // namespace tutti::tools
