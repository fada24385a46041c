/// @file
/// What each launcher's variables mean, read on their own. Which of them started this process is for launcher.hpp.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tutti::transport {

/// Gives a variable's value, or empty text.
using Environment = std::function<std::string(const char* name)>;
/// Each call gives the environment with which the next older ancestor began, from the parent on. An empty function
/// means that there is none left, or that it may not be read.
using Ancestry = std::function<Environment()>;

[[nodiscard]] Environment own_environment();
[[nodiscard]] Ancestry own_ancestry();

/// In the order in which launchers usually nest, innermost first.
enum class LauncherKind : std::uint8_t {
  kTutti,
  kTorchrun,
  kTorchWorker,  ///< RANK with LOCAL_RANK, from another of PyTorch's launchers or a wrapper script.
  kMpi,
  kSlurm,
  kTorchBare,  ///< RANK alone, which images and pods give to every process in them.
  kRankOnly,   ///< Only the launcher's own library could learn the size.
};

struct LauncherVariables {
  LauncherKind kind = LauncherKind::kTutti;
  const char* launcher = "";
  const char* rank = "";  ///< The variables' names. That of the size is empty if the launcher sets none.
  const char* size = "";
  /// Other variables that this launcher sets, and so show which process did.
  std::vector<const char*> marks;
  std::string host;       ///< Rank 0's; empty if the launcher does not say.
  std::string port_seed;  ///< What the port is derived from.
  std::string job;        ///< All that names the job and is alike on its ranks.
};

/// One entry for each launcher, other than Tutti's own, that has left a rank or a size in the environment.
[[nodiscard]] std::vector<LauncherVariables> find_launcher_variables(const Environment& environment);

}  // namespace tutti::transport
