// What a job's records lack.
#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "common/text.hpp"
#include "report/verdict.hpp"

namespace tutti::tools::report {

std::vector<std::string> gaps_in(const Job& job) {
  constexpr std::size_t kMostListed = 256;
  std::vector<std::string> gaps;
  for (std::size_t index = 0; index < job.communicators.size(); ++index) {
    const Communicator& communicator = job.communicators[index];
    const std::size_t missing = static_cast<std::size_t>(communicator.size) - communicator.ranks.size();
    // Where processes overwrite old communicators, they do so at different times.
    const auto overwrites = [](const Process& process) { return process.overwritten_ranks != 0; };
    if (missing == 0 || communicator.is_abandoned || (index != 0 && std::ranges::any_of(job.processes, overwrites)))
      continue;
    gaps.push_back(fmt::format("There are no records of {} of communicator {}.",
                               ranks_text(communicator.ranks_without_records(kMostListed), missing), index + 1));
  }
  for (const Process& process : job.processes) {
    std::vector<std::string> faults;
    if (process.cut_bytes != 0)
      faults.push_back(fmt::format("its last {} are cut off", format_bytes(process.cut_bytes)));
    if (process.damaged_bytes != 0) faults.push_back(format_bytes(process.damaged_bytes) + " are damaged");
    if (process.torn_records != 0)
      faults.push_back(fmt::format("the process ended while it wrote {}", counted(process.torn_records, "record")));
    if (process.overwritten_ranks != 0)
      faults.push_back(
          fmt::format("the records of {} are overwritten or lost", counted(process.overwritten_ranks, "communicator")));
    if (process.unrecorded_ranks != 0)
      faults.push_back(fmt::format("{} found no room, so raise TUTTI_RECORD_KIB",
                                   counted(process.unrecorded_ranks, "communicator")));
    if (!faults.empty()) gaps.push_back(fmt::format("{}: {}.", process.file, join(faults, "; ")));
  }
  return gaps;
}

}  // namespace tutti::tools::report
