#include "base/log.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <string>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"
#include "base/text.hpp"

namespace tutti {

std::atomic<std::int32_t> log_threshold{TUTTI_LOG_OFF};

namespace {

struct LogSinks {
  /// Guards the fields. No callback runs under it, so fork() can wait for it.
  std::mutex mutex;
  /// Taken first. Callbacks run one at a time, and none still runs once it has been replaced.
  std::mutex callback_mutex;
  std::int32_t text_level = TUTTI_LOG_OFF;
  std::string file_pattern;
  std::map<std::string, std::shared_ptr<FileDescriptor>> files;
  std::int32_t callback_level = TUTTI_LOG_OFF;
  tutti_log_fn callback = nullptr;
  void* user_data = nullptr;
  std::vector<std::string> mentioned;  ///< The ignored variables that the log has named.

  void publish() const { log_threshold.store(std::max(text_level, callback_level), std::memory_order_relaxed); }
};

/// A callback may call the library, or exit() and so the handlers that do.
thread_local bool in_log_callback = false;

/// Never destroyed: the library's threads may log while the process exits.
LogSinks& log_sinks() {
  static auto* const sinks = [] {
    auto* made = new LogSinks;
    ::pthread_atfork([] { log_sinks().mutex.lock(); }, [] { log_sinks().mutex.unlock(); },
                     [] {
                       log_sinks().mutex.unlock();
                       // Another thread that held it does not exist in the child.
                       if (!in_log_callback) new (&log_sinks().callback_mutex) std::mutex;
                     });
    return made;
  }();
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

/// Null means stderr.
std::shared_ptr<FileDescriptor> open_log_file(LogSinks& sinks, std::int32_t rank) {
  if (sinks.file_pattern.empty()) return nullptr;
  const std::string path = expand_log_path(sinks.file_pattern, rank);
  std::shared_ptr<FileDescriptor>& file = sinks.files[path];
  if (file == nullptr) {
    file = std::make_shared<FileDescriptor>();
    *file = FileDescriptor{::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644)};
    if (const int error = errno; !*file) {
      write_log_line(STDERR_FILENO,
                     fmt::format("tutti: cannot open {} ({}), so the log goes here; check TUTTI_LOG_FILE\n",
                                 printable(path), describe_errno(error)));
    }
  }
  return *file ? file : nullptr;
}

std::string format_log_line(std::int32_t level, std::int32_t rank, const std::string& text) {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  // Not gmtime_r(), whose lock a forked child may find taken.
  return fmt::format("{:02}:{:02}:{:02}.{:06} tutti[{}] {}{}: {}\n", now.tv_sec / 3600 % 24, now.tv_sec / 60 % 60,
                     now.tv_sec % 60, now.tv_nsec / 1000, ::getpid(), rank < 0 ? "" : fmt::format("rank {} ", rank),
                     kLogLevelNames.at(static_cast<std::size_t>(level)), text);
}

void call_log_callback(LogSinks& sinks, std::int32_t level, std::int32_t rank, const std::string& text) {
  const std::lock_guard turn{sinks.callback_mutex};
  if (level > sinks.callback_level || sinks.callback == nullptr) return;
  in_log_callback = true;
  try {
    sinks.callback(sinks.user_data, level, rank, text.c_str());
  } catch (...) {  // NOLINT(bugprone-empty-catch): a callback that throws only loses its line.
  }
  in_log_callback = false;
}

void mention_ignored_variables(const std::vector<std::string>& names) {
  if (names.empty() || !log_enabled(TUTTI_LOG_WARN)) return;
  {
    const std::lock_guard lock{log_sinks().mutex};
    if (std::exchange(log_sinks().mentioned, names) == names) return;
  }
  log(TUTTI_LOG_WARN, -1, "these variables are not settings, and are ignored: {}", fmt::join(names, ", "));
}

}  // namespace

void configure_log(const Settings& settings) {
  // A communicator that asks for no log leaves another's as it is.
  if (settings.log != TUTTI_LOG_OFF) {
    LogSinks& sinks = log_sinks();
    const std::lock_guard lock{sinks.mutex};
    if (sinks.file_pattern != settings.log_file) sinks.files.clear();
    sinks.file_pattern = settings.log_file;
    sinks.text_level = settings.log;
    sinks.publish();
  }
  mention_ignored_variables(settings.ignored);
}

void set_log_callback(std::int32_t level, tutti_log_fn callback, void* user_data) {
  if (level < TUTTI_LOG_OFF || level > TUTTI_LOG_DEBUG) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} is no log level; pass TUTTI_LOG_OFF to TUTTI_LOG_DEBUG", level);
  }
  LogSinks& sinks = log_sinks();
  std::unique_lock turn{sinks.callback_mutex, std::defer_lock};
  if (!in_log_callback) turn.lock();
  const std::lock_guard lock{sinks.mutex};
  sinks.callback_level = callback == nullptr ? TUTTI_LOG_OFF : level;
  sinks.callback = callback;
  sinks.user_data = user_data;
  sinks.publish();
}

void write_log(std::int32_t level, std::int32_t rank, fmt::string_view format, fmt::format_args arguments) noexcept {
  try {
    const std::string text = printable(fmt::vformat(format, arguments));
    LogSinks& sinks = log_sinks();
    std::unique_lock lock{sinks.mutex};
    const bool to_text = level <= sinks.text_level;
    const bool to_callback = level <= sinks.callback_level && !in_log_callback;
    const std::shared_ptr<FileDescriptor> file = to_text ? open_log_file(sinks, rank) : nullptr;
    lock.unlock();
    if (to_text) write_log_line(file != nullptr ? file->get() : STDERR_FILENO, format_log_line(level, rank, text));
    if (to_callback) call_log_callback(sinks, level, rank, text);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost line must not fail the work that it describes.
  }
}

}  // namespace tutti
