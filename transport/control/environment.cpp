#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/text.hpp"
#include "transport/control/launcher_variables.hpp"

namespace tutti::transport {
namespace {

/// Empty if it cannot be read.
std::string read_process_file(std::int64_t process, const char* name) {
  const std::ifstream file{fmt::format("/proc/{}/{}", process, name)};
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::int64_t parent_of(std::int64_t process) {
  for (const std::string status = read_process_file(process, "status"); const auto line : split_at(status, '\n')) {
    if (line.starts_with("PPid:")) return parse_integer(trimmed(line.substr(5))).value_or(0);
  }
  return 0;
}

}  // namespace

Environment own_environment() {
  return [](const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library never changes it.
    return std::string{value == nullptr ? "" : value};
  };
}

Ancestry own_ancestry() {
  return [process = std::int64_t{::getppid()}]() mutable -> Environment {
    const std::string entries = process > 0 ? read_process_file(process, "environ") : "";
    if (entries.empty()) return nullptr;
    process = parent_of(process);
    return [all = '\0' + entries + '\0'](const char* name) {
      const std::string key = '\0' + std::string{name} + '=';
      const std::size_t found = all.find(key);
      return found == std::string::npos ? std::string{} : std::string{&all[found + key.size()]};
    };
  };
}

}  // namespace tutti::transport
