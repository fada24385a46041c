// Replays a call's plans in SimGrid, and sets the time beside the cost model's. docs/predictions.md has the method.
#include <fmt/core.h>
#include <xbt/log.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "common/collective.hpp"
#include "common/json.hpp"
#include "common/problem.hpp"
#include "common/text.hpp"
#include "simulate/replay.hpp"

namespace tutti::tools::simulation {
namespace {

constexpr double kBytesPerMicrosecond = 1e3;  // At one gigabyte a second.

struct Options {
  tutti_machine_description_t machine{.struct_size = sizeof machine, .rank_count = 16, .gpus_per_machine = 8};
  std::string collective = "all_reduce";
  std::string size = "1G";
  std::string algorithm;
  std::uint32_t max_blocks = 0;
  double block_speed = 50;  // Measured on an H200.
  double run_speed = 3.2;   // These two are what the cost model assumes.
  double launch_microseconds = 2;
  std::size_t most_messages = 200'000;
  bool unfolded = false;
};

Hardware hardware_of(const Json& link_costs, const std::string& wire) {
  Hardware hardware;
  for (const Json& cost : link_costs) {
    if (cost.at("wire") != wire) continue;
    hardware.at(static_cast<std::size_t>(parse_link_class(plain_text(cost.at("link_class"))))) = {
        cost.at("hop_microseconds").get<double>(), cost.at("gigabytes_per_second").get<double>() * kBytesPerMicrosecond,
        cost.at("message_microseconds").get<double>()};
  }
  return hardware;
}

/// Replays fewer tiles, and lets one lane stand for several, until about `most_messages` are left.
Load thinned(Load load, const Schedule& schedule, std::size_t most_messages) {
  const auto too_many = [&] { return schedule.messages * load.lanes * load.tiles > most_messages; };
  const auto drop_tiles = [&](std::size_t least) {
    while (too_many() && load.tiles > least) load.tiles = std::max(load.tiles / 2, least);
  };
  drop_tiles(8);
  while (too_many() && load.lanes > 2) {
    const std::size_t fewer = std::max<std::size_t>(load.lanes / 2, 2);
    const double merged = static_cast<double>(load.lanes) / static_cast<double>(fewer);
    load = {fewer, load.tiles, load.depth, load.tile_bytes * merged, load.lane_bytes_per_microsecond * merged};
  }
  drop_tiles(4);
  return load;
}

/// Once the pipeline is full, each further tile takes equally long.
double microseconds_for(std::size_t tiles, Cluster& cluster, const Load& load) {
  const double longer = cluster.replay(load);
  if (load.tiles == tiles) return longer;
  Load half = load;
  half.tiles /= 2;
  const double each = (longer - cluster.replay(half)) / static_cast<double>(load.tiles - half.tiles);
  return longer + (each * static_cast<double>(tiles - load.tiles));
}

Json simulate(Options options) {
  options.machine.ranks_per_machine = options.machine.gpus_per_machine;
  tutti_model_t* created = nullptr;
  require(tutti_model_create(&options.machine, nullptr, &created));
  const Model model{created};

  const int ranks = options.machine.rank_count;
  const Collective& collective = parse_collective(options.collective);
  if (collective.selected_as == nullptr || collective.moves_matrix())
    throw Problem{"{} has no single size to replay; name another collective", collective.name};
  const std::uint64_t bytes = parse_size(options.size);
  tutti_call_facts_t call = collective.facts(collective.count_for(bytes, ranks, TUTTI_F32), TUTTI_F32, TUTTI_SUM, 0);
  call.max_blocks = options.max_blocks;

  char* text = nullptr;
  require(
      tutti_describe_plan(model.get(), &call, options.algorithm.empty() ? nullptr : options.algorithm.c_str(), &text));
  const Json plan = Json::parse(Text{text}.get());
  const std::string algorithm = plain_text(plan.at("algorithm"));
  const Json& queues = plan.at("queues");
  if (queues.size() != 1) throw Problem{"{} uses several wires, which the replay cannot; name another", algorithm};

  const auto lanes = plan.at("channels").get<std::size_t>();
  const auto tiles = plan.at("tiles").get<std::size_t>();
  const double tile_bytes = std::max(plan.at("part_bytes").get<double>() / static_cast<double>(lanes * tiles), 1.0);
  const Schedule schedule = read_schedule(model.get(), call, algorithm.c_str(), !options.unfolded);
  const double speed = schedule.has_runs ? options.run_speed : options.block_speed;
  const Load load =
      thinned({lanes, tiles, queues.front().at("depth").get<std::size_t>(), tile_bytes, speed * kBytesPerMicrosecond},
              schedule, options.most_messages);
  Cluster cluster{schedule, hardware_of(plan.at("link_costs"), queues.begin().key())};
  const double simulated = options.launch_microseconds + microseconds_for(tiles, cluster, load);

  const tutti_options_t hints{.struct_size = sizeof hints, .algorithm = algorithm.c_str()};
  double predicted = 0;
  for (const tutti_candidate_t& candidate : candidates_for(model.get(), call, &hints)) {
    if (algorithm == candidate.algorithm) predicted = candidate.microseconds;
  }
  return {{"collective", collective.name},
          {"bytes", bytes},
          {"algorithm", algorithm},
          {"predicted_us", predicted},
          {"simulated_us", simulated},
          {"ranks", ranks},
          {"replayed_ranks", schedule.ranks.size()},
          {"channels", lanes},
          {"replayed_channels", load.lanes},
          {"tiles", tiles},
          {"replayed_tiles", load.tiles}};
}

int run(int count, char** words) {
  Options options;
  CLI::App app{"Replays a call's plans on simulated machines with NVSwitch and an RDMA card for each GPU."};
  app.option_defaults()->always_capture_default();
  app.add_option("-n,--ranks", options.machine.rank_count, "GPUs in all")->check(CLI::Range(2, 65536));
  app.add_option("--gpus-per-machine", options.machine.gpus_per_machine)->check(CLI::Range(1, 65536));
  app.add_option("--gpu-link-speed", options.machine.nvlink_speed, "GB/s one way, of a GPU's NVLinks; 0 means 450");
  app.add_option("--network-speed", options.machine.network_speed, "GB/s one way, of one card; 0 means 50");
  app.add_option("--block-speed", options.block_speed, "GB/s that one GPU block copies")->check(CLI::Range(1e-3, 1e6));
  app.add_option("--run-speed", options.run_speed, "The same, in a plan with runs")->check(CLI::Range(1e-3, 1e6));
  app.add_option("--launch", options.launch_microseconds, "Microseconds until a kernel runs")
      ->check(CLI::Range(0.0, 1e6));
  app.add_option("-c,--collective", options.collective);
  app.add_option("-s,--size", options.size, "Bytes in each rank's larger buffer");
  app.add_option("-a,--algorithm", options.algorithm, "A plan variant; by default the one that the call would run");
  app.add_option("--max-blocks", options.max_blocks, "The call's cap on GPU blocks");
  app.add_option("--most-messages", options.most_messages, "Above this, tiles are extrapolated and lanes are merged");
  app.add_flag("--unfolded", options.unfolded, "Replay every machine, even if all do the same");
  CLI11_PARSE(app, count, words);
  xbt_log_control_set("root.thresh:warning");
  fmt::print("{}", json_text(simulate(options)));
  return 0;
}

}  // namespace
}  // namespace tutti::tools::simulation

int main(int count, char** words) try {
  return tutti::tools::simulation::run(count, words);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti-simulate: %s\n", error.what());
  return 2;
}
