#pragma once

#include <tutti/tutti.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "tests/injection/faults.hpp"

namespace tutti::test {

inline constexpr int kLifecycleRanks = 3;

/// One run of a job, with one fault.
struct Injection {
  FaultKind kind{};
  std::uint64_t nth = 0;
  int victim = 0;
  int machines = 1;
  bool gpu = false;  ///< Of the fake driver.
};

/// What the processes of a run share with each other and with the test.
struct LifecycleRecord {
  struct OfRank {
    std::uint64_t operations;
    int descriptors;  ///< That are open at the end.
    bool had_error;
    std::array<char, 96> fault;
    std::array<char, 1024> complaint;  ///< What was not right.
  };

  tutti_id_t id;
  std::atomic<bool> has_id;
  std::array<OfRank, kLifecycleRanks> ranks;
};

/// One rank's part in the whole life of a job: create, calls in every mode, a window, a split and destroy. Each step
/// must give the right result or a clear error. It needs a process that has not used the library yet.
void run_lifecycle(const Injection& injection, int rank, LifecycleRecord& record);

}  // namespace tutti::test
