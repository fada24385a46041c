#pragma once

#include <fmt/core.h>
#include <tutti/tutti.h>

#include <atomic>
#include <cstdint>

#include "base/settings.hpp"

namespace tutti {

/// The most verbose level that any sink wants.
extern std::atomic<std::int32_t> log_threshold;

/// Turns on what TUTTI_LOG and TUTTI_LOG_FILE ask for, for the whole process, and mentions ignored variables.
void configure_log(const Settings& settings);
void set_log_callback(std::int32_t level, tutti_log_fn callback, void* user_data);
/// Writes one printable line. It works in exit handlers and in forked children.
void write_log(std::int32_t level, std::int32_t rank, fmt::string_view format, fmt::format_args arguments) noexcept;

[[nodiscard]] inline bool log_enabled(std::int32_t level) {
  return level <= log_threshold.load(std::memory_order_relaxed);
}

/// `rank` is -1 where none applies.
template <typename... Arguments>
void log(std::int32_t level, std::int32_t rank, fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  if (log_enabled(level)) write_log(level, rank, format, fmt::make_format_args(arguments...));
}

}  // namespace tutti
