#include "workloads/race.hpp"

#include <algorithm>

namespace tutti::tools {
namespace {

constexpr int kTimings = 7;
constexpr double kTimingMicroseconds = 3000;

/// One way to run a workload.
class Contender {
 public:
  Contender(const Stage& stage, const Workload& workload, const Enqueue& run, int runs_in_graph)
      : stage_{stage}, unit_{run} {
    stage.team.barrier();
    right_ = workload.check(run);
    if (runs_in_graph > 0) {
      const Graph once = stage.home.capture(run);
      right_ = workload.check([&] { stage.home.launch(once); }) && right_;
      const std::shared_ptr<Graph> many = std::make_shared<Graph>(stage.home.capture([&] {
        for (int i = 0; i < runs_in_graph; ++i) run();
      }));
      unit_ = [many, &home = stage.home] { home.launch(*many); };
    }
    runs_in_unit_ = std::max(runs_in_graph, 1);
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

}  // namespace

Race race(const Stage& stage, const Workload& workload, int runs_in_graph) {
  stage.team.announce("timing " + workload.name);
  std::vector<Contender> all{{stage, workload, workload.tutti, runs_in_graph}};
  tutti_call_info_t call{.struct_size = sizeof call};
  require(tutti_comm_last_call(stage.tutti, &call));
  const std::string algorithm = call.algorithm;
  for (const Enqueue& run : workload.peers) all.emplace_back(stage, workload, run, runs_in_graph);
  if (workload.baseline) all.emplace_back(stage, workload, workload.baseline, runs_in_graph);
  for (int timing = 0; timing < kTimings; ++timing) std::ranges::for_each(all, &Contender::time_once);
  require(tutti_comm_flush(stage.tutti));

  const double baseline = workload.baseline ? all.back().median() : 0;
  const auto figure = [&](Contender& each) { return Figure{each.median() - baseline, each.is_right()}; };
  Race result{figure(all.front()), {}, baseline, algorithm};
  for (Contender& each : std::span{all}.subspan(1, workload.peers.size())) result.peers.push_back(figure(each));
  return result;
}

int choose_gpu(const Team& team) { return uses_gpu("gpu") ? team.local_rank() % cuda().device_count : Home::kHost; }

Comm create_comm(Team& team, const Home& home, std::initializer_list<const char*> modules) {
  const Registry registry = make_registry(0);
  for (const char* path : modules) require(tutti_registry_add_path(registry.get(), path));
  const tutti_comm_config_t config{.struct_size = sizeof config,
                                   .home = TUTTI_HOME_DEVICE,
                                   .device = home.device(),
                                   .timeout_ms = 10000,
                                   .registry = registry.get()};
  tutti_id_t id{};
  if (team.rank() == 0) require(tutti_id_create(&id));
  team.broadcast(&id, sizeof id);
  tutti_comm_t* comm = nullptr;
  require(tutti_comm_create(&id, team.rank(), team.size(), &config, &comm));
  return Comm{comm};
}

}  // namespace tutti::tools
