// One rank of a large job. Rank 0 prints the most that any rank spent on creation and one all-reduce.
#include <dirent.h>
#include <fmt/core.h>
#include <tutti/tutti.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <vector>

namespace {

void require(tutti_status_t status) {
  if (status == TUTTI_OK) return;
  fmt::print(stderr, "{}\n", tutti_last_error());
  std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
}

double open_descriptors() {
  DIR* directory = opendir("/proc/self/fd");
  if (directory == nullptr) return 0;
  int count = -3;                                 // ".", ".." and the listing's own.
  while (readdir(directory) != nullptr) ++count;  // NOLINT(concurrency-mt-unsafe)
  closedir(directory);
  return count;
}

/// Shared pages count in proportion.
double resident_mebibytes() {
  std::ifstream facts{"/proc/self/smaps_rollup"};
  for (std::string word; facts >> word && word != "Pss:";) {
  }
  double kibibytes = 0;
  facts >> kibibytes;
  return kibibytes / 1024;
}

double seconds_now() {
  return std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count();
}

}  // namespace

int main() {
  const double started = seconds_now();
  tutti_comm_t* comm = nullptr;
  require(tutti_comm_create_from_env(nullptr, &comm));
  const double created = seconds_now();
  tutti_comm_info_t info{.struct_size = sizeof info};
  require(tutti_comm_info(comm, &info));

  std::vector<int> values(10'000, info.rank + 1);
  require(tutti_all_reduce(comm, values.data(), values.data(), values.size(), TUTTI_I32, TUTTI_SUM, nullptr, nullptr));
  const bool right = values == std::vector<int>(values.size(), info.size * (info.size + 1) / 2);

  std::array most{started, created, seconds_now(), resident_mebibytes(), open_descriptors()};
  require(tutti_all_reduce(comm, most.data(), most.data(), most.size(), TUTTI_F64, TUTTI_MAX, nullptr, nullptr));
  if (info.rank == 0) {
    fmt::print(
        "{} ranks on {} machines: created {:.0f} ms after the last one started, first all-reduce {:.0f} ms, "
        "at most {:.1f} MiB and {} descriptors a rank\n",
        info.size, info.machine_count, (most[1] - most[0]) * 1000, (most[2] - most[1]) * 1000, most[3], most[4]);
  }
  require(tutti_comm_destroy(comm));
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
