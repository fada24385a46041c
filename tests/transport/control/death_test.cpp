#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "base/text.hpp"
#include "tests/transport/control/loopback.hpp"

namespace tutti::test {
namespace {

constexpr int kDoomedJobSize = 22;

Settings doomed_job_settings(const std::string& root, int rank) {
  Settings settings = launched_settings(root, rank, kDoomedJobSize);
  settings.machine = std::to_string(rank % 3);
  return settings;
}

/// Another run of this program, which holds some of a job's ranks until it is killed.
class Victim {
 public:
  Victim(const std::string& root, const std::vector<int>& ranks) {
    std::string variable = "TEST_VICTIM=" + root;
    for (const int rank : ranks) variable += fmt::format(" {}", rank);
    std::array<std::string, 4> words{"/proc/self/exe", "--no-skip", "--test-case=victim", "--quiet"};
    std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data()};
    std::vector<char*> environment{variable.data()};
    for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
    environment.push_back(nullptr);
    REQUIRE(::posix_spawn(&process_, arguments[0], nullptr, nullptr, arguments.data(), environment.data()) == 0);
  }
  Victim(const Victim&) = delete;
  Victim& operator=(const Victim&) = delete;
  ~Victim() {
    kill();
    ::waitpid(process_, nullptr, 0);
  }
  void kill() const { ::kill(process_, SIGKILL); }

 private:
  pid_t process_ = 0;
};

TEST_CASE("victim" * doctest::skip()) {
  const char* orders = std::getenv("TEST_VICTIM");  // NOLINT(concurrency-mt-unsafe)
  REQUIRE(orders != nullptr);
  const auto words = split_at(orders, ' ');
  on_threads(static_cast<int>(words.size()) - 1, [&](int i) {
    const auto rank = static_cast<int>(parse_integer(words.at(i + 1)).value_or(0));
    const LaunchedRank launched{doomed_job_settings(std::string{words[0]}, rank)};
    std::this_thread::sleep_for(std::chrono::seconds{30});
  });
}

TEST_CASE("every survivor learns exactly which ranks were killed, the root and whole branches included") {
  for (const std::vector<int>& doomed : {std::vector{0}, {1}, {13}, {0, 1, 2, 5, 21}}) {
    const std::string root = free_root();
    const Victim victim{root, doomed};
    const auto is_doomed = [&](int rank) { return std::count(doomed.begin(), doomed.end(), rank) != 0; };
    std::latch created{kDoomedJobSize - std::ssize(doomed)};
    std::latch checked{kDoomedJobSize - std::ssize(doomed)};
    on_threads(kDoomedJobSize, [&](int rank) {
      if (is_doomed(rank)) return;
      LaunchedRank launched{doomed_job_settings(root, rank)};
      created.arrive_and_wait();
      victim.kill();
      CHECK(eventually([&] { return launched.failure.raised(); }));
      check_error(launched.failure.error(), TUTTI_ERROR_PEER_LOST,
                  doomed.size() == 1 ? fmt::format("rank {} died", doomed[0]) : " died");
      for (int peer = 0; peer < kDoomedJobSize; ++peer) {
        const PeerState expected = is_doomed(peer) ? PeerState::kLost : PeerState::kPresent;
        CHECK(eventually([&] { return launched.control.state_of(peer) == expected; }));
      }
      checked.arrive_and_wait();
    });
  }
}

TEST_CASE("a rank's end proves its death to all but those that it has renounced") {
  for (const int machines : {1, 3}) {
    // Ranks 5 and 6 have had no connection with rank 0.
    with_control_planes(7, machines, [](ControlPlane& control, Failure& /*failure*/) {
      if (control.rank() == 0) {
        CHECK(eventually([&] { return control.renounce({1, 5}); }));
        return;
      }
      control.start_recovery();
      std::optional<bool> is_proven;
      std::mutex mutex;
      control.handle(Topic::kClosed, [&](const transport::Message& closed) {
        const std::lock_guard lock{mutex};
        if (closed.from == 0) is_proven = is_proven.value_or(false) || transport::proves_death(closed);
      });
      CHECK(eventually([&] {
        control.probe(0);
        const std::lock_guard lock{mutex};
        return is_proven.has_value();
      }));
      control.stop_handlers();
      CHECK(is_proven == (control.rank() != 1 && control.rank() != 5));
    });
  }
}

TEST_CASE("a rank that dies at the rendezvous server is named to those that wait there") {
  for (const int doomed : {0, 2}) {
    const std::string root = free_root();
    const Victim victim{root, {doomed}};
    const std::jthread waiting{[&] {
      on_threads(4, [&](int rank) {
        if (rank == doomed) return;
        check_error(error_of([&] { const LaunchedRank launched{doomed_job_settings(root, rank)}; }),
                    TUTTI_ERROR_PEER_LOST, fmt::format("rank {}", doomed));
      });
    }};
    CHECK(eventually([&] {
      std::vector<std::optional<std::string>> reports;
      (void)error_of([&] { reports = transport::ask_job(root, doomed_job_settings(root, 0).token, 1000); });
      return std::count_if(reports.begin(), reports.end(), [](const auto& report) { return report.has_value(); }) == 4;
    }));
    victim.kill();
  }
}

}  // namespace
}  // namespace tutti::test
