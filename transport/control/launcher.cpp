#include "transport/control/launcher.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/log.hpp"
#include "base/text.hpp"
#include "transport/control/wire.hpp"

namespace tutti::transport {
namespace {

/// A port that all of a job's ranks work out alike, below the range that kernels hand out.
std::string derived_root(const std::string& host, const std::string& job) {
  const std::uint64_t port = 12000 + (mix_hash(0, job) % 8000);
  return host.find(':') == std::string::npos || host.starts_with('[') ? fmt::format("{}:{}", host, port)
                                                                      : fmt::format("[{}]:{}", host, port);
}

/// "gpu[07-09,12],cpu3" gives "gpu07".
std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (std::size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] == '[') {
      host += list.substr(i + 1, list.find_first_of("-,]", i) - i - 1);
      i = std::min(list.find(']', i), list.size());
    } else {
      host += list[i];
    }
  }
  return host;
}

std::int32_t launcher_number(const Environment& environment, const char* name, std::int32_t lowest,
                             std::int32_t highest) {
  const std::string text = environment(name);
  const std::int64_t value = parse_integer(trimmed(text)).value_or(-1);
  if (value < lowest || value > highest) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} is \"{}\"; the launcher must set it to a number from {} to {}", name, text,
         lowest, highest);
  }
  return static_cast<std::int32_t>(value);
}

Launch read_other_launcher(const Environment& environment) {
  const std::string loopback = "127.0.0.1";
  Launch launch;
  const auto found = [&](const char* launcher, const char* rank, const char* size) {
    if (environment(rank).empty() || environment(size).empty()) return false;
    launch.launcher = launcher;
    launch.size = launcher_number(environment, size, 1, TUTTI_MAX_RANKS);
    launch.rank = launcher_number(environment, rank, 0, launch.size - 1);
    return true;
  };
  const auto all_here = [&](const char* local_size) { return environment(local_size) == std::to_string(launch.size); };

  // Innermost first: Slurm may start mpirun, and either may start torchrun.
  if (found("torchrun", "RANK", "WORLD_SIZE")) {
    // torchrun's own store listens at MASTER_PORT.
    const std::string host = all_here("LOCAL_WORLD_SIZE") ? loopback : environment("MASTER_ADDR");
    if (!host.empty() && !environment("MASTER_PORT").empty())
      launch.root = derived_root(host, environment("MASTER_PORT"));
  } else if (found("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")) {
    const std::string job = environment("PMIX_NAMESPACE") + environment("OMPI_MCA_ess_base_jobid");
    if (all_here("OMPI_COMM_WORLD_LOCAL_SIZE") && !job.empty()) launch.root = derived_root(loopback, job);
  } else if (found("MPICH", "PMI_RANK", "PMI_SIZE") || found("Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")) {
    // PMI's variables name neither the job nor a host, but under srun Slurm's do.
    const std::string host =
        environment("SLURM_STEP_NUM_NODES") == "1" ? loopback : first_slurm_host(environment("SLURM_STEP_NODELIST"));
    if (!host.empty())
      launch.root = derived_root(host, environment("SLURM_JOB_ID") + "." + environment("SLURM_STEP_ID"));
  }
  return launch;
}

Invitation invitation_to(const std::string& root, const Settings& settings) {
  const HostAndPort place = HostAndPort::parse(root);
  Invitation invitation{place.resolve(), Secret::from_token(settings.token), true};
  if (invitation.address.host == Address{}.host) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "{} names no machine; set TUTTI_ROOT to an address of rank 0's", root);
  }
  const bool is_host_name = place.host.find_first_not_of("0123456789.:") != std::string::npos &&
                            in_lower_case(place.host).find("localhost") == std::string::npos;
  if (is_host_name && invitation.address.is_loopback() && !settings.token.empty()) {
    // Debian gives a machine's own name a loopback address, which other machines do not see.
    invitation.address = choose_interface(list_interfaces(), settings.interface).address;
    invitation.address.port = place.port;
    invitation.any_address = !invitation.address.is_loopback();
  }
  if (!invitation.address.is_loopback() && settings.token.empty()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "the meeting point {} is open to other machines, so the job needs a secret; set TUTTI_TOKEN to the same long "
         "random text on all ranks",
         root);
  }
  return invitation;
}

}  // namespace

Launch read_launch(const Settings& settings, const Environment& environment) {
  if ((settings.rank < 0) != (settings.size < 0)) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "only one of TUTTI_RANK and TUTTI_SIZE is set; set both, or neither");
  }
  if (settings.size > 0 && settings.rank >= settings.size) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT, "TUTTI_RANK is {} and TUTTI_SIZE is {}; ranks run from 0 to size - 1",
         settings.rank, settings.size);
  }
  Launch launch =
      settings.size > 0 ? Launch{"TUTTI_RANK", settings.rank, settings.size} : read_other_launcher(environment);
  if (!launch.launcher.empty() && !settings.root.empty()) launch.root = settings.root;
  if (launch.size > 1 && launch.root.empty()) {
    fail(TUTTI_ERROR_INVALID_ARGUMENT,
         "{} makes this rank {} of {} but does not say where rank 0 is; set TUTTI_ROOT to its host and a free port, "
         "such as node0:29400",
         launch.launcher, launch.rank, launch.size);
  }
  return launch;
}

Ticket ticket_from_environment(const Settings& settings) {
  const Launch launch = read_launch(settings, [](const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library never changes it.
    return std::string{value == nullptr ? "" : value};
  });
  if (launch.root.empty() || (launch.size == 1 && settings.root.empty())) return {};
  log(TUTTI_LOG_INFO, launch.rank, "one of {} ranks from {}; they meet at {}", launch.size, launch.launcher,
      launch.root);
  return {invitation_to(launch.root, settings).encode(), launch.rank, launch.size, launch.rank == 0};
}

}  // namespace tutti::transport
