#include "bindings/nccl/settings.hpp"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "bindings/nccl/errors.hpp"

namespace tutti::nccl {
namespace {

constexpr int kMostChannels = 1024;

std::optional<int> number(const char* name) {
  const char* text = variable(name);
  if (text == nullptr) return std::nullopt;
  int value = 0;
  const auto [end, error] = std::from_chars(text, text + std::strlen(text), value);
  if (error != std::errc{} || *end != '\0') {
    refuse(ncclInvalidUsage, "{} is {}; set it to a number", name, in_quotes(text));
  }
  return value;
}

/// Removes and returns the text up to `separator`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

std::string without(std::string_view text, char unwanted) {
  std::string rest{text};
  std::erase(rest, unwanted);
  return rest;
}

/// The first of a list that Tutti may have. Any name but NCCL's own is taken for a module.
std::string_view first_offered(std::string_view list) {
  constexpr std::array<std::string_view, 6> kNcclOnly{"collnet", "collnetdirect", "collnetchain",
                                                      "nvls",    "nvlstree",      "pat"};
  if (list.starts_with('^')) return {};  // Exclusions steer around NCCL's algorithms, and none of those runs here.
  while (!list.empty()) {
    const std::string_view name = take_until(list, ',');
    if (!name.empty() && std::find(kNcclOnly.begin(), kNcclOnly.end(), name) == kNcclOnly.end()) return name;
  }
  return {};
}

/// In lower case, and without spaces.
std::string folded(std::string_view text) {
  std::string lowered = without(text, ' ');
  for (char& character : lowered) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return lowered;
}

/// The first of a call's selection that Tutti has. NCCL names single kernels there, such as RING_LL128, and adds more
/// with each release, so only `module/variant` is taken for a name of Tutti's.
std::string first_selected(std::string_view selection) {
  const std::string lowered = folded(selection);
  for (std::string_view list = lowered; !list.empty() && !list.starts_with('^');) {
    std::string_view name = take_until(list, ',');
    if (name.find('/') != std::string_view::npos) return std::string{name};
    if (const std::string_view family = take_until(name, '_'); family == "ring" || family == "tree") {
      return std::string{family};
    }
  }
  return {};
}

/// The cap that a config sets, or 0.
std::uint32_t block_limit(int fewest, int most) {
  if (fewest == kUnset) fewest = 1;
  if (fewest < 1 || (most != kUnset && most < fewest)) {
    refuse(ncclInvalidArgument, "the config needs 1 <= minCTAs <= maxCTAs");
  }
  return most == kUnset ? 0 : std::min(most, kMostChannels);
}

std::string with_host_name(std::string path) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  if (const std::size_t at = path.find("%h"); at != std::string::npos) path.replace(at, 2, host.data());
  return path;
}

}  // namespace

const char* variable(const char* name) noexcept {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one.
  return value != nullptr && *value != '\0' ? value : nullptr;
}

DebugLevel debug_level() noexcept {
  constexpr std::array kWords{"NONE", "VERSION", "WARN", "INFO", "TRACE"};
  const char* text = variable("NCCL_DEBUG");
  for (std::size_t level = 0; text != nullptr && level < kWords.size(); ++level) {
    if (::strcasecmp(text, kWords[level]) == 0) return static_cast<DebugLevel>(level);
  }
  return DebugLevel::kNone;
}

Settings::Settings(const ncclConfig_t* config) {
  if (config != nullptr) read_config(*config);
  if (const auto blocking = number("NCCL_COMM_BLOCKING")) blocking_ = *blocking != 0;
  for (const char* name : {"NCCL_MAX_NCHANNELS", "NCCL_MAX_CTAS"}) {
    if (const int most = number(name).value_or(0); most > 0) max_channels_ = std::min(most, kMostChannels);
  }
  if (variable("TUTTI_MAX_CHANNELS") != nullptr) max_channels_ = 0;

  constexpr std::array kLogLevels{"", "", "warn", "info", "debug"};
  translate("TUTTI_LOG", kLogLevels.at(static_cast<std::size_t>(debug_level())));
  if (const char* path = variable("NCCL_DEBUG_FILE")) translate("TUTTI_LOG_FILE", with_host_name(path));
  if (const char* names = variable("NCCL_SOCKET_IFNAME")) translate("TUTTI_INTERFACE", without(names, '='));
  if (number("NCCL_P2P_DISABLE").value_or(0) != 0) translate("TUTTI_PEER_ACCESS", "0");
  if (const char* text = variable("NCCL_ALGO"); text != nullptr && variable("TUTTI_ALGORITHM") == nullptr) {
    read_algorithms(text);
  }
}

void Settings::read_config(const ncclConfig_t& given) {
  ncclConfig_t config = read_versioned(given, "NCCL_CONFIG_INITIALIZER");
  // The size of the oldest config takes in padding where later ones have a field.
  constexpr unsigned kFirstWithCtaLimits = 21700;
  if (config.version < kFirstWithCtaLimits) config = {.blocking = config.blocking};

  if (config.blocking != kUnset && config.blocking != 0 && config.blocking != 1) {
    refuse(ncclInvalidArgument, "the config's `blocking` is {}; set it to 0 or 1", config.blocking);
  }
  blocking_ = config.blocking != 0;
  max_channels_ = block_limit(config.minCTAs, config.maxCTAs);
}

void Settings::read_algorithms(std::string_view text) {
  const std::string lowered = folded(text);
  for (std::string_view rest = lowered; !rest.empty();) {
    std::string_view entry = take_until(rest, ';');
    const std::string_view collective = entry.find(':') != std::string_view::npos ? take_until(entry, ':') : "";
    algorithms_[without(collective, '_')] = first_offered(entry);
  }
}

void Settings::set_rendezvous(const std::string& address, int rank, int size) {
  overrides_["TUTTI_ROOT"] = address;
  overrides_["TUTTI_RANK"] = std::to_string(rank);
  overrides_["TUTTI_SIZE"] = std::to_string(size);
  overrides_["TUTTI_NEWCOMER"] = "off";
  overrides_["TUTTI_TRACE"] = overrides_["TUTTI_RECORD"] = "";  // Those are of the program's communicators.
}

void Settings::translate(const char* tutti_name, std::string value) {
  if (!value.empty() && variable(tutti_name) == nullptr) overrides_[tutti_name] = std::move(value);
}

const char* Settings::algorithm(std::string_view collective) const {
  if (algorithms_.empty()) return nullptr;
  auto found = algorithms_.find(without(collective, '_'));
  if (found == algorithms_.end()) found = algorithms_.find("");
  return found == algorithms_.end() || found->second.empty() ? nullptr : found->second.c_str();
}

tutti_comm_config_t Settings::config(std::vector<tutti_param_t>& storage) const {
  storage.clear();
  for (const auto& [key, value] : overrides_) storage.push_back({key.c_str(), value.c_str()});
  return {.struct_size = sizeof(tutti_comm_config_t),
          .max_channels = max_channels_,
          .settings = storage.data(),
          .setting_count = storage.size()};
}

CallHints::CallHints(const ncclCollConfig_t& given) {
  const ncclCollConfig_t config = read_versioned(given, "NCCL_COLLCONFIG_INITIALIZER");
  max_blocks = block_limit(config.minCTAs, config.maxCTAs);
  if (config.algSelection != nullptr && variable("TUTTI_ALGORITHM") == nullptr) {
    algorithm = first_selected(config.algSelection);
  }
  launch_event = config.launchCompletionEvent;
}

}  // namespace tutti::nccl
