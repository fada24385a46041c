// Jobs that share a machine, and ranks that fail before they have joined theirs.
#include "tests/transport/control/loopback.hpp"
#include "transport/control/join.hpp"
#include "transport/control/launcher.hpp"

namespace tutti::test {
namespace {

/// Far longer than these tests take, so an error other than a timeout did not wait for it.
constexpr std::int64_t kJobTimeoutMs = 60000;

Ticket ticket_of_job(const std::string& job, const std::string& root, bool derived, int rank, int size = 2) {
  return transport::ticket_for({"a launcher", rank, size, root, derived, job}, loopback_settings());
}

Error error_of_joining(const Ticket& ticket, const Settings& settings = loopback_settings(kJobTimeoutMs)) {
  Failure failure;
  return error_of([&] { const ControlPlane control{ticket, settings, failure}; });
}

TEST_CASE("two jobs that derive the same port both run, and stay apart") {
  const std::string root = free_root();
  on_threads(4, [&](int index) {
    const int job = index / 2;
    const int rank = index % 2;
    if (job != rank) sleep_ms(200);  // So each job's first rank finds only the other's.
    Failure failure;
    ControlPlane control{ticket_of_job(std::to_string(job), root, true, rank), loopback_settings(), failure};
    CHECK(control.all_gather(encode_number(job)) == std::vector<Bytes>(2, encode_number(job)));
  });
}

TEST_CASE("a job runs although a silent program has its derived port") {
  const std::string root = free_root();
  const FileDescriptor other_program = transport::listen_at(transport::HostAndPort::parse(root).resolve_all().front());
  on_threads(2, [&](int rank) { CHECK(error_of_joining(ticket_of_job("a", root, true, rank)).status() == TUTTI_OK); });
}

TEST_CASE("a rank of another job is turned away from a TUTTI_ROOT, and does that job no harm") {
  const std::string root = free_root();
  on_threads(2, [&](int rank) {
    if (rank == 1)
      check_error(error_of_joining(ticket_of_job("b", root, false, 1)), TUTTI_ERROR_MISMATCH, "another job");
    CHECK(error_of_joining(ticket_of_job("a", root, false, rank)).status() == TUTTI_OK);
  });
}

TEST_CASE("a wrong token is refused at once at a derived port too") {
  const std::string root = free_root();
  on_threads(2, [&](int rank) {
    Settings wrong = loopback_settings();
    wrong.token = "another token";
    const Ticket ticket = transport::ticket_for({"a launcher", 1, 2, root, true, "a"}, wrong);
    if (rank == 1) check_error(error_of_joining(ticket), TUTTI_ERROR_MISMATCH, "TUTTI_TOKEN");
    CHECK(error_of_joining(ticket_of_job("a", root, true, rank)).status() == TUTTI_OK);
  });
}

TEST_CASE("a rank that fails before it can join fails the others, whichever comes first") {
  for (const bool launched : {false, true}) {
    for (const int culprit : {0, 2}) {
      for (const bool culprit_is_first : {false, true}) {
        CAPTURE(launched);
        CAPTURE(culprit_is_first);
        const std::string root = free_root();
        const tutti_id_t id = launched ? tutti_id_t{} : transport::open_rendezvous(loopback_settings());
        on_threads(3, [&](int rank) {
          const Ticket ticket = launched ? ticket_of_job("a", root, false, rank, 3) : Ticket{id, rank, 3};
          if ((rank == culprit) != culprit_is_first) sleep_ms(50 * (rank + 1));
          if (rank == culprit) {
            return transport::report_failed_join(ticket, loopback_settings(), {TUTTI_ERROR_SYSTEM, "no GPU"});
          }
          check_error(error_of_joining(ticket), TUTTI_ERROR_SYSTEM, fmt::format("rank {}: no GPU", culprit));
        });
      }
    }
  }
}

TEST_CASE("a rank with no fitting interface fails the others") {
  for (const int culprit : {0, 1}) {
    const std::string root = free_root();
    on_threads(3, [&](int rank) {
      Settings settings = loopback_settings(kJobTimeoutMs);
      if (rank == culprit) settings.interface = "absent";
      check_error(error_of_joining(ticket_of_job("a", root, false, rank, 3), settings), TUTTI_ERROR_SYSTEM,
                  (rank == culprit ? "" : fmt::format("rank {}: ", culprit)) + "no running network interface");
    });
  }
}

TEST_CASE("a job may try again after a report, which ends even if nobody listens") {
  const std::string root = free_root();
  const Error error{TUTTI_ERROR_SYSTEM, "no GPU"};
  transport::report_failed_join(ticket_of_job("a", root, false, 1), loopback_settings(100), error);
  on_threads(2, [&](int rank) {
    const Ticket ticket = ticket_of_job("a", root, false, rank);
    if (rank == 1) transport::report_failed_join(ticket, loopback_settings(), error);
    if (rank == 0) check_error(error_of_joining(ticket), TUTTI_ERROR_SYSTEM, "rank 1: no GPU");
    CHECK(error_of_joining(ticket).status() == TUTTI_OK);
  });
}

TEST_CASE("raising the failure cancels the search for a rendezvous server") {
  Failure failure;
  const std::jthread canceller{[&] {
    sleep_ms(50);
    failure.raise({TUTTI_ERROR_ABORTED, "stop"});
  }};
  const Ticket ticket = ticket_of_job("a", free_root(), false, 1);
  check_error(error_of([&] { const ControlPlane control{ticket, loopback_settings(-1), failure}; }),
              TUTTI_ERROR_ABORTED, "stop");
}

TEST_CASE("a rendezvous server that nobody came to closes once its attempt has ended, and only then") {
  const std::shared_ptr<const void> lasting = std::make_shared<char>();
  const tutti_id_t kept = transport::open_rendezvous(loopback_settings(), {}, lasting);
  const tutti_id_t dropped = transport::open_rendezvous(loopback_settings(), {}, std::weak_ptr<const void>{});
  const transport::Address address = transport::RendezvousInfo::decode(dropped).address;
  for (const Deadline deadline{kJobTimeoutMs / 2}; !deadline.passed() && !transport::listen_at(address, true);)
    sleep_ms(100);
  check_error(error_of_joining({dropped, 0, 1}), TUTTI_ERROR_PEER_LOST, "cannot reach the meeting point");
  CHECK(error_of_joining({kept, 0, 1}).status() == TUTTI_OK);
}

TEST_CASE("text that can be no host's name is refused at once") {
  for (const char* root : {"tcp://head:1", "two words:1", "head\n2:1", "$HOST:1", "node[0-3]:1"}) {
    check_error(error_of([&] { (void)ticket_of_job("a", root, false, 1); }), TUTTI_ERROR_INVALID_ARGUMENT, "host:port");
  }
}

}  // namespace
}  // namespace tutti::test
