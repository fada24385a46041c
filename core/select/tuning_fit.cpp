#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string_view>

#include "base/log.hpp"
#include "base/text.hpp"
#include "core/select/tuning.hpp"

namespace tutti::core {
namespace {

constexpr std::array<std::string_view, 8> kKeyFields{"ranks", "gpu_ranks", "machines", "islands",
                                                     "inner", "outer",     "mates",    "channels"};
constexpr std::size_t kChannelsField = 7;
constexpr std::string_view kNoTables =
    "TUTTI_TUNING_FILE holds no table, so it has no effect; write one with `tutti tune`";

struct TuningKey {
  std::array<std::string, kKeyFields.size()> values;
  bool one_launch = false;

  [[nodiscard]] std::string text() const {
    std::string words;
    for (std::size_t i = 0; i < values.size(); ++i)
      append_item(words, fmt::format("{}={}", kKeyFields[i], values[i]), " ");
    return one_launch ? words + " one_launch" : words;
  }
  [[nodiscard]] std::int64_t channels() const { return parse_integer(values[kChannelsField]).value_or(0); }

  /// Nothing unless tuning_key_of() could have written `text`.
  [[nodiscard]] static std::optional<TuningKey> parse(const std::string& text) {
    const std::vector<std::string_view> words = split_at(text, ' ');
    if (words.size() < kKeyFields.size()) return std::nullopt;
    TuningKey key{.one_launch = words.size() > kKeyFields.size()};
    for (std::size_t i = 0; i < kKeyFields.size(); ++i) {
      const std::string_view value = words[i].substr(words[i].find('=') + 1);
      const bool names_a_class = kKeyFields.at(i) == "inner" || kKeyFields.at(i) == "outer";
      const std::int64_t count = parse_integer(value).value_or(-1);
      if (names_a_class ? std::ranges::count(kLinkClasses, value) == 0 : count < 0) return std::nullopt;
      key.values.at(i) = names_a_class ? std::string{value} : std::to_string(count);
    }
    return key.text() == text ? std::optional{key} : std::nullopt;
  }
};

/// The table whose key is `own_key` but for the number of channels, and nearest in that; or null.
const TuningTables::value_type* with_other_channels(const TuningTables& tables, const std::string& own_key) {
  const TuningKey own = TuningKey::parse(own_key).value_or(TuningKey{});
  const TuningTables::value_type* best = nullptr;
  std::int64_t best_gap = INT64_MAX;
  for (const auto& table : tables) {
    std::optional<TuningKey> key = TuningKey::parse(table.first);
    if (!key) continue;
    const std::int64_t gap = std::abs(key->channels() - own.channels());
    key->values[kChannelsField] = own.values[kChannelsField];
    if (key->text() != own_key || gap >= best_gap) continue;
    best = &table;
    best_gap = gap;
  }
  return best;
}

/// The key of the file that has the most words in common with `own_key`.
const std::string& nearest_key(const TuningTables& tables, const std::string& own_key) {
  const std::vector<std::string_view> wanted = split_at(own_key, ' ');
  const auto shared_words = [&](const TuningTables::value_type& table) {
    const std::vector<std::string_view> words = split_at(table.first, ' ');
    return std::ranges::count_if(wanted, [&](std::string_view word) { return std::ranges::count(words, word) != 0; });
  };
  return std::ranges::max_element(tables, {}, shared_words)->first;
}

/// Why some or all of a table's points have no effect, or nothing.
std::string unused_points(const std::string& key, const TuningTable& table, const Modules& modules) {
  constexpr std::size_t kMostNamed = 5;
  if (table.empty()) return fmt::format("the tuning table \"{}\" has no points; fill it with `tutti tune`", key);
  std::set<std::pair<std::string, std::string>> served;
  for (const auto& module : modules) {
    for (const tutti_variant_t& each : module->variants) served.emplace(each.collective, algorithm_name(*module, each));
  }
  std::set<std::string> unknown;
  for (const auto& entry : table) {
    const auto& [collective, algorithm, zero_copy] = entry.first;
    if (!served.contains({collective, algorithm}))
      unknown.insert(fmt::format(R"("{:.130}" for "{:.70}")", algorithm, collective));
  }
  if (unknown.empty()) return {};
  const std::size_t named = std::min(unknown.size(), kMostNamed);
  return fmt::format(
      "the tuning table \"{:.200}\" has points that are ignored, since no loaded module has {}{}; mend the names or "
      "load the module",
      key, fmt::join(unknown.begin(), std::next(unknown.begin(), static_cast<std::ptrdiff_t>(named)), ", "),
      named < unknown.size() ? fmt::format(" or {} more", unknown.size() - named) : "");
}

}  // namespace

std::string tuning_key_of(const transport::Topology& topology, const exec::Geometry& geometry, const CostModel& costs) {
  const tutti_topology_t& view = topology.view();
  TuningKey key{{std::to_string(view.rank_count), std::to_string(view.gpu_rank_count),
                 std::to_string(view.machine_count), std::to_string(view.island_count),
                 kLinkClasses.at(static_cast<std::size_t>(view.inner_class)),
                 kLinkClasses.at(static_cast<std::size_t>(view.outer_class)), std::to_string(costs.ranks_per_gpu()),
                 std::to_string(geometry.lanes())}};
  for (std::int32_t rank = 0; rank < view.rank_count; ++rank) {
    key.one_launch = key.one_launch || topology.sharing(rank) == TUTTI_SHARING_ONE_LAUNCH;
  }
  return key.text();
}

TuningTable choose_table(const TuningTables& tables, const std::string& key, bool set_channels,
                         const Modules& modules) {
  if (tables.empty()) {
    log(TUTTI_LOG_WARN, -1, "{}", kNoTables);
    return {};
  }
  const auto exact = tables.find(key);
  const TuningTables::value_type* table = exact != tables.end() ? &*exact : nullptr;
  if (table == nullptr && !set_channels) table = with_other_channels(tables, key);
  if (table == nullptr) {
    log(TUTTI_LOG_WARN, -1,
        R"(no tuning table in TUTTI_TUNING_FILE fits, so the cost model chooses: this communicator's key is "{}", and the nearest in the file is "{:.200}"; add one with `tutti tune`)",
        key, nearest_key(tables, key));
    return {};
  }
  log(TUTTI_LOG_INFO, -1, "using the tuning table \"{}\"{}", table->first,
      table->first == key ? "" : fmt::format(", which differs only in channels from this communicator's \"{}\"", key));
  if (const std::string unused = unused_points(table->first, table->second, modules); !unused.empty())
    log(TUTTI_LOG_WARN, -1, "{}", unused);
  return table->second;
}

std::vector<std::string> tuning_warnings(const TuningTables& tables, const Modules& modules) {
  std::vector<std::string> warnings;
  if (tables.empty()) warnings.emplace_back(kNoTables);
  for (const auto& [key, table] : tables) {
    if (!TuningKey::parse(key)) {
      warnings.push_back(fmt::format(
          R"(the tuning table "{:.200}" fits no job, since no communicator has such a key; `tutti explain` prints one, and spaces count)",
          key));
    }
    if (std::string unused = unused_points(key, table, modules); !unused.empty()) warnings.push_back(std::move(unused));
  }
  return warnings;
}

}  // namespace tutti::core
