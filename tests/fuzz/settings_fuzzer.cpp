// The input is an environment, a NAME=value to a line: settings, and launchers' variables.
#include <array>
#include <cstdlib>
#include <map>

#include "base/text.hpp"
#include "transport/control/launcher.hpp"

namespace {

void check_that_rows_read_back(const tutti::Settings& settings) {
  tutti::Settings copy;
  const auto rows = settings.rows();
  for (const auto& row : rows) copy.apply(std::array{tutti_param_t{row.name.c_str(), row.value.c_str()}});
  const auto copied = copy.rows();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (copied[i].value != rows[i].value) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::map<std::string, std::string> variables;
  for (const std::string_view line : tutti::split_at({reinterpret_cast<const char*>(data), size}, '\n')) {
    variables.emplace(line.substr(0, line.find('=')), line.substr(line.find('=') + 1));
  }
  const std::string shown = tutti::printable({reinterpret_cast<const char*>(data), size});
  if (tutti::printable(shown) != shown || shown.find_first_of("\n\r\x1b") != std::string::npos) std::abort();
  tutti::Settings settings;
  for (const auto& [name, value] : variables) {
    try {
      settings.apply(std::array{tutti_param_t{name.c_str(), value.c_str()}});
    } catch (const tutti::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
    }
  }
  check_that_rows_read_back(settings);
  try {
    const auto launch = tutti::transport::read_launch(settings, [&](const char* name) { return variables[name]; });
    if (launch.rank < 0 || launch.rank >= launch.size) std::abort();
    (void)tutti::transport::choose_interface(std::vector<tutti::transport::Interface>{{"eth0"}}, settings.interface);
  } catch (const tutti::Error&) {  // NOLINT(bugprone-empty-catch): likewise.
  }
  return 0;
}
