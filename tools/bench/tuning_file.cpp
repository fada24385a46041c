#include "bench/tuning_file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "common/json.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"

namespace tutti::tools {
namespace {

constexpr std::size_t kMaxTuningBytes = std::size_t{64} << 20;

std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

void require_accepted(const std::string& path) {
  const tutti_param_t setting{"TUTTI_TUNING_FILE", path.c_str()};
  const tutti_comm_config_t config{.struct_size = sizeof config, .settings = &setting, .setting_count = 1};
  const tutti_machine_description_t machine{.struct_size = sizeof machine, .rank_count = 1};
  tutti_model_t* model = nullptr;
  require(tutti_model_create(&machine, &config, &model));
  tutti_model_destroy(model);
}

Json load_tables(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0) return {{"format", "tutti-tuning"}, {"version", 1}, {"tables", Json::array()}};
  require_accepted(path);
  return Json::parse(read_file(path, kMaxTuningBytes));
}

void replace_file(const std::string& path, const std::string& text) {
  const std::string draft = fmt::format("{}.{}.new", path, getpid());
  try {
    write_file(draft, text);
    require_accepted(draft);
    const int file = open(draft.c_str(), O_RDONLY | O_CLOEXEC);
    const bool durable = file >= 0 && fsync(file) == 0;
    if (file >= 0) close(file);
    if (!durable || std::rename(draft.c_str(), path.c_str()) != 0) {
      throw Problem{"cannot replace {}: {}", path, describe_errno(errno)};
    }
  } catch (...) {
    std::remove(draft.c_str());
    throw;
  }
}

}  // namespace

void check_tuning_file(const std::string& path) {
  if (access(folder_of(path).c_str(), W_OK) != 0) throw Problem{"cannot write {}: {}", path, describe_errno(errno)};
  load_tables(path);
}

void merge_tuning_file(const std::string& path, const std::string& key, const TuningPoints& points) {
  // Two runs that end together must not lose each other's tables. The file itself is replaced, so lock its folder.
  const std::unique_ptr<DIR, Destroyer<closedir>> folder{opendir(folder_of(path).c_str())};
  if (folder) flock(dirfd(folder.get()), LOCK_EX);

  Json document = load_tables(path);
  Json& tables = document["tables"];
  auto table = std::find_if(tables.begin(), tables.end(), [&](const Json& each) { return each.at("key") == key; });
  if (table == tables.end()) table = tables.insert(tables.end(), Json{{"key", key}, {"points", Json::array()}});

  TuningPoints merged = points;
  for (const Json& old : table->at("points")) {
    merged.try_emplace({old.at("collective").get<std::string>(), old.at("zero_copy").get<bool>(),
                        old.at("algorithm").get<std::string>(), old.at("bytes").get<std::uint64_t>()},
                       old.at("microseconds").get<double>());
  }
  Json& list = table->at("points") = Json::array();
  for (const auto& [point, microseconds] : merged) {
    const auto& [collective, zero_copy, algorithm, bytes] = point;
    list.push_back({{"collective", collective},
                    {"zero_copy", zero_copy},
                    {"bytes", bytes},
                    {"algorithm", algorithm},
                    {"microseconds", microseconds}});
  }
  replace_file(path, json_text(document));
}

}  // namespace tutti::tools
