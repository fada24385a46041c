#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// A process has one log callback, so only one of these may live at a time. Both work in the body of a rank.
namespace tutti::test {

/// For as long as it lives, hands each line up to `level` to `listener`, on the thread that logs it.
class LogListener {
 public:
  using Listener = std::function<void(std::int32_t level, std::string_view text)>;

  LogListener(std::int32_t level, Listener listener) : listener_{std::move(listener)} {
    const auto forward = [](void* self, std::int32_t line_level, std::int32_t /*rank*/, const char* text) {
      static_cast<LogListener*>(self)->listener_(line_level, text);
    };
    if (tutti_log_set_callback(level, forward, this) != TUTTI_OK) throw std::runtime_error{tutti_last_error()};
  }
  LogListener(const LogListener&) = delete;
  LogListener& operator=(const LogListener&) = delete;
  ~LogListener() { tutti_log_set_callback(TUTTI_LOG_OFF, nullptr, nullptr); }

 private:
  Listener listener_;
};

/// Keeps what the library logs at exactly one level, for as long as it lives.
class LogLines {
 public:
  explicit LogLines(std::int32_t level = TUTTI_LOG_WARN)
      : listener_{level, [this, level](std::int32_t line_level, std::string_view line) {
                    const std::lock_guard lock{mutex_};
                    if (line_level == level) lines_.emplace_back(line);
                  }} {}

  /// How many lines hold all of `phrases`.
  [[nodiscard]] std::ptrdiff_t count(const std::vector<std::string>& phrases) const {
    const std::lock_guard lock{mutex_};
    return std::count_if(lines_.begin(), lines_.end(), [&](const std::string& line) {
      return std::all_of(phrases.begin(), phrases.end(),
                         [&](const std::string& phrase) { return line.find(phrase) != std::string::npos; });
    });
  }
  [[nodiscard]] std::string text() const {
    const std::lock_guard lock{mutex_};
    std::string all;
    for (const std::string& line : lines_) all += line + "\n";
    return all;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> lines_;
  LogListener listener_;  // Last, since it uses the others.
};

}  // namespace tutti::test
