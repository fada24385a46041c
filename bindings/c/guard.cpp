#include "bindings/c/guard.hpp"

#include <cstdlib>
#include <cstring>
#include <new>
#include <string>

#include "base/log.hpp"

namespace tutti::api {
namespace {
thread_local std::string last_error_text;
}

tutti_status_t remember_current_error(const char* function) noexcept {
  try {
    const Error error = current_error();
    last_error_text = fmt::format("{}: {}", function, error.what());
    log(TUTTI_LOG_ERROR, -1, "{}", last_error_text);
    return error.status();
  } catch (...) {
    last_error_text = "out of memory";  // Short enough to need no allocation.
    return TUTTI_ERROR_OUT_OF_MEMORY;
  }
}

Settings settings_of(const tutti_comm_config_t& config) {
  if (config.setting_count != 0) require(config.settings, "config.settings");
  Settings settings = Settings::load({config.settings, config.setting_count});
  configure_log(settings);
  return settings;
}

char* export_text(std::string_view text) {
  auto* copy = static_cast<char*>(std::calloc(text.size() + 1, 1));
  if (copy == nullptr) throw std::bad_alloc{};
  text.copy(copy, text.size());
  return copy;
}

}  // namespace tutti::api

const char* tutti_last_error(void) { return tutti::api::last_error_text.c_str(); }
