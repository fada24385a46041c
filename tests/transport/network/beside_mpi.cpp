// Times Tutti and MPI in turn, in one run, with each rank on a pretend machine of its own. The id travels through MPI.
// Its arguments are sizes in bytes; by default, 8 B to 64 MiB.
#include <fmt/core.h>
#include <mpi.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  fmt::print(stderr, "{}\n", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}
void require(tutti_status_t status) {
  if (status != TUTTI_OK) require(false, tutti_last_error());
}

double microseconds_a_call(const std::function<void()>& call, std::size_t calls) {
  call();
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (std::size_t i = 0; i < calls; ++i) call();
  double time = (MPI_Wtime() - start) * 1e6 / static_cast<double>(calls);
  MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time;
}

struct Comparison {
  tutti_comm_t* comm;
  int rank;
  int size;

  /// Prints the medians of interleaved rounds. Both must give the same result.
  void run(const char* name, std::vector<float>& output, const std::array<std::function<void()>, 2>& calls) const {
    constexpr std::size_t kRounds = 21;
    const std::size_t bytes = output.size() * sizeof(float);
    std::array<std::array<double, kRounds>, 2> times{};
    std::array<std::vector<float>, 2> results;
    for (std::size_t turn = 0; turn < 2 * kRounds; ++turn) {
      std::fill(output.begin(), output.end(), -1.0F);
      times[turn % 2][turn / 2] =
          microseconds_a_call(calls[turn % 2], std::clamp<std::size_t>((16U << 20U) / bytes, 1, 400));
      results[turn % 2] = output;
    }
    require(results[0] == results[1], "the results differ");
    for (auto& series : times) std::sort(series.begin(), series.end());
    const double own = times[0][kRounds / 2];
    const double other = times[1][kRounds / 2];
    if (rank == 0) fmt::print("{:<14}{:>10}{:>12.1f}{:>12.1f}{:>10.2f}\n", name, bytes, own, other, other / own);
  }

  void run_size(int count) const {
    std::vector<float> input(count);
    std::vector<float> output(count);
    for (int i = 0; i < count; ++i) input[i] = static_cast<float>((i % 1009) + rank);
    run("all-reduce", output,
        {[&] {
           require(tutti_all_reduce(comm, input.data(), output.data(), count, TUTTI_F32, TUTTI_SUM, nullptr, nullptr));
         },
         [&] { MPI_Allreduce(input.data(), output.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }});

    const std::vector<int> counts(size, count / size);
    std::vector<int> offsets(size);
    for (int peer = 0; peer < size; ++peer) offsets[peer] = peer * (count / size);
    const std::vector<std::size_t> wide_counts(counts.begin(), counts.end());
    run("all-to-all-v", output,
        {[&] {
           require(tutti_all_to_all_v(comm, input.data(), wide_counts.data(), nullptr, output.data(),
                                      wide_counts.data(), nullptr, TUTTI_F32, nullptr, nullptr));
         },
         [&] {
           MPI_Alltoallv(input.data(), counts.data(), offsets.data(), MPI_FLOAT, output.data(), counts.data(),
                         offsets.data(), MPI_FLOAT, MPI_COMM_WORLD);
         }});
  }
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  Comparison comparison{};
  MPI_Comm_rank(MPI_COMM_WORLD, &comparison.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &comparison.size);
  const std::string machine = std::to_string(comparison.rank);
  const std::array<tutti_param_t, 2> settings{{{"TUTTI_MACHINE", machine.c_str()}, {"TUTTI_INTERFACE", "lo"}}};
  const tutti_comm_config_t config{.struct_size = sizeof config,
                                   .home = TUTTI_HOME_HOST,
                                   .settings = settings.data(),
                                   .setting_count = settings.size()};
  tutti_id_t id{};
  if (comparison.rank == 0) require(tutti_id_create_with(&config, &id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  require(tutti_comm_create(&id, comparison.rank, comparison.size, &config, &comparison.comm));

  std::vector<int> sizes{8, 1 << 10, 1 << 14, 1 << 16, 1 << 18, 1 << 20, 1 << 22, 1 << 24, 1 << 26};
  if (argc > 1) sizes.clear();
  for (const std::string_view word : std::span{argv, argv + argc}.subspan(1)) {
    const auto [end, error] = std::from_chars(word.begin(), word.end(), sizes.emplace_back());
    require(error == std::errc{} && end == word.end() && sizes.back() >= 4, "give sizes in bytes, from 4 to 2^31 - 1");
  }
  if (comparison.rank == 0)
    fmt::print("{:<14}{:>10}{:>12}{:>12}{:>10}\n", "call", "bytes", "Tutti, us", "MPI, us", "speed-up");
  for (const int bytes : sizes) comparison.run_size(bytes / 4);
  require(tutti_comm_destroy(comparison.comm));
  MPI_Finalize();
}
