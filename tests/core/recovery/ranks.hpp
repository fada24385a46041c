/// @file
/// What the ranks of several recovery tests do.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "tests/support/checker.hpp"

namespace tutti::test {

inline constexpr int kShortSilenceMs = 1000;
inline constexpr tutti_param_t kShortSilence{"TUTTI_SILENCE_MS", "1000"};

[[nodiscard]] inline std::vector<std::int32_t> lost_ranks_of(tutti_comm_t* comm) {
  std::vector<std::int32_t> lost(64);
  std::int32_t count = 0;
  expect_ok(tutti_comm_lost_ranks(comm, lost.data(), static_cast<std::int32_t>(lost.size()), &count));
  lost.resize(count);
  return lost;
}

/// Recovers, and checks the list of lost ranks, the child's order and a call on it.
inline Comm expect_recovery(const Rank& rank, const Comm& comm, const std::vector<std::int32_t>& lost,
                            tutti_param_t setting = {}, Where where = Where::current()) {
  const tutti_comm_config_t config{
      .struct_size = sizeof config, .settings = &setting, .setting_count = setting.key != nullptr ? 1U : 0U};
  tutti_comm_t* handle = nullptr;
  expect_ok(tutti_comm_recover(comm, &config, &handle), where);
  Comm child{handle};
  expect(lost_ranks_of(comm) == lost, "exactly the lost ranks", where);
  const tutti_comm_info_t before = comm.info();
  expect(child.info().size == before.size - std::ssize(lost), "a child of the survivors", where);
  expect(child.info().rank == before.rank - (std::ranges::lower_bound(lost, before.rank) - lost.begin()),
         "the old order", where);
  Checker{rank, child, 4096}.check({.count = 100}, where);
  return child;
}

[[nodiscard]] inline bool is_stopped(pid_t process) {
  std::string line;
  std::getline(std::ifstream{"/proc/" + std::to_string(process) + "/stat"}, line);
  return line.find(") T ") != std::string::npos;
}

}  // namespace tutti::test
