#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "launch/children.hpp"

namespace tutti::tools {

struct Supervision {
  std::chrono::milliseconds grace{};
  bool elastic = false;
  int most_replacements = 0;
  bool verbose = false;
};

/// Starts `command` once for each entry of `ranks`, with those variables added, and waits for all. It passes signals
/// on. When a job must end, its ranks get the grace, then SIGTERM, and after as long again SIGKILL.
///
/// A failure ends the job, unless the job is elastic or the other ranks recover from it. Returns the exit code of the
/// first rank to fail, or 128 plus its signal. In an elastic job, a failure that the others have recovered from does
/// not count.
[[nodiscard]] int run_processes(const std::vector<std::string>& command, const std::vector<Environment>& ranks,
                                const Supervision& supervision);

}  // namespace tutti::tools
