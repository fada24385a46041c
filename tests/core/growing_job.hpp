#pragma once

#include <string>
#include <vector>

#include "tests/support/failure_checks.hpp"

namespace tutti::test {

/// One rank's view of a world whose first `members` ranks make a job, and whose others are newcomers to it.
class GrowingJob {
 public:
  /// All ranks of the world call it. `port` is that of the lobby, or 0 for none.
  GrowingJob(const Rank& rank, int members, int port = 0)
      : rank_{rank},
        members_{members},
        id_{Comm::share_id(rank)},
        lobby_{port != 0 ? "127.0.0.1:" + std::to_string(port) : ""} {}

  [[nodiscard]] bool is_newcomer() const { return rank_.index >= members_; }

  [[nodiscard]] Comm start(std::int32_t timeout_ms = 0) const {
    tutti_comm_t* handle = nullptr;
    expect_ok(Comm::create(id_, {rank_.index, members_, rank_.world},
                           {.timeout_ms = timeout_ms, .settings = shared_settings()}, &handle));
    return Comm{handle};
  }

  /// Waits in the lobby. The settings of `options` override the job's.
  [[nodiscard]] tutti_status_t join(tutti_comm_t** handle, const CommOptions& options = {}) const {
    const std::string own_rank = std::to_string(rank_.index);
    std::vector<tutti_param_t> settings = shared_settings();
    settings.push_back({"TUTTI_NEWCOMER", "on"});
    settings.push_back({"TUTTI_RANK", own_rank.c_str()});
    if (rank_.world.machines > 1) settings.push_back({"TUTTI_MACHINE", "the newcomers' machine"});
    settings.insert(settings.end(), options.settings.begin(), options.settings.end());
    const tutti_comm_config_t config{.struct_size = sizeof config,
                                     .flags = options.flags,
                                     .home = rank_.world.gpu ? TUTTI_HOME_AUTO : TUTTI_HOME_HOST,
                                     .timeout_ms = options.timeout_ms != 0 ? options.timeout_ms : 30'000,
                                     .registry = options.registry,
                                     .settings = settings.data(),
                                     .setting_count = settings.size()};
    return tutti_comm_create_from_env(&config, handle);
  }

  [[nodiscard]] Comm join() const {
    tutti_comm_t* handle = nullptr;
    expect_ok(join(&handle));
    return Comm{handle};
  }

 private:
  [[nodiscard]] std::vector<tutti_param_t> shared_settings() const {
    return {{"TUTTI_LOBBY", lobby_.c_str()}, {"TUTTI_TOKEN", "the secret of a job under test"}};
  }

  const Rank& rank_;
  int members_;
  tutti_id_t id_;
  std::string lobby_;
};

[[nodiscard]] inline std::int32_t newcomers_of(const Comm& comm, Where where = Where::current()) {
  std::int32_t count = -1;
  expect_ok(tutti_comm_newcomers(comm, &count, nullptr), where);
  return count;
}

/// Ranks that got different counts would leave this loop apart, and fail in their next call.
inline void await_newcomers(const Comm& comm, std::int32_t count, Where where = Where::current()) {
  for (const std::int64_t start = now_ms(); newcomers_of(comm, where) != count; sleep_ms(5))
    expect(now_ms() - start < 20'000, std::to_string(count) + " newcomers in the lobby", where);
}

[[nodiscard]] inline Comm grown(const Comm& comm, const tutti_id_t* id, std::int32_t count,
                                Where where = Where::current()) {
  tutti_comm_t* child = nullptr;
  expect_ok(tutti_comm_grow(comm, id, count, nullptr, &child), where);
  return Comm{child};
}

[[nodiscard]] inline Comm recovered(const Comm& comm, Where where = Where::current()) {
  tutti_comm_t* child = nullptr;
  expect_ok(tutti_comm_recover(comm, nullptr, &child), where);
  return Comm{child};
}

inline void expect_working(const Rank& rank, const Comm& comm, int own_rank, int size, int newcomers,
                           Where where = Where::current()) {
  const tutti_comm_info_t info = comm.info();
  expect(info.rank == own_rank && info.size == size && info.newcomers == newcomers,
         "another place than " + rank_name(info.rank) + " of " + std::to_string(info.size) + " with " +
             std::to_string(info.newcomers) + " newcomers",
         where);
  Checker{rank, comm, 4096}.check({.count = 1000}, where);
}

}  // namespace tutti::test
