#include "core/select/registry.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "core/select/reductions.hpp"

namespace tutti::core {
namespace {

/// Empty if there is no such file.
std::string canonical_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> resolved{realpath(path.c_str(), nullptr), std::free};
  return resolved ? resolved.get() : "";
}

/// Found relative to the library, so that an installation or a build tree can move.
std::string bundled_folder() {
  static const char anchor = 0;
  Dl_info library{};
  if (dladdr(&anchor, &library) == 0 || library.dli_fname == nullptr) return {};
  const std::string file = canonical_path(library.dli_fname);
  if (file.empty()) return {};
  const std::string folder = file.substr(0, file.rfind('/'));
  const std::string installed = canonical_path(folder + "/tutti/modules");
  return installed.empty() ? canonical_path(folder + "/../../algos") : installed;
}

// Resolved as the library loads, because its path may be relative to a working directory that changes later.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): only a lack of memory throws.
const std::string kBundledFolder = bundled_folder();

/// Throws if one registry cannot hold both.
void refuse_clash(const Module& module, const Module& other) {
  if (std::string_view{module.table.name} == other.table.name) {
    fail(TUTTI_ERROR_MODULE, "the name \"{}\" is a duplicate: a module from {} already has it; rename or remove one",
         module.table.name, other.path.empty() ? "this process" : other.path);
  }
  for (const exec::Reduction& mine : module.reductions) refuse_duplicate(mine, other);
  for (const tutti_collective_t& mine : module.collectives) {
    const tutti_collective_t* theirs = find_collective(other, mine.name);
    if (theirs != nullptr && !have_same_buffers(mine, *theirs)) {
      fail(TUTTI_ERROR_MODULE, R"(it declares "{}" with other buffers than module "{}" does; rename the collective)",
           mine.name, other.table.name);
    }
  }
  for (const tutti_variant_t& mine : module.variants) {
    for (const tutti_variant_t& theirs : other.variants) {
      if (std::string_view{mine.collective} == theirs.collective && &pattern_of(mine) != &pattern_of(theirs)) {
        fail(TUTTI_ERROR_MODULE, R"(it gives "{}" the pattern {}, but module "{}" gives it {}; rename the collective)",
             mine.collective, pattern_of(mine).name, other.table.name, pattern_of(theirs).name);
      }
    }
  }
}

/// A user's module may have had a name, its own or a collective's, before a bundled one took it, and must keep working.
bool gives_way(const Module& module) {
  return module.path == fmt::format("{}/{}.so", kBundledFolder, module.table.name);
}

}  // namespace

Registry::Registry(const Settings& settings) {
  if (kBundledFolder.empty()) {
    warn("the bundled modules are missing: there is no folder tutti/modules beside libtutti; install Tutti again");
  } else {
    add_files(kBundledFolder, true);
  }
  for (std::string_view rest{settings.module_path}; !rest.empty();) {
    const std::string_view entry = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(rest.size(), entry.size() + 1));
    if (!entry.empty()) add_files(std::string{entry}, true);
  }
}

std::vector<std::string> Registry::module_files(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder{opendir(path.c_str()), closedir};
  if (!folder) return {path};
  std::vector<std::string> files;
  while (const dirent* entry = readdir(folder.get())) {
    const std::string_view name{entry->d_name};
    if (name.ends_with(".so")) files.push_back(fmt::format("{}/{}", path, name));
  }
  if (files.empty())
    warn(fmt::format("the module folder {} holds no file whose name ends in .so; mend the path", path));
  std::ranges::sort(files);
  return files;
}

void Registry::warn(std::string text) {
  log(TUTTI_LOG_WARN, -1, "{}", text);
  warnings_.push_back(std::move(text));
}

std::string Registry::add_files(const std::string& path, bool allow_repeat) {
  std::string refused;
  for (const std::string& file : module_files(path)) {
    try {
      add_file(file, allow_repeat);
    } catch (const Error& error) {
      append_item(refused, refusals_.emplace_back(fmt::format("{} was refused: {}", file, error.what())), "; ");
      log(TUTTI_LOG_WARN, -1, "{}", refusals_.back());
    }
  }
  return refused;
}

void Registry::add_path(const std::string& path) {
  if (const std::string refused = add_files(path, false); !refused.empty()) throw Error{TUTTI_ERROR_MODULE, refused};
}

void Registry::add_table(const tutti_module_t* table) {
  try {
    insert(check_module(table));
  } catch (const Error& error) {
    fail(error.status(), "the module was refused: {}", error.what());
  }
}

void Registry::add_file(const std::string& path, bool allow_repeat) {
  // Without a slash, dlopen would search the library path instead.
  const std::string file = path.find('/') == std::string::npos ? "./" + path : path;
  if (access(file.c_str(), R_OK) != 0) {
    fail(TUTTI_ERROR_MODULE, "the module path cannot be read ({}); mend or remove it", describe_errno(errno));
  }
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) fail(TUTTI_ERROR_MODULE, "it cannot be loaded ({})", dlerror());
  std::shared_ptr<void> library{handle, dlclose};
  const auto is_same_file = [handle](const auto& module) { return module->library.get() == handle; };
  if (allow_repeat && std::ranges::any_of(modules_, is_same_file)) return;

  const auto entry = reinterpret_cast<decltype(&tutti_module_entry)>(dlsym(handle, "tutti_module_entry"));
  if (entry == nullptr) fail(TUTTI_ERROR_MODULE, "its entry is missing; define and export tutti_module_entry");
  const std::shared_ptr<Module> module = [entry] {
    // An entry may fill in a static table, and ranks that are threads load it at the same time.
    static std::mutex mutex;
    const std::lock_guard lock{mutex};
    return check_module(entry(TUTTI_MODULE_ABI));
  }();
  module->path = path;
  module->library = std::move(library);
  insert(module);
  log(TUTTI_LOG_INFO, -1, "loaded module {} from {}", module->table.name, path);
}

void Registry::insert(std::shared_ptr<const Module> module) {
  const std::string_view name{module->table.name};
  Modules losers;
  for (const auto& other : modules_) {
    try {
      refuse_clash(*module, *other);
    } catch (const Error& error) {
      if (error.status() != TUTTI_ERROR_MODULE || gives_way(*other) == gives_way(*module)) throw;
      losers.push_back(gives_way(*other) ? other : module);
    }
  }
  for (const auto& loser : losers) {
    warn(fmt::format("another module takes the place of the bundled \"{}\"; to have both, rename it or what it defines",
                     loser->table.name));
    if (loser == module) return;
    displaced_.push_back(loser);
    std::erase(modules_, loser);
  }
  const auto is_later = [name](const auto& other) { return name < other->table.name; };
  modules_.insert(std::ranges::find_if(modules_, is_later), std::move(module));
}

}  // namespace tutti::core
