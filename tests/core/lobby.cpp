// Newcomers that wait for a running job.
#include <doctest/doctest.h>
#include <unistd.h>

#include <csignal>
#include <optional>

#include "tests/core/growing_job.hpp"
#include "tests/support/log_lines.hpp"
#include "tests/support/loopback_listener.hpp"
#include "tests/support/reserved_port.hpp"

using namespace tutti::test;

namespace {

/// The members keep their lobby open until rank 0 sees that shared number `flag` is set. Nobody may be counted there.
void expect_empty_lobby_until(const Comm& comm, int flag) {
  for (std::int32_t is_set = 0; is_set == 0; sleep_ms(5)) {
    expect(newcomers_of(comm) == 0, "an empty lobby");
    is_set = static_cast<std::int32_t>(Rank::shared(flag));
    expect_ok(tutti_broadcast(comm, &is_set, &is_set, 1, TUTTI_I32, 0, nullptr, nullptr));
  }
}

}  // namespace

TEST_SUITE_BEGIN("lobby");

TEST_CASE("newcomers are taken from the lobby in the order of their ranks, and the rest wait for the child") {
  const ReservedPort lobby;
  for (const int machines : {1, 2}) {
    // Pretend machines in one process would share a GPU's context, where freeing memory waits for the others' kernels.
    const World world{.ranks = 5, .processes = machines > 1 || processes_by_default(), .machines = machines};
    run_ranks(world, [port = lobby.port()](const Rank& rank) {
      const GrowingJob job{rank, 2, port};
      if (rank.index == 4) return expect_working(rank, job.join(), 4, 5, 1);
      std::optional<Comm> parent;
      if (!job.is_newcomer()) await_newcomers(parent.emplace(job.start()), 3);
      if (rank.index == 2) sleep_ms(150);  // The last to come.
      const Comm child = parent ? grown(*parent, nullptr, 2) : job.join();
      expect_working(rank, child, rank.index, 4, 2);
      await_newcomers(child, 1);
      expect_working(rank, grown(child, nullptr, 1), rank.index, 5, 1);
    });
  }
}

TEST_CASE("a count with a request waits for no other rank") {
  const ReservedPort lobby;
  run_ranks({3}, [port = lobby.port()](const Rank& rank) {
    const GrowingJob job{rank, 2, port};
    if (job.is_newcomer()) return expect_working(rank, job.join(), 2, 3, 1);
    const Comm comm = job.start();
    await_newcomers(comm, 1);
    while (rank.index == 1 && Rank::shared(0) == 0) sleep_ms(1);
    std::int32_t count = -1;
    tutti_request_t* request = nullptr;
    expect_ok(tutti_comm_newcomers(comm, &count, &request));
    Rank::shared(0) = 1;
    expect_ok(tutti_request_wait(request));
    expect(count == 1, "one newcomer");
    expect_working(rank, grown(comm, nullptr, count), rank.index, 3, 1);
  });
}

TEST_CASE("a growth never waits for a lobby to fill") {
  const LoopbackListener stranger;
  for (const int port : {0, stranger.port()}) {  // No lobby, and one that cannot open.
    run_ranks({2}, [port](const Rank& rank) {
      const Comm comm = GrowingJob{rank, 2, port}.start();
      expect(newcomers_of(comm) == 0, "no newcomer");
      rank.barrier();
      tutti_comm_t* child = nullptr;
      expect_error(tutti_comm_grow(comm, nullptr, 2, nullptr, &child), TUTTI_ERROR_PEER_LOST,
                   {"grow by 2", "0 wait in the lobby"});
      expect_working(rank, recovered(comm), rank.index, 2, 0);
    });
  }
}

TEST_CASE("a newcomer with another token or setting or other modules is turned away, and the job is not disturbed") {
  const ReservedPort lobby;
  run_ranks({.ranks = 3, .processes = true}, [port = lobby.port()](const Rank& rank) {
    const GrowingJob job{rank, 2, port};
    if (!job.is_newcomer()) {
      const LogLines warnings;
      const Comm comm = job.start();
      expect_empty_lobby_until(comm, 0);
      Rank::shared(1) += warnings.count({"refused a newcomer", "process id", "TUTTI_ALGORITHM", "ring"});
      expect_working(rank, comm, rank.index, 2, 0);
      return expect(Rank::shared(1) == 1, "one warning that names the newcomer");
    }
    tutti_comm_t* handle = nullptr;
    expect_error(job.join(&handle, {.settings = {{"TUTTI_TOKEN", "another job's"}}}), TUTTI_ERROR_MISMATCH,
                 {"refused", "TUTTI_TOKEN"});
    expect_error(job.join(&handle, {.settings = {{"TUTTI_ALGORITHM", "ring"}}}), TUTTI_ERROR_MISMATCH,
                 {"TUTTI_ALGORITHM is absent on the job's ranks, but ring on the newcomer", std::to_string(getpid())});
    tutti_registry_t* empty = nullptr;
    expect_ok(tutti_registry_create(TUTTI_REGISTRY_EMPTY, &empty));
    expect_error(job.join(&handle, {.registry = empty}), TUTTI_ERROR_MISMATCH, {"module", "absent on the newcomer"});
    expect_ok(tutti_registry_destroy(empty));
    Rank::shared(0) = 1;
  });
}

TEST_CASE("a bad lobby setting is refused with its remedy") {
  run_ranks({1}, [](const Rank& rank) {
    const GrowingJob job{rank, 0, 1};
    std::string crowd;
    for (int host = 1; host <= 33; ++host) crowd += "127.0.0." + std::to_string(host) + ":1,";
    const std::initializer_list<std::pair<tutti_param_t, const char*>> cases{
        {{"TUTTI_LOBBY", ""}, "names 0 machines"},
        {{"TUTTI_LOBBY", crowd.c_str()}, "1 to 32"},
        {{"TUTTI_LOBBY", "localhost"}, "host:port"},
        {{"TUTTI_LOBBY", "127.0.0.1:1,127.0.0.2:2"}, "ports 1 and 2"},
        {{"TUTTI_TOKEN", ""}, "TUTTI_TOKEN"}};
    for (const auto& [setting, words] : cases) {
      tutti_comm_t* handle = nullptr;
      expect_error(job.join(&handle, {.settings = {setting}}), TUTTI_ERROR_INVALID_ARGUMENT, {"TUTTI_LOBBY", words});
    }
  });
}

TEST_CASE("a newcomer's wait ends with its timeout or an abort, and it is then counted no more") {
  const ReservedPort lobby;
  run_ranks({2}, [port = lobby.port()](const Rank& rank) {
    const GrowingJob job{rank, 1, port};
    tutti_comm_t* handle = nullptr;
    if (job.is_newcomer())
      expect_error(job.join(&handle, {.timeout_ms = 100}), TUTTI_ERROR_TIMEOUT, {"no lobby", "tutti_comm_newcomers"});
    rank.barrier();
    if (job.is_newcomer()) {
      expect_ok(job.join(&handle, {.flags = TUTTI_NONBLOCKING}));
      const Comm waiting{handle};
      rank.barrier();
      expect(tutti_comm_status(waiting, nullptr, 0) == TUTTI_IN_PROGRESS, "a wait");
      expect_ok(tutti_comm_abort(waiting));
      expect_error(tutti_comm_flush(waiting), TUTTI_ERROR_ABORTED, {"newcomer"});
      return rank.barrier();
    }
    const Comm comm = job.start();
    await_newcomers(comm, 1);
    rank.barrier();
    await_newcomers(comm, 0);
    rank.barrier();
  });
}

TEST_CASE("a newcomer finds the survivors when the rank at which it waited is lost") {
  const ReservedPort lobby;
  run_ranks({.ranks = 4, .processes = true, .mortal = 0}, [port = lobby.port()](const Rank& rank) {
    const GrowingJob job{rank, 3, port};
    if (job.is_newcomer()) {
      // Nobody listens at the first address.
      const std::string hosts = "127.0.0.2:" + std::to_string(port) + ",localhost:" + std::to_string(port);
      tutti_comm_t* handle = nullptr;
      expect_ok(job.join(&handle, {.settings = {{"TUTTI_LOBBY", hosts.c_str()}}}));
      return expect_working(rank, Comm{handle}, 2, 3, 1);
    }
    const Comm comm = job.start();
    tutti_comm_t* handle = nullptr;
    expect_ok(tutti_comm_split(comm, rank.index == 0 ? 0 : TUTTI_NO_COLOR, 0, nullptr, &handle));
    if (const Comm alone{handle}; rank.index == 0) {
      await_newcomers(alone, 1);
      kill(getpid(), SIGKILL);
    }
    expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_PEER_LOST, {"rank 0"});
    const Comm survivors = recovered(comm);
    await_newcomers(survivors, 1);
    expect_working(rank, grown(survivors, nullptr, 1), rank.index - 1, 3, 1);
  });
}

TEST_CASE("a newcomer that is stopped holds up no growth, and comes back when it goes on") {
  const ReservedPort lobby;
  run_ranks({.ranks = 2, .processes = true}, [port = lobby.port()](const Rank& rank) {
    const GrowingJob job{rank, 1, port};
    tutti_comm_t* handle = nullptr;
    if (job.is_newcomer()) {
      Rank::shared(0) = getpid();
      expect_error(job.join(&handle), TUTTI_ERROR_PEER_LOST, {});
      return expect_working(rank, job.join(), 1, 2, 1);
    }
    const Comm comm = job.start(3000);  // It bears with silence for half as long.
    await_newcomers(comm, 1);
    const auto newcomer = static_cast<pid_t>(Rank::shared(0));
    kill(newcomer, SIGSTOP);
    const tutti_comm_config_t patient{.struct_size = sizeof patient, .timeout_ms = 30'000};
    const tutti_status_t status = tutti_comm_grow(comm, nullptr, 1, &patient, &handle);
    kill(newcomer, SIGCONT);
    expect_error(status, TUTTI_ERROR_PEER_LOST, {std::to_string(newcomer), "stopped", "rank 1"});
    expect_ok(tutti_comm_recover(comm, &patient, &handle));
    const Comm survivor{handle};
    await_newcomers(survivor, 1);
    expect_working(rank, grown(survivor, nullptr, 1), 0, 2, 1);
  });
}

TEST_SUITE_END();
