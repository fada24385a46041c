// Times the workloads with Tutti and NCCL in turns, and writes the results in the form of `tutti bench --json`.
// scripts/compare starts it on every rank, once for each setting of NCCL.
#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "bench/nccl_library.hpp"
#include "common/problem.hpp"
#include "workloads/workloads.hpp"

namespace tutti::tools {
namespace {

constexpr int kRunsInGraph = 50;

nlohmann::json report(const Stage& stage, const Workload& workload, bool graph) {
  const Race result = race(stage, workload, graph ? kRunsInGraph : 0);
  const Figure peer = std::ranges::min(result.peers, {}, &Figure::time_us);
  return {{"collective", workload.name},
          {"bytes", workload.bytes},
          {"buffers", "plain"},
          {"mode", graph ? "graph" : "eager"},
          {"algorithm", result.algorithm},
          {"baseline_us", result.baseline_us},
          {"time_us", result.tutti.time_us},
          {"correct", result.tutti.correct},
          {"peer", {{"time_us", peer.time_us}, {"correct", peer.correct}}}};
}

struct Arguments {
  const char* nccl;
  const char* fused_module;
  const char* results;
  std::uint32_t most_rows;
};

int run_workloads(Team& team, const Arguments& arguments) {
  Home home{choose_gpu(team)};
  const int gpus = cuda().device_count;
  const int ranks_per_gpu = (team.local_size() + gpus - 1) / gpus;
  const auto settings = configure_nccl(team, ranks_per_gpu, 0);
  const std::string version = load_nccl(arguments.nccl);

  const Comm comm = create_comm(team, home, {arguments.fused_module});
  const Stage stage{team, home, comm.get(), create_nccl_comm(team)};

  nlohmann::json results{report(stage, make_decoding(stage), true), report(stage, make_averages(stage), true),
                         report(stage, make_averages(stage), false), report(stage, make_exchange(stage), true)};
  for (const std::uint32_t rows : {1, 4, 16, 64, 128}) {
    if (rows <= arguments.most_rows) results.push_back(report(stage, make_fused_norm(stage, rows), true));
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
