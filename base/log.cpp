#include "base/log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <map>
#include <mutex>
#include <string>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"

namespace tutti {

std::atomic<std::int32_t> log_threshold{TUTTI_LOG_OFF};

namespace {

struct LogSinks {
  std::mutex mutex;
  std::int32_t text_level = TUTTI_LOG_OFF;
  std::string file_pattern;
  std::map<std::string, FileDescriptor> files;
  std::int32_t callback_level = TUTTI_LOG_OFF;
  tutti_log_fn callback = nullptr;
  void* user_data = nullptr;

  void publish() const { log_threshold.store(std::max(text_level, callback_level), std::memory_order_relaxed); }
};

/// Never destroyed: the library's threads may log while the process exits.
LogSinks& log_sinks() {
  static auto* const sinks = new LogSinks;
  return *sinks;
}

std::string expand_log_path(const std::string& pattern, std::int32_t rank) {
  std::string path;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern.compare(i, 2, "%r") == 0) {
      path += rank < 0 ? "process" : std::to_string(rank);
      ++i;
    } else if (pattern.compare(i, 2, "%p") == 0) {
      path += std::to_string(::getpid());
      ++i;
    } else {
      path += pattern[i];
    }
  }
  return path;
}

/// One write for each line, so that processes which share a file do not mix theirs.
void write_log_line(int descriptor, const std::string& line) {
  while (::write(descriptor, line.data(), line.size()) < 0 && errno == EINTR) {
  }
}

int log_descriptor(LogSinks& sinks, std::int32_t rank) {
  if (sinks.file_pattern.empty()) return STDERR_FILENO;
  const auto [entry, fresh] = sinks.files.try_emplace(expand_log_path(sinks.file_pattern, rank));
  auto& [path, file] = *entry;
  if (fresh) {
    file = FileDescriptor{::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)};
    if (!file) {
      write_log_line(STDERR_FILENO,
                     fmt::format("tutti: cannot open {} ({}), so the log goes here; check TUTTI_LOG_FILE\n", path,
                                 describe_errno(errno)));
    }
  }
  return file ? file.get() : STDERR_FILENO;
}

std::string format_log_line(std::int32_t level, std::int32_t rank, const std::string& text) {
  constexpr std::array kNames{"off", "error", "warn", "info", "debug"};
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  std::tm utc{};
  ::gmtime_r(&now.tv_sec, &utc);
  return fmt::format("{:02}:{:02}:{:02}.{:06} tutti[{}] {}{}: {}\n", utc.tm_hour, utc.tm_min, utc.tm_sec,
                     now.tv_nsec / 1000, ::getpid(), rank < 0 ? "" : fmt::format("rank {} ", rank),
                     kNames.at(static_cast<std::size_t>(level)), text);
}

}  // namespace

void configure_log(const Settings& settings) {
  // A communicator that asks for no log leaves another's as it is.
  if (settings.log == TUTTI_LOG_OFF) return;
  LogSinks& sinks = log_sinks();
  const std::lock_guard lock{sinks.mutex};
  sinks.text_level = settings.log;
  if (sinks.file_pattern != settings.log_file) sinks.files.clear();
  sinks.file_pattern = settings.log_file;
  sinks.publish();
}

void set_log_callback(std::int32_t level, tutti_log_fn callback, void* user_data) {
  if (level < TUTTI_LOG_OFF || level > TUTTI_LOG_DEBUG) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "level is {}; pass one of TUTTI_LOG_OFF to TUTTI_LOG_DEBUG", level);
  }
  LogSinks& sinks = log_sinks();
  const std::lock_guard lock{sinks.mutex};
  sinks.callback_level = callback == nullptr ? TUTTI_LOG_OFF : level;
  sinks.callback = callback;
  sinks.user_data = user_data;
  sinks.publish();
}

void write_log(std::int32_t level, std::int32_t rank, fmt::string_view format, fmt::format_args arguments) noexcept {
  try {
    const std::string text = fmt::vformat(format, arguments);
    LogSinks& sinks = log_sinks();
    const std::lock_guard lock{sinks.mutex};
    if (level <= sinks.text_level) write_log_line(log_descriptor(sinks, rank), format_log_line(level, rank, text));
    if (level <= sinks.callback_level && sinks.callback != nullptr) {
      sinks.callback(sinks.user_data, level, rank, text.c_str());
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost line must not fail the work that it describes.
  }
}

}  // namespace tutti
