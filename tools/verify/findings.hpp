#pragma once

#include <cstdint>
#include <fstream>
#include <iomanip>
#include <string>
#include <vector>

namespace tutti::tools {

/// What a rank tells the command that started it. A rank may hang or crash, so each is written at once, to a file.
struct Finding {
  enum Kind : std::uint8_t { kBegun, kPassed, kDeclined, kFailed, kEnded };

  std::size_t subject = 0;
  std::size_t stage = 0;  ///< Index in kNativeStages.
  int kind = kBegun;
  std::string text;

  void append_to(const std::string& path) const {
    std::ofstream{path, std::ios::app} << subject << ' ' << stage << ' ' << kind << ' ' << std::quoted(text) << '\n';
  }

  [[nodiscard]] static std::vector<Finding> read_all(const std::string& path) {
    std::vector<Finding> all;
    std::ifstream file{path};
    for (Finding each; file >> each.subject >> each.stage >> each.kind >> std::quoted(each.text);) all.push_back(each);
    return all;
  }
};

}  // namespace tutti::tools
