// A benchmark: what the check of a plan before its first run costs one rank, in CPU time and peak resident memory.
// It runs every bundled variant on each topology, and then plans that are made to reach the check's limits.
// A check's time is that of the first choice, less that of the same
// choice made again; each is taken in a new process, which starts with cold memory.
#include <fmt/core.h>
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "algos/common/plan_writer.hpp"
#include "base/error.hpp"
#include "core/select/model.hpp"

namespace {

using namespace tutti;

struct CheckCost {
  double milliseconds = 0;
  double second_root_milliseconds = 0;
  double mebibytes = 0;
};

/// An all-reduce along a chain of the ranks and back. Only long chains of messages order its accesses, which is the
/// worst case for the search for races. With more parts and idle copies, one topology after another is too large.
const tutti_module_t* costly_module() {
  static const std::array variants{tutti_variant_t{sizeof(tutti_variant_t), 0, "parts_80", "all_reduce"},
                                   tutti_variant_t{sizeof(tutti_variant_t), 0, "parts_180", "all_reduce"},
                                   tutti_variant_t{sizeof(tutti_variant_t), 0, "parts_64_copies_28", "all_reduce"}};
  static const tutti_module_t table{
      .struct_size = sizeof table,
      .abi_version = TUTTI_MODULE_ABI,
      .name = "costly",
      .variants = variants.data(),
      .variant_count = variants.size(),
      .estimate =
          [](void*, uint32_t variant, const tutti_topology_t*, const tutti_call_facts_t*, tutti_estimate_t* answer) {
            answer->shape = {.parts = std::array{80U, 180U, 64U}.at(variant), .key = variant == 2 ? 28U : 0U};
          },
      .plan = [](void*, uint32_t, const tutti_topology_t* topology, const tutti_shape_t* shape, int32_t, int32_t rank,
                 tutti_plan_builder_t* builder) -> const char* {
        const algos::PlanWriter plan{*builder};
        const bool last = rank == topology->rank_count - 1;
        for (int part = 0; std::cmp_less(part, shape->parts); ++part) {
          const algos::Route route{.tag = part};
          algos::Operands sources{algos::input()};
          algos::Operands destinations{algos::output()};
          if (rank > 0) sources.push_back(route.from(rank - 1, rank));
          if (rank > 0) destinations.push_back(route.to(rank - 1));
          plan.add_lone_step({part}, sources, {route.to(last ? rank : rank + 1)});
          plan.add_lone_step({part}, {route.from(last ? rank : rank + 1)}, destinations);
          for (uint64_t copy = 0; copy < shape->key; ++copy)
            plan.add_step({part}, {algos::output()}, {algos::output()});
        }
        return nullptr;
      }};
  return &table;
}

double cpu_milliseconds() { return 1e3 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// Otherwise a check could live unseen in pages that the parent has freed.
void reset_peak_memory() {
  malloc_trim(0);
  std::ofstream control{"/proc/self/clear_refs"};
  if (!(control << "5" << std::flush)) fail(TUTTI_ERROR_SYSTEM, "the peak of resident memory cannot be reset");
}

double peak_mebibytes() {
  std::ifstream status{"/proc/self/status"};
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes / 1024;
}

double check_milliseconds(const core::Model& model, const tutti_call_facts_t& call, const std::string& algorithm) {
  std::array<double, 2> times{};
  for (double& time : times) {
    const double start = cpu_milliseconds();
    static_cast<void>(model.choose(call, {algorithm}));
    time = cpu_milliseconds() - start;
  }
  return times[0] - times[1];
}

CheckCost measure(const core::Model& model, const Pattern& pattern, const std::string& algorithm) {
  tutti_call_facts_t call{sizeof call, TUTTI_FACT_ZERO_COPY, pattern.name, 1 << 20, TUTTI_F32, 4, TUTTI_SUM};
  if (&pattern == &kBarrier || &pattern == &kAllToAllV) call.count = 0;
  if (!pattern.folds) call.op = TUTTI_NO_OP;
  static_cast<void>(model.choose_to_inspect(call, {algorithm}));  // Warms the estimates up, and checks nothing.
  reset_peak_memory();
  const double peak = peak_mebibytes();
  CheckCost cost{check_milliseconds(model, call, algorithm)};
  call.root = model.topology()->size() / 2;
  if (pattern.rooted) cost.second_root_milliseconds = check_milliseconds(model, call, algorithm);
  cost.mebibytes = peak_mebibytes() - peak;
  return cost;
}

CheckCost measure_in_child(const core::Model& model, const Pattern& pattern, const std::string& algorithm) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) throw std::runtime_error{"no pipe"};
  CheckCost cost;
  const pid_t child = fork();
  if (child == 0) {
    try {
      cost = measure(model, pattern, algorithm);
    } catch (const Error& error) {
      if (error.status() != TUTTI_ERROR_UNSUPPORTED) _exit(1);  // One that declines costs no check.
    }
    _exit(write(ends[1], &cost, sizeof cost) == sizeof cost ? 0 : 1);
  }
  close(ends[1]);
  const bool answered = read(ends[0], &cost, sizeof cost) == sizeof cost;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  if (!answered) throw std::runtime_error{algorithm + " was not measured"};
  return cost;
}

/// The median of three runs, since an estimate for 65,536 ranks takes longer than a check and varies.
CheckCost median_cost(const core::Model& model, const Pattern& pattern, const std::string& algorithm) {
  std::array<CheckCost, 3> runs;
  for (CheckCost& run : runs) run = measure_in_child(model, pattern, algorithm);
  CheckCost median;
  for (const auto field : {&CheckCost::milliseconds, &CheckCost::second_root_milliseconds, &CheckCost::mebibytes}) {
    std::sort(runs.begin(), runs.end(), [field](const auto& a, const auto& b) { return a.*field < b.*field; });
    median.*field = runs[1].*field;
  }
  return median;
}

void report_topology(int ranks, int per_machine, const core::Modules& modules, const Settings& settings) {
  const tutti_machine_description_t machine{sizeof machine, ranks, per_machine, per_machine};
  const core::Model model{transport::Topology::describe(machine, settings), modules, settings, 0, ""};
  CheckCost worst;
  std::string slowest;
  for (const auto& module : modules) {
    for (const tutti_variant_t& variant : module->variants) {
      const std::string algorithm = fmt::format("{}/{}", module->table.name, variant.name);
      const CheckCost cost = median_cost(model, core::pattern_of(variant), algorithm);
      if (cost.milliseconds > worst.milliseconds) slowest = fmt::format("{} {}", variant.collective, algorithm);
      worst = {std::max(worst.milliseconds, cost.milliseconds),
               std::max(worst.second_root_milliseconds, cost.second_root_milliseconds),
               std::max(worst.mebibytes, cost.mebibytes)};
    }
  }
  fmt::print("{:>6} {:>10} {:>8.1f} {:>14.1f} {:>6.1f}  {}\n", ranks, per_machine == 0 ? "one" : "of 8 GPUs",
             worst.milliseconds, worst.second_root_milliseconds, worst.mebibytes, slowest);
  std::fflush(stdout);
}

}  // namespace

int main() try {
  const Settings settings = Settings::load();
  const core::Registry registry{settings};
  fmt::print(" ranks   machines       ms  second root ms   MiB  slowest\n");
  for (const int ranks : {8, 64, 100, 256, 1024, 4096, 65536}) {
    for (const int per_machine : {0, 8}) report_topology(ranks, per_machine, registry.modules(), settings);
  }
  core::Registry costly;
  costly.add_table(costly_module());
  for (const int ranks : {64, 128, 256, 4096, 65536}) report_topology(ranks, 0, costly.modules(), settings);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
