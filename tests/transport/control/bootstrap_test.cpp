#include <poll.h>

#include <algorithm>
#include <atomic>

#include "tests/support/skip.hpp"
#include "tests/transport/control/loopback.hpp"
#include "transport/control/wire.hpp"

namespace tutti::test {
namespace {

Error join_error(const tutti_id_t& id, int rank, int size, std::int64_t timeout_ms = 20000) {
  Failure failure;
  return error_of([&] { const ControlPlane control{{id, rank, size}, loopback_settings(timeout_ms), failure}; });
}

Error launch_error(const Settings& settings) {
  return error_of([&] { const LaunchedRank rank{settings}; });
}

FileDescriptor client_that_says(const transport::Address& address, const std::string& text) {
  FileDescriptor socket = transport::dial(address).socket;
  pollfd waiting{.fd = socket.get(), .events = POLLOUT};
  CHECK(::poll(&waiting, 1, 10000) == 1);
  CHECK(::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) == static_cast<ssize_t>(text.size()));
  return socket;
}

TEST_CASE("short, junk and silent clients on the rendezvous server do not hold up creation") {
  const tutti_id_t id = transport::open_rendezvous(loopback_settings());
  const transport::Address address = transport::RendezvousInfo::decode(id).address;
  std::vector<FileDescriptor> clients;
  for (int i = 0; i < 50; ++i) {
    for (const std::string& text : {std::string{}, std::string{"hi"}, std::string(4000, '\xff')}) {
      clients.push_back(client_that_says(address, text));
    }
    (void)client_that_says(address, "gone");
  }
  // The clients stay connected throughout, and for longer than this timeout.
  on_threads(4, [&](int rank) { CHECK(join_error(id, rank, 4, 5000).status() == TUTTI_OK); });
}

TEST_CASE("a duplicate rank is named") {
  const tutti_id_t id = transport::open_rendezvous(loopback_settings());
  on_threads(3, [&](int i) { check_error(join_error(id, std::min(i, 1), 3), TUTTI_ERROR_MISMATCH, "claim rank 1"); });
}

TEST_CASE("disagreeing sizes are named, also to a rank that comes later") {
  const tutti_id_t id = transport::open_rendezvous(loopback_settings());
  on_threads(2, [&](int rank) { check_error(join_error(id, rank, 3 + rank), TUTTI_ERROR_MISMATCH, "the same size"); });
  check_error(join_error(id, 2, 3), TUTTI_ERROR_MISMATCH, "the same size");
}

TEST_CASE("missing ranks are named") {
  const tutti_id_t id = transport::open_rendezvous(loopback_settings());
  on_threads(2, [&](int i) {
    check_error(join_error(id, 1 + (2 * i), 4, 700), TUTTI_ERROR_TIMEOUT, "rank 0, rank 2 did not arrive");
  });
}

TEST_CASE("an id that is used up or damaged, a bad rank and too many ranks are refused") {
  tutti_id_t id = transport::open_rendezvous(loopback_settings());
  check_error(join_error(id, 2, 2), TUTTI_ERROR_INVALID_ARGUMENT, "rank is 2");
  check_error(join_error(id, 0, 65537), TUTTI_ERROR_INVALID_ARGUMENT, "65536");
  CHECK(join_error(id, 0, 1).status() == TUTTI_OK);
  CHECK(std::string{join_error(id, 0, 1).what()}.find("serves once") != std::string::npos);
  id.bytes[30] ^= 1U;
  check_error(join_error(id, 0, 2), TUTTI_ERROR_INVALID_ARGUMENT, "damaged");
}

TEST_CASE("raising the failure cancels a creation that would wait for ever") {
  const tutti_id_t id = transport::open_rendezvous(loopback_settings());
  Failure failure;
  const std::jthread canceller{[&] {
    sleep_ms(50);
    failure.raise({TUTTI_ERROR_ABORTED, "stop"});
  }};
  check_error(error_of([&] { const ControlPlane control{{id, 0, 2}, loopback_settings(-1), failure}; }),
              TUTTI_ERROR_ABORTED, "stop");
}

TEST_CASE("a wrong address is named") {
  const std::string root = free_root();
  check_error(launch_error(launched_settings(root, 1, 2, 200)), TUTTI_ERROR_TIMEOUT,
              "rank 0 did not answer at " + root);
  const FileDescriptor other_program = transport::listen_at(transport::HostAndPort::parse(root).resolve_all().front());
  check_error(launch_error(launched_settings(root, 1, 2, 200)), TUTTI_ERROR_TIMEOUT, root);
  check_error(launch_error(launched_settings(root, 0, 2)), TUTTI_ERROR_SYSTEM, "has the port");
  check_error(launch_error(launched_settings("127.0.0.1", 0, 2)), TUTTI_ERROR_INVALID_ARGUMENT, "host:port");
}

TEST_CASE("a wrong token is refused and does the job no harm") {
  const std::string root = free_root();
  on_threads(2, [&](int rank) {
    Settings wrong = launched_settings(root, 1, 2);
    wrong.token = "another token";
    if (rank == 1) check_error(launch_error(wrong), TUTTI_ERROR_MISMATCH, "TUTTI_TOKEN");
    CHECK(launch_error(launched_settings(root, rank, 2)).status() == TUTTI_OK);
  });
}

TEST_CASE("a rendezvous server off loopback needs a token") {
  Settings settings = launched_settings("192.0.2.1:29400", 1, 2);
  settings.token.clear();
  check_error(error_of([&] { (void)transport::ticket_from_environment(settings); }), TUTTI_ERROR_INVALID_ARGUMENT,
              "TUTTI_TOKEN");
}

TEST_CASE("ranks wait for a late rank 0, and make several communicators from one environment") {
  const std::string root = free_root();
  on_threads(5, [&](int rank) {
    if (rank == 0) sleep_ms(150);
    const Settings settings = launched_settings(root, rank, 5);
    for (int round = 0; round < 5; ++round) {
      LaunchedRank first{settings};
      LaunchedRank second{settings};
      CHECK(first.control.identity() != second.control.identity());
      CHECK(decode_number(first.control.all_gather(encode_number(rank)).back()) == 4);
    }
  });
}

TEST_CASE("ranks meet over IPv6") {
  std::string root;
  if (error_of([&] { root = free_root("::1"); }).status() != TUTTI_OK) return skip("this machine has no IPv6 loopback");
  on_threads(3, [&](int rank) {
    Settings settings = launched_settings(root, rank, 3);
    settings.interface.clear();  // So the ranks listen where they reached the rendezvous server from.
    settings.machine = std::to_string(rank);
    LaunchedRank launched{settings};
    CHECK(launched.control.address().text() == "::1");
    CHECK(decode_number(launched.control.all_gather(encode_number(rank)).back()) == 2);
  });
}

TEST_CASE("a job tells who is missing at the rendezvous server, and later gives each rank's report") {
  const std::string root = free_root();
  const std::string token = launched_settings(root, 0, 3).token;
  std::latch reporting{3};
  std::latch asked{1};
  const auto run_rank = [&](int rank) {
    LaunchedRank launched{launched_settings(root, rank, 3)};
    launched.control.on_report([&asked, rank] {
      if (rank == 1) asked.wait();  // As a rank that is stopped.
      return fmt::format("report {}", rank);
    });
    reporting.count_down();
    asked.wait();
  };
  const std::jthread early{[&] { on_threads(2, run_rank); }};
  std::vector<std::optional<std::string>> reports;
  CHECK(eventually([&] {
    (void)error_of([&] { reports = transport::ask_job(root, token, 1000); });
    return reports.size() == 3 && reports[0] && reports[1] && !reports[2];
  }));
  const std::jthread late{run_rank, 2};
  reporting.wait();
  check_error(error_of([&] { (void)transport::ask_job(root, "wrong", 5000); }), TUTTI_ERROR_MISMATCH, "token");
  reports = transport::ask_job(root, token, 1000);
  asked.count_down();
  CHECK((reports == decltype(reports){"report 0", std::nullopt, "report 2"}));
}

}  // namespace
}  // namespace tutti::test
