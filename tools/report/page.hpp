/// @file
/// The report as one HTML page that needs no other file. Words and tables are in the HTML; a script draws the charts.
#pragma once

#include <string>
#include <vector>

#include "report/job.hpp"
#include "report/statistics.hpp"
#include "report/verdict.hpp"

namespace tutti::tools::report {

struct Report {
  const Job& job;
  std::vector<Finding> findings;
  std::vector<std::string> gaps;  ///< Any makes it a partial report.
  std::string other_jobs;         ///< A sentence, if the records hold others.
};

[[nodiscard]] std::string page_of(const Report& report);

/// The JSON that page.js draws. Its size is bounded, whatever the job's, and it is safe within a script element.
[[nodiscard]] std::string chart_data(const Report& report, const WaitTable& waits);

}  // namespace tutti::tools::report
