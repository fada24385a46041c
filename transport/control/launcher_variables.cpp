#include "transport/control/launcher_variables.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"

namespace tutti::transport {
namespace {

constexpr const char* kThisMachine = "127.0.0.1";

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

class LauncherReader {
 public:
  explicit LauncherReader(const Environment& environment) : environment_{environment} {}

  [[nodiscard]] bool has(const char* name) const { return !value(name).empty(); }

  [[nodiscard]] LauncherVariables torch() const {
    LauncherVariables set{LauncherKind::kTorchBare, "torchrun", "RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID"}};
    if (has("LOCAL_RANK") || has("LOCAL_WORLD_SIZE")) set.kind = LauncherKind::kTorchWorker;
    if (has("TORCHELASTIC_RUN_ID")) set.kind = LauncherKind::kTorchrun;
    set.port_seed = value("MASTER_PORT");  // Not the port itself, where torchrun's store listens.
    set.job = joined({"MASTER_PORT", "TORCHELASTIC_RUN_ID"});
    const bool all_here = same("LOCAL_WORLD_SIZE", set.size);
    // Each machine's agent counts its own restarts, and may have its own name for the master.
    if (all_here) set.job += joined({"MASTER_ADDR", "TORCHELASTIC_RESTART_COUNT"});
    if (has("MASTER_PORT")) set.host = all_here ? kThisMachine : value("MASTER_ADDR");
    return set;
  }

  [[nodiscard]] LauncherVariables open_mpi() const {
    LauncherVariables set{
        LauncherKind::kMpi, "Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"OMPI_FILE_LOCATION"}};
    set.port_seed = value("PMIX_NAMESPACE") + value("OMPI_MCA_ess_base_jobid");
    // Version 4's job number has 16 bits that vary, but its key for transports is random.
    set.job = joined({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"});
    if (same("OMPI_COMM_WORLD_LOCAL_SIZE", set.size) && !set.port_seed.empty()) {
      set.host = kThisMachine;
      // Version 5's namespace is a host name and a process id, which containers may have in common.
      set.job += joined({"PMIX_SERVER_URI2"});
    }
    return set;
  }

  /// Hydra, which starts MPICH and Intel MPI, and srun with pmi2. PMI names no host, but under srun Slurm does.
  [[nodiscard]] LauncherVariables pmi(const char* rank, const char* size) const {
    LauncherVariables set = in_slurm_step() ? slurm() : LauncherVariables{};
    set = {LauncherKind::kMpi, "MPICH", rank, size, {"MPI_LOCALNRANKS"}, set.host, set.port_seed, set.job};
    set.job += joined({"PMI_JOBID", "PMI_KVSNAME"});
    if (const std::string proxy = same("MPI_LOCALNRANKS", size) ? hydra_proxy() : ""; !proxy.empty()) {
      set.host = kThisMachine;
      set.port_seed += proxy;
      set.job += proxy;
    }
    return set;
  }

  /// A batch script, and the shell of salloc, have task variables too, but run once.
  [[nodiscard]] bool in_slurm_step() const {
    constexpr std::int64_t kFirstSpecialStep = 0xfffffff0;
    const std::int64_t step = parse_integer(value("SLURM_STEP_ID")).value_or(0);
    return step >= 0 && step < kFirstSpecialStep && has("SLURM_PROCID") &&
           (has("SLURM_STEP_NUM_TASKS") || has("SLURM_STEP_ID") || value("SLURM_PROCID") != "0");
  }

  [[nodiscard]] LauncherVariables slurm() const {
    const bool has_only_job_size = !has("SLURM_STEP_NUM_TASKS") && has("SLURM_STEP_ID") && has("SLURM_NTASKS");
    return {LauncherKind::kSlurm,
            "Slurm",
            "SLURM_PROCID",
            has_only_job_size ? "SLURM_NTASKS" : "SLURM_STEP_NUM_TASKS",
            {"SLURM_STEP_ID"},
            value("SLURM_STEP_NUM_NODES") == "1" ? kThisMachine : first_slurm_host(value("SLURM_STEP_NODELIST")),
            value("SLURM_JOB_ID") + "." + value("SLURM_STEP_ID"),
            joined({"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"})};
  }

  [[nodiscard]] LauncherVariables rank_only(const char* launcher, const char* rank, const char* job) const {
    return {.kind = LauncherKind::kRankOnly, .launcher = launcher, .rank = rank, .job = joined({job})};
  }

  [[nodiscard]] std::string value(const char* name) const { return std::string{trimmed(environment_(name))}; }

 private:
  [[nodiscard]] bool same(const char* one, const char* other) const { return has(one) && value(one) == value(other); }

  [[nodiscard]] std::string joined(std::initializer_list<const char*> names) const {
    std::string text;
    for (const char* name : names) text += value(name) + '\0';
    return text;
  }

  /// No variable names a job of Hydra's, but on one machine the process at the other end of PMI_FD does.
  [[nodiscard]] std::string hydra_proxy() const {
    ucred peer{};
    socklen_t length = sizeof peer;
    const auto descriptor = static_cast<int>(parse_integer(value("PMI_FD")).value_or(-1));
    const bool known = ::getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0;
    return known && peer.pid > 0 && peer.pid != ::getpid() ? fmt::format("/{}", peer.pid) : "";
  }

  const Environment& environment_;
};

}  // namespace

std::vector<LauncherVariables> find_launcher_variables(const Environment& environment) {
  const LauncherReader read{environment};
  std::vector<LauncherVariables> sets;
  // RANK is a common word, so on its own it says nothing.
  if (read.has("WORLD_SIZE") || (read.has("RANK") && (read.has("LOCAL_RANK") || read.has("MASTER_ADDR")))) {
    sets.push_back(read.torch());
  }
  const bool open_mpi = read.has("OMPI_COMM_WORLD_RANK") || read.has("OMPI_COMM_WORLD_SIZE");
  if (open_mpi) sets.push_back(read.open_mpi());
  if (read.has("PMI_ID") && read.has("PMI_PORT")) sets.push_back(read.pmi("PMI_ID", ""));
  if (read.has("PMI_RANK") || read.has("PMI_SIZE")) sets.push_back(read.pmi("PMI_RANK", "PMI_SIZE"));
  if (read.has("MV2_COMM_WORLD_RANK")) {
    sets.push_back({LauncherKind::kMpi, "MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"});
  }
  if (read.in_slurm_step()) sets.push_back(read.slurm());
  // MPI_Init() of Open MPI 4 gives PMIx's variables to a program that no launcher started.
  const bool singleton = read.value("OMPI_MCA_ess") == "singleton";
  if (read.has("PMIX_RANK") && !open_mpi && !singleton) {
    sets.push_back(read.rank_only("PMIx", "PMIX_RANK", "PMIX_NAMESPACE"));
  }
  if (read.has("PALS_RANKID")) sets.push_back(read.rank_only("PALS", "PALS_RANKID", "PALS_APID"));
  return sets;
}

}  // namespace tutti::transport
