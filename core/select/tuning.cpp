#include "core/select/tuning.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"

namespace tutti::core {
namespace {

constexpr std::uint64_t kTuningVersion = 1;
constexpr std::size_t kMaxTuningBytes = std::size_t{4} << 20U;
constexpr double kMaxTunedMicroseconds = 1e12;

[[noreturn]] void refuse_damaged(const std::string& reason) {
  fail(TUTTI_ERROR_INVALID_ARGUMENT, "the tuning table is damaged: {}; write it again with `tutti tune`", reason);
}

/// A JSON object, and where it is for errors.
struct TuningObject {
  const nlohmann::json& value;
  std::string place;

  [[nodiscard]] const nlohmann::json& member(const char* key, bool (nlohmann::json::*has_type)() const noexcept,
                                             const char* type) const {
    if (value.contains(key) && (value[key].*has_type)()) return value[key];
    refuse_damaged(fmt::format("{} needs \"{}\" as {}", place, key, type));
  }
  [[nodiscard]] std::string text(const char* key) const { return member(key, &nlohmann::json::is_string, "text"); }
  [[nodiscard]] std::uint64_t whole(const char* key) const {
    return member(key, &nlohmann::json::is_number_unsigned, "a whole number");
  }
  [[nodiscard]] const nlohmann::json& array(const char* key) const {
    return member(key, &nlohmann::json::is_array, "an array");
  }
};

TuningTable parse_points(const TuningObject& table) {
  TuningTable curves;
  std::size_t index = 0;
  for (const nlohmann::json& value : table.array("points")) {
    const TuningObject point{value, fmt::format("point {} of {}", index++, table.place)};
    const bool zero_copy = point.member("zero_copy", &nlohmann::json::is_boolean, "true or false");
    const double time = point.member("microseconds", &nlohmann::json::is_number, "a number");
    if (time <= 0 || time > kMaxTunedMicroseconds) {
      refuse_damaged(fmt::format("{} has {} microseconds", point.place, time));
    }
    Curve& curve = curves[{point.text("collective"), point.text("algorithm"), zero_copy}];
    if (!curve.emplace(point.whole("bytes"), time).second) refuse_damaged(point.place + " repeats an earlier one");
  }
  return curves;
}

}  // namespace

TuningTables parse_tuning(const std::string& text) {
  // JSON has no zero bytes, but UTF-16 has one for each ASCII letter.
  if (text.find('\0') < 4) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "the tuning table is in UTF-16 or is no text; save it as UTF-8, or write it again with `tutti tune`");
  }
  nlohmann::json document;
  try {
    document = nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    refuse_damaged(fmt::format("it is not JSON ({:.200})", error.what()));
  }
  const TuningObject file{document, "it"};
  if (file.text("format") != "tutti-tuning") refuse_damaged(R"(its "format" is not "tutti-tuning")");
  const std::uint64_t version = file.whole("version");
  if (version == 0) refuse_damaged("its version is 0");
  if (version > kTuningVersion) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "the tuning table has version {}, which is newer than this library's {}; upgrade libtutti or write it again "
         "with `tutti tune`",
         version, kTuningVersion);
  }

  TuningTables tables;
  for (const nlohmann::json& value : file.array("tables")) {
    const TuningObject table{value, fmt::format("table {}", tables.size())};
    const auto [entry, is_new] = tables.try_emplace(table.text("key"));
    if (!is_new) refuse_damaged(table.place + " repeats an earlier key");
    entry->second = parse_points(table);
  }
  return tables;
}

std::string read_tuning_file(const Settings& settings) {
  if (settings.tuning_file.empty()) return {};
  const auto refuse = [&](const std::string& reason) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "TUTTI_TUNING_FILE={}: {}", settings.tuning_file, reason);
  };
  const auto refuse_for_errno = [&] {
    refuse(fmt::format("cannot read the tuning table ({}); mend the path or unset it", describe_errno(errno)));
  };
  const FileDescriptor file{open(settings.tuning_file.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) refuse_for_errno();
  std::string text;
  std::array<char, 4096> chunk{};
  for (ssize_t got = 0; (got = read(file.get(), chunk.data(), chunk.size())) != 0;) {
    if (got < 0 && errno != EINTR) refuse_for_errno();
    if (got > 0) text.append(chunk.data(), static_cast<std::size_t>(got));
    if (text.size() > kMaxTuningBytes) {
      refuse(fmt::format("the tuning table has more than {} bytes; keep only the tables in use", kMaxTuningBytes));
    }
  }
  try {
    static_cast<void>(parse_tuning(text));
  } catch (const Error& error) {
    refuse(error.what());
  }
  return text;
}

}  // namespace tutti::core
