#include "transport/control/launcher.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/text.hpp"
#include "transport/control/dialer.hpp"

namespace tutti::transport {
namespace {

// Derived ports lie below the range that kernels hand out.
constexpr std::uint64_t kFirstDerivedPort = 12000;
constexpr std::uint64_t kDerivedPorts = 8000;
constexpr std::uint8_t kPortsToTry = 8;
constexpr int kMostAncestors = 64;

using LauncherSets = std::vector<LauncherVariables>;

std::string derived_root(const LauncherVariables& set) {
  const std::uint64_t port = kFirstDerivedPort + (mix_hash(0, set.port_seed) % kDerivedPorts);
  return set.host.starts_with('[') ? fmt::format("{}:{}", set.host, port)
                                   : HostAndPort{set.host, static_cast<std::uint16_t>(port)}.text();
}

/// Picks the launcher that started this process. All ranks must pick alike, so no rule compares two launchers' ranks:
/// those may be equal in one process by chance.
class LauncherChoice {
 public:
  LauncherChoice(const Settings& settings, const Environment& environment)
      : settings_{settings}, environment_{environment}, sets_{find_launcher_variables(environment)} {
    if (settings.rank >= 0) sets_.push_back({LauncherKind::kTutti, "TUTTI_RANK", "TUTTI_RANK", "TUTTI_SIZE"});
    std::ranges::stable_sort(sets_, {}, &LauncherVariables::kind);
  }

  std::optional<LauncherVariables> choose(const Ancestry& ancestry) {
    if (settings_.rank_from_config && settings_.rank >= 0) return sets_.front();
    drop_partial_sets();
    drop_lone_defaults();
    drop_copies();
    if (ancestry) keep_innermost(ancestry);
    if (sets_.empty()) return std::nullopt;
    // A wrapper script may set RANK and MASTER_ADDR just because the launcher names no host.
    const LauncherVariables& first = sets_.front();
    const auto wrapper = std::ranges::find_if(sets_, [&](const LauncherVariables& set) {
      return set.kind == LauncherKind::kTorchBare && !set.host.empty() &&
             (*first.size == 0 || size_of(set) == size_of(first));
    });
    const bool lacks_host = first.kind != LauncherKind::kTutti && first.host.empty() && settings_.root.empty();
    return lacks_host && wrapper != sets_.end() ? *wrapper : first;
  }

 private:
  /// 0 if it is missing or no number.
  [[nodiscard]] std::int64_t size_of(const LauncherVariables& set) const {
    if (set.kind == LauncherKind::kTutti) return settings_.size;
    return *set.size == 0 ? 0 : parse_integer(trimmed(environment_(set.size))).value_or(0);
  }

  [[nodiscard]] bool is_partial(const LauncherVariables& set) const {
    return set.kind != LauncherKind::kTutti && *set.size != 0 && (environment_(set.rank).empty() || size_of(set) == 0);
  }

  /// Half a set is stale if there is a whole one, or if it is no sign of other ranks. Otherwise it is an error.
  void drop_partial_sets() {
    const bool has_whole = std::ranges::any_of(sets_, [&](const LauncherVariables& set) {
      return !is_partial(set) && (size_of(set) != 1 || set.kind != LauncherKind::kTorchBare);
    });
    std::erase_if(sets_, [&](const LauncherVariables& set) {
      const bool alone = size_of(set) == 1 || (environment_(set.size).empty() && environment_(set.rank) == "0" &&
                                               set.kind != LauncherKind::kMpi);
      return is_partial(set) && (has_whole || alone);
    });
  }

  /// Images set WORLD_SIZE=1 by default, and `srun -n 1` may start one member of a job that was numbered by hand.
  /// Neither makes a job of one out of a process that is one of many.
  void drop_lone_defaults() {
    const auto by_hand = [](const LauncherVariables& set) {
      return set.kind <= LauncherKind::kTorchWorker || set.kind == LauncherKind::kTorchBare;
    };
    const LauncherSets all = sets_;
    std::erase_if(sets_, [&](const LauncherVariables& set) {
      if (size_of(set) != 1 || set.kind <= LauncherKind::kTorchrun) return false;
      return std::ranges::any_of(
          all, [&](const LauncherVariables& other) { return size_of(other) != 1 && (by_hand(set) || by_hand(other)); });
    });
  }

  /// Scripts copy a launcher's numbers into RANK and WORLD_SIZE for PyTorch's sake. That is no new launch.
  void drop_copies() {
    const LauncherSets all = sets_;
    std::erase_if(sets_, [&](const LauncherVariables& set) {
      if (set.kind != LauncherKind::kTorchWorker && set.kind != LauncherKind::kTorchBare) return false;
      const bool lacks_host = set.host.empty() && settings_.root.empty();
      return std::ranges::any_of(all, [&](const LauncherVariables& other) {
        return size_of(other) == size_of(set) &&
               (other.kind == LauncherKind::kTutti || (lacks_host && !other.host.empty()));
      });
    });
  }

  /// Goes up to the first ancestor that began without some launcher's variables. That launcher came last.
  void keep_innermost(const Ancestry& ancestry) {
    for (int generation = 0; generation < kMostAncestors && sets_.size() > 1; ++generation) {
      const Environment older = ancestry();
      if (!older) return;
      const auto inherited = [&](const LauncherVariables& set) {
        const auto same = [&](const char* name) { return *name == 0 || older(name) == environment_(name); };
        return same(set.rank) && same(set.size) && std::ranges::all_of(set.marks, same);
      };
      if (std::ranges::all_of(sets_, inherited)) continue;
      std::erase_if(sets_, inherited);
      return;
    }
  }

  const Settings& settings_;
  const Environment& environment_;
  LauncherSets sets_;
};

std::int32_t launcher_number(const Environment& environment, const char* name, std::int32_t lowest,
                             std::int32_t highest) {
  const std::string text = environment(name);
  const std::int64_t value = parse_integer(trimmed(text)).value_or(-1);
  if (value < lowest || value > highest) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "{} is {}; the launcher must set it to a number from {} to {}, or else set TUTTI_RANK and TUTTI_SIZE", name,
         text.empty() ? "not set" : fmt::format("\"{}\"", text), lowest, highest);
  }
  return static_cast<std::int32_t>(value);
}

Launch launch_by(const LauncherVariables& set, const Settings& settings, const Environment& environment) {
  Launch launch{set.launcher, settings.rank, settings.size, settings.root, false, set.job};
  if (set.kind == LauncherKind::kTutti) return launch;
  if (*set.size != 0) {
    launch.size = launcher_number(environment, set.size, 1, TUTTI_MAX_RANKS);
  } else if (settings.size < 0 || settings.rank >= 0) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "{} gives this process a rank in {}, but does not say how many ranks there are; set TUTTI_SIZE to that number "
         "and leave TUTTI_RANK unset{}",
         set.launcher, set.rank, set.kind == LauncherKind::kMpi ? ", or launch without -pmi-port" : "");
  }
  launch.rank = launcher_number(environment, set.rank, 0, launch.size - 1);
  // A TUTTI_ROOT that came with an outer TUTTI_RANK is the outer job's.
  if (!set.host.empty() && (launch.root.empty() || settings.rank >= 0)) {
    launch.root = derived_root(set);
    launch.port_is_derived = true;
  }
  return launch;
}

}  // namespace

Launch read_launch(const Settings& settings, const Environment& environment, const Ancestry& ancestry) {
  const auto set = LauncherChoice{settings, environment}.choose(ancestry);
  const bool takes_size_alone = set && *set->size == 0 && settings.rank < 0;
  if ((settings.rank < 0) != (settings.size < 0) && !takes_size_alone) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "only one of TUTTI_RANK and TUTTI_SIZE is set; set both, or neither");
  }
  if (settings.size > 0 && settings.rank >= settings.size) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "TUTTI_RANK is {} and TUTTI_SIZE is {}; ranks run from 0 to size - 1",
         settings.rank, settings.size);
  }
  if (!set) return {};
  Launch launch = launch_by(*set, settings, environment);
  if (launch.size > 1 && launch.root.empty()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "{} makes this rank {} of {} but does not say where rank 0 is; set TUTTI_ROOT to its host and a free port, "
         "such as node0:29400",
         launch.launcher, launch.rank, launch.size);
  }
  return launch;
}

Ticket ticket_for(const Launch& launch, const Settings& settings) {
  if (launch.root.empty() || (launch.size == 1 && launch.port_is_derived)) return {};
  log(TUTTI_LOG_INFO, launch.rank, "one of {} ranks from {}; they meet at {}", launch.size, launch.launcher,
      launch.root);
  const HostAndPort root = HostAndPort::parse(launch.root);
  RendezvousInfo info{.address = {.port = root.port},
                      .secret = Secret::from_token(settings.token),
                      .from_launcher = true,
                      .ports = launch.port_is_derived ? kPortsToTry : std::uint8_t{1},
                      .job = mix_hash(0, launch.job)};
  if (const auto address = root.numeric()) {
    if (address->host == Address{}.host) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} names no machine; set TUTTI_ROOT to an address of rank 0's", launch.root);
    }
    info.address = *address;
    info.is_public = !address->is_loopback();
    if (info.is_public && settings.token.empty()) throw missing_token(launch.root);
  } else {
    info.host_name = root.host;
    // Rank 0 of a launcher may know its own machine as localhost, while the others have its real name.
    const bool stays_here = !launch.port_is_derived && in_lower_case(root.host).find("localhost") != std::string::npos;
    info.is_public = !settings.token.empty() && !stays_here;
  }
  return {info.encode(), launch.rank, launch.size, launch.rank == 0};
}

Ticket ticket_from_environment(const Settings& settings) {
  return ticket_for(read_launch(settings, own_environment(), own_ancestry()), settings);
}

}  // namespace tutti::transport
