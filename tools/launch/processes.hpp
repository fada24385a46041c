#pragma once

#include <chrono>
#include <map>
#include <string>
#include <vector>

namespace tutti::tools {

using Environment = std::map<std::string, std::string>;

/// Starts `command` once for each entry of `ranks`, with those variables added, and waits for all. It passes signals
/// on. When one fails, the rest get `grace` to end, then SIGTERM, and after as long again SIGKILL. Returns the exit
/// code of the first to fail, or 128 plus its signal.
[[nodiscard]] int run_processes(const std::vector<std::string>& command, const std::vector<Environment>& ranks,
                                std::chrono::milliseconds grace, bool verbose);

}  // namespace tutti::tools
