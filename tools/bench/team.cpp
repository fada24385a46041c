#include "bench/team.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <condition_variable>
#include <cstdlib>
#include <thread>
#include <utility>

#include "common/problem.hpp"

namespace tutti::tools {
namespace {

constexpr int kRankFailed = 2;
constexpr int kStalled = 3;
constexpr int kMostLocalRanks = 1024;

/// Ends the process when a rank is stuck where no timeout of Tutti's reaches, such as in the baseline library.
class StallGuard {
 public:
  StallGuard(const Team& team, std::chrono::milliseconds limit)
      : thread_{[this, &team, limit] { watch(team, limit); }} {}
  StallGuard(const StallGuard&) = delete;
  StallGuard& operator=(const StallGuard&) = delete;
  ~StallGuard() {
    {
      const std::lock_guard lock{mutex_};
      done_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  void watch(const Team& team, std::chrono::milliseconds limit) {
    std::unique_lock lock{mutex_};
    // Counted in naps and not by the clock, so that time for which the job was suspended does not count.
    constexpr std::chrono::milliseconds kNap{100};
    Clock::time_point progress{};
    std::chrono::milliseconds idle{0};
    while (!wake_.wait_for(lock, kNap, [this] { return done_; })) {
      const Clock::time_point latest = team.last_progress();
      idle = latest == std::exchange(progress, latest) ? idle + kNap : std::chrono::milliseconds{0};
      if (idle < limit) continue;
      fmt::print(stderr,
                 "tutti: rank {} made no progress for {} ms while {}; if it was only slow, raise --timeout-ms\n",
                 team.rank(), limit.count(), team.activity());
      std::_Exit(kStalled);
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  bool done_ = false;
  std::thread thread_;
};

bool under_launcher() {
  const auto names = {"TUTTI_RANK",          "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID",
                      "MV2_COMM_WORLD_RANK", "SLURM_STEP_NUM_TASKS", "RANK"};
  return std::any_of(names.begin(), names.end(), [](const char* name) { return std::getenv(name) != nullptr; });
}

tutti_comm_config_t team_config(const JobOptions& job) {
  // Later than the measured communicator's timeout, whose text is the more useful.
  const std::int32_t timeout_ms = job.timeout_ms + job.timeout_ms / 4;
  return {.struct_size = sizeof(tutti_comm_config_t), .home = TUTTI_HOME_HOST, .timeout_ms = timeout_ms};
}

int run_rank(Comm comm, bool threads, const JobOptions& job, const RankBody& body) {
  Team team{std::move(comm), threads};
  const StallGuard guard{team, std::chrono::milliseconds{job.timeout_ms} * 3 / 2 + std::chrono::seconds{1}};
  try {
    return body(team);
  } catch (const std::exception& error) {
    team.report(error);
    team.abort();
    return kRankFailed;
  }
}

int run_threads(const JobOptions& job, int ranks, const RankBody& body) {
  const tutti_comm_config_t config = team_config(job);
  tutti_id_t id{};
  require(tutti_id_create(&id));
  std::vector<int> codes(ranks, kRankFailed);
  const auto join_team = [&](int rank) {
    try {
      tutti_comm_t* comm = nullptr;
      require(tutti_comm_create(&id, rank, ranks, &config, &comm));
      codes[rank] = run_rank(Comm{comm}, true, job, body);
    } catch (const std::exception& error) {
      fmt::print(stderr, "tutti: rank {}: {}\n", rank, error.what());
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(join_team, rank);
  }
  return *std::max_element(codes.begin(), codes.end());
}

}  // namespace

Team::Team(Comm comm, bool threads) : comm_{std::move(comm)}, info_{info_of(comm_.get())}, threads_{threads} {
  const Model model = model_of(comm_.get());
  const std::int32_t* machine_of = tutti_model_topology(model.get())->machine_of;
  local_rank_ = static_cast<int>(std::count(machine_of, machine_of + rank(), machine_of[rank()]));
  local_size_ = static_cast<int>(std::count(machine_of, machine_of + size(), machine_of[rank()]));
}

void Team::barrier() { finish_step(tutti_barrier(comm_.get(), nullptr, nullptr)); }

void Team::broadcast(void* data, std::size_t bytes) {
  finish_step(tutti_broadcast(comm_.get(), data, data, bytes, TUTTI_U8, 0, nullptr, nullptr));
}

void Team::maximum(std::span<double> values) {
  finish_step(tutti_all_reduce(comm_.get(), values.data(), values.data(), values.size(), TUTTI_F64, TUTTI_MAX, nullptr,
                               nullptr));
}

double Team::maximum(double value) {
  maximum({&value, 1});
  return value;
}

Words Team::gather(std::string text) {
  const auto longest = static_cast<std::size_t>(maximum(static_cast<double>(text.size())));
  Words texts(rank() == 0 ? size() : 0);
  if (longest == 0) return texts;
  text.resize(longest + 1);
  std::vector<char> all(text.size() * texts.size());
  finish_step(tutti_gather(comm_.get(), text.data(), all.data(), text.size(), TUTTI_U8, 0, nullptr, nullptr));
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i] = &all[i * text.size()];
  return texts;
}

void Team::abort() { tutti_comm_abort(comm_.get()); }

void Team::report(const std::exception& error) const {
  static std::atomic_flag reported;
  if (!reported.test_and_set()) fmt::print(stderr, "tutti: rank {}, while {}: {}\n", rank(), activity(), error.what());
}

void Team::finish_step(tutti_status_t status) {
  require(status);
  const std::lock_guard lock{mutex_};
  last_progress_ = Clock::now();
}

void Team::announce(std::string activity) {
  const std::lock_guard lock{mutex_};
  activity_ = std::move(activity);
  last_progress_ = Clock::now();
}

std::string Team::activity() const {
  const std::lock_guard lock{mutex_};
  return activity_;
}

Clock::time_point Team::last_progress() const {
  const std::lock_guard lock{mutex_};
  return last_progress_;
}

std::string own_path() {
  std::string path(PATH_MAX, '\0');
  const ssize_t length = readlink("/proc/self/exe", path.data(), path.size());
  if (length <= 0) throw Problem{"cannot find this program through /proc; start the ranks with tutti run"};
  path.resize(length);
  return path;
}

int ranks_to_start(const JobOptions& job, int default_ranks) {
  if (job.launch == "external" || (job.ranks == 0 && job.launch != "threads" && under_launcher())) return 0;
  const int ranks = job.ranks != 0 ? job.ranks : default_ranks;
  if (ranks > kMostLocalRanks) {
    throw Problem{"cannot measure more than {} ranks on one machine; start them with a launcher", kMostLocalRanks};
  }
  return ranks;
}

int run_team(const JobOptions& job, int default_ranks, const RankBody& body) {
  const int ranks = ranks_to_start(job, default_ranks);
  if (ranks == 0) {
    const tutti_comm_config_t config = team_config(job);
    tutti_comm_t* comm = nullptr;
    require(tutti_comm_create_from_env(&config, &comm));
    return run_rank(Comm{comm}, false, job, body);
  }
  if (job.launch != "processes") return run_threads(job, ranks, body);
  RunOptions run{.ranks = ranks, .command = job.command_line};
  run.command.front() = own_path();
  run.command.emplace_back("--launch=external");
  return run_command(run);
}

}  // namespace tutti::tools
