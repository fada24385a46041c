// A benchmark: what choosing, checking and planning a job's first call costs one rank, in CPU time and in peak resident
// memory. Each figure is taken in a new process, on a described cluster of 8 GPUs a machine.
//   first_call_cost [RANKS]
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tutti/inspect.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

void require(tutti_status_t status) {
  if (status != TUTTI_OK) throw std::runtime_error{tutti_last_error()};
}

double milliseconds_since(std::clock_t start) {
  return 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

double peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;  // NOLINT(cppcoreguidelines-pro-type-union-access)
}

const char* chosen_for(const tutti_model_t* model, const tutti_call_facts_t& call) {
  constexpr std::uint32_t kCapacity = 64;
  std::vector<tutti_candidate_t> bids(kCapacity, {.struct_size = sizeof(tutti_candidate_t)});
  std::uint32_t count = 0;
  require(tutti_model_candidates(model, &call, nullptr, bids.data(), kCapacity, &count));
  const auto chosen = std::ranges::find(bids, 1U, &tutti_candidate_t::chosen);
  return chosen != bids.end() ? chosen->algorithm : "none";
}

/// `bytes` are those of the larger buffer. The model is timed apart, since a communicator makes it at its creation.
void measure(std::int32_t ranks, const char* collective, std::uint64_t bytes) {
  const auto blocks = static_cast<std::uint64_t>(std::string_view{collective} == "all_reduce" ? 1 : ranks);
  const tutti_call_facts_t call{.struct_size = sizeof call,
                                .collective = collective,
                                .count = std::max<std::uint64_t>(bytes / blocks / sizeof(float), 1),
                                .dtype = TUTTI_F32,
                                .op = TUTTI_SUM};
  const tutti_machine_description_t machine{
      .struct_size = sizeof machine, .rank_count = ranks, .ranks_per_machine = 8, .gpus_per_machine = 8};
  const double idle = peak_mebibytes();
  std::clock_t start = std::clock();
  tutti_model_t* model = nullptr;
  require(tutti_model_create(&machine, nullptr, &model));
  const double creation = milliseconds_since(start);

  start = std::clock();
  tutti_plan_t* plan = nullptr;
  require(tutti_model_plan(model, &call, nullptr, ranks / 2, &plan));
  const double first_call = milliseconds_since(start);
  const double memory = peak_mebibytes() - idle;
  fmt::print("{:<15} {:>11} {:>9.1f} {:>8.1f} {:>12.1f}  {}\n", collective, bytes, creation, first_call, memory,
             chosen_for(model, call));
  tutti_plan_destroy(plan);
  tutti_model_destroy(model);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::int32_t ranks = argc > 1 ? std::stoi(argv[1]) : 16384;
  fmt::print("{} ranks\ncollective            bytes  model ms  call ms  MiB of both  algorithm\n", ranks);
  for (const char* collective : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all"}) {
    for (const unsigned exponent : {17U, 24U, 30U, 34U}) {
      std::fflush(stdout);
      const pid_t child = fork();
      if (child == 0) {
        measure(ranks, collective, std::uint64_t{1} << exponent);
        return 0;
      }
      int status = 0;
      if (child < 0 || waitpid(child, &status, 0) != child || status != 0) return 1;
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
