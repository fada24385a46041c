// Times the workloads with Tutti and NCCL in turns, and writes the results in the form of `tutti bench --json`.
// scripts/compare starts it on every rank, once for each setting of NCCL.
#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "bench/nccl_library.hpp"
#include "common/problem.hpp"
#include "workloads/workloads.hpp"

namespace tutti::tools {
namespace {

constexpr int kRunsInGraph = 50;
constexpr int kTimings = 7;
constexpr double kTimingMicroseconds = 3000;

/// One library's way to run a workload.
class Contender {
 public:
  Contender(const Stage& stage, const Workload& workload, const Enqueue& run, bool graph) : stage_{stage}, unit_{run} {
    stage.team.barrier();
    right_ = workload.check(run);
    if (graph) {
      const Owned once = stage.home.capture(run);
      right_ = workload.check([&] { stage.home.launch(once); }) && right_;
      const std::shared_ptr<Owned> many = std::make_shared<Owned>(stage.home.capture([&] {
        for (int i = 0; i < kRunsInGraph; ++i) run();
      }));
      unit_ = [many, &home = stage.home] { home.launch(*many); };
    }
    runs_in_unit_ = graph ? kRunsInGraph : 1;
    units_ = static_cast<int>(std::clamp(kTimingMicroseconds / (measure() * runs_in_unit_), 1.0, 1000.0));
  }

  void time_once() { times_.push_back(measure()); }
  [[nodiscard]] bool is_right() const { return stage_.team.maximum(right_ ? 0 : 1) == 0; }
  [[nodiscard]] double median() {
    std::ranges::sort(times_);
    return times_[times_.size() / 2];
  }

 private:
  /// Microseconds a run, on the slowest rank.
  [[nodiscard]] double measure() const {
    stage_.team.barrier();
    unit_();  // Ranks leave a barrier apart; this lines them up.
    stage_.home.start_timer();
    for (int i = 0; i < units_; ++i) unit_();
    return stage_.team.maximum(stage_.home.stop_timer() / (units_ * runs_in_unit_));
  }

  Stage stage_;
  Enqueue unit_;
  bool right_ = false;
  int runs_in_unit_ = 1;
  int units_ = 1;
  std::vector<double> times_;
};

nlohmann::json race(const Stage& stage, const Workload& workload, bool graph) {
  stage.team.announce("timing " + workload.name);
  std::vector<Contender> all{{stage, workload, workload.tutti, graph}};
  tutti_call_info_t call{.struct_size = sizeof call};
  require(tutti_comm_last_call(stage.tutti, &call));
  const std::string algorithm = call.algorithm;
  for (const Enqueue& run : workload.nccl) all.emplace_back(stage, workload, run, graph);
  if (workload.baseline) all.emplace_back(stage, workload, workload.baseline, graph);
  for (int timing = 0; timing < kTimings; ++timing) std::ranges::for_each(all, &Contender::time_once);
  require(tutti_comm_flush(stage.tutti));

  const double baseline = workload.baseline ? all.back().median() : 0;
  Contender& peer = *std::ranges::min_element(std::span{all}.subspan(1, workload.nccl.size()), {}, &Contender::median);
  const auto figure = [&](Contender& each) {
    return nlohmann::json{{"time_us", each.median() - baseline}, {"correct", each.is_right()}};
  };
  nlohmann::json result = figure(all.front());
  result.update({{"collective", workload.name},
                 {"bytes", workload.bytes},
                 {"buffers", "plain"},
                 {"mode", graph ? "graph" : "eager"},
                 {"algorithm", algorithm},
                 {"baseline_us", baseline},
                 {"peer", figure(peer)}});
  return result;
}

struct Arguments {
  const char* nccl;
  const char* fused_module;
  const char* results;
  std::uint32_t most_rows;
};

int run_workloads(Team& team, const Arguments& arguments) {
  const int gpus = uses_gpu("gpu") ? cuda().device_count : 0;
  Home home{team.local_rank() % gpus};
  const int ranks_per_gpu = (team.local_size() + gpus - 1) / gpus;
  const auto settings = configure_nccl(team, ranks_per_gpu, 0);
  const std::string version = load_nccl(arguments.nccl);

  const Registry registry = make_registry(0);
  require(tutti_registry_add_path(registry.get(), arguments.fused_module));
  const tutti_comm_config_t config{.struct_size = sizeof config,
                                   .home = TUTTI_HOME_DEVICE,
                                   .device = home.device(),
                                   .timeout_ms = 10000,
                                   .registry = registry.get()};
  tutti_id_t id{};
  if (team.rank() == 0) require(tutti_id_create(&id));
  team.broadcast(&id, sizeof id);
  tutti_comm_t* made = nullptr;
  require(tutti_comm_create(&id, team.rank(), team.size(), &config, &made));
  const Comm comm{made};
  const Stage stage{team, home, made, create_nccl_comm(team)};

  nlohmann::json results{race(stage, make_decoding(stage), true), race(stage, make_averages(stage), true),
                         race(stage, make_averages(stage), false), race(stage, make_exchange(stage), true)};
  for (const std::uint32_t rows : {1, 4, 16, 64, 128}) {
    if (rows <= arguments.most_rows) results.push_back(race(stage, make_fused_norm(stage, rows), true));
  }
  team.barrier();
  nccl.comm_destroy(stage.nccl);
  if (team.rank() != 0) return 0;
  std::ofstream file{arguments.results};
  file << nlohmann::json{{"ranks", team.size()},
                         {"home", home.name()},
                         {"sharing", ranks_per_gpu == 1 ? "none" : "separate"},
                         {"peer", {{"version", version}, {"settings", settings}}},
                         {"complete", true},
                         {"results", results}};
  if (!file.flush()) throw Problem{"cannot write {}", arguments.results};
  return 0;
}

}  // namespace
}  // namespace tutti::tools

int main(int count, char** words) try {
  using namespace tutti::tools;
  if (count != 5)
    throw Problem{"usage: tutti run -n RANKS {} LIBNCCL fused_rmsnorm.so RESULTS.json MOST_ROWS", words[0]};
  const Arguments arguments{words[1], words[2], words[3], static_cast<std::uint32_t>(std::stoul(words[4]))};
  return run_team({.launch = "external", .timeout_ms = 10000}, 0,
                  [&](Team& team) { return run_workloads(team, arguments); });
} catch (const std::exception& error) {
  fmt::print(stderr, "tutti: {}\n", error.what());
  return 2;
}
