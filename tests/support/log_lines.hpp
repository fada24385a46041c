#pragma once

#include <doctest/doctest.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <string>
#include <vector>

namespace tutti::test {

/// Keeps what the library logs at exactly one level, for as long as it lives.
class LogLines {
 public:
  explicit LogLines(int32_t level = TUTTI_LOG_WARN) : level_{level} {
    const auto keep = [](void* user_data, int32_t own_level, int32_t /*rank*/, const char* text) {
      auto& self = *static_cast<LogLines*>(user_data);
      if (own_level == self.level_) self.lines_.emplace_back(text);
    };
    REQUIRE(tutti_log_set_callback(level, keep, this) == TUTTI_OK);
  }
  LogLines(const LogLines&) = delete;
  LogLines& operator=(const LogLines&) = delete;
  ~LogLines() { tutti_log_set_callback(TUTTI_LOG_OFF, nullptr, nullptr); }

  /// How many lines hold all of `phrases`.
  [[nodiscard]] std::ptrdiff_t count(const std::vector<std::string>& phrases) const {
    return std::count_if(lines_.begin(), lines_.end(), [&](const std::string& line) {
      return std::all_of(phrases.begin(), phrases.end(),
                         [&](const std::string& phrase) { return line.find(phrase) != std::string::npos; });
    });
  }
  [[nodiscard]] std::string text() const {
    std::string all;
    for (const std::string& line : lines_) all += line + "\n";
    return all;
  }

 private:
  int32_t level_;
  std::vector<std::string> lines_;
};

}  // namespace tutti::test
