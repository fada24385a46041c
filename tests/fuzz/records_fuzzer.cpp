#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "report/page.hpp"

namespace {

namespace report = tutti::tools::report;

/// Gives each record the right checksum, or no mutation would get past it.
std::string with_checksums(std::string file) {
  for (std::size_t at = 64; at + 64 <= file.size();) {
    std::uint16_t cells = 0;
    std::memcpy(&cells, &file[at + 6], sizeof cells);
    const std::uint32_t sum = report::checksum(std::string_view{file}.substr(at, cells * std::size_t{64}));
    std::memcpy(&file[at], &sum, sizeof sum);
    at += cells == 0 || cells > 24 ? 64 : cells * std::size_t{64};
  }
  return file;
}

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(part, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

}  // namespace

// The input is files of flight records, one after another. Each is refused with a Problem, or has its part in a page
// in which no text of the records has become a script or a comment.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::vector<report::Process> processes;
  for (std::string_view rest{reinterpret_cast<const char*>(data), size}; !rest.empty();) {
    const std::string_view file = rest.substr(0, rest.find("TUTTIREC", 1));
    rest.remove_prefix(file.size());
    try {
      processes.push_back(report::parse_records(with_checksums(std::string{file}), 100));
      static_cast<void>(report::parse_records(file, 100));
    } catch (const tutti::tools::Problem&) {  // NOLINT(bugprone-empty-catch): the others go on without it.
    }
  }
  for (const report::Job& job : report::find_jobs(std::move(processes))) {
    const std::string page = report::page_of({job, report::judge(job, false), report::gaps_in(job)});
    if (occurrences(page, "</script") != 2 || occurrences(page, "<!--") != 0) std::abort();
  }
  return 0;
}
