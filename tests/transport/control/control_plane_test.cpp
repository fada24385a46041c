#include <dirent.h>
#include <sys/eventfd.h>

#include <atomic>

#include "tests/support/skip.hpp"
#include "tests/transport/control/loopback.hpp"

namespace tutti::test {
namespace {

int entries_in(const char* path) {
  DIR* directory = ::opendir(path);
  int count = 0;
  while (directory != nullptr && ::readdir(directory) != nullptr) ++count;  // NOLINT(concurrency-mt-unsafe)
  if (directory != nullptr) ::closedir(directory);
  return count;
}

TEST_CASE("all-gather gives every rank every rank's bytes, on one machine and on three") {
  for (const int size : {1, 2, 7, 23}) {
    for (const int machines : {1, 3}) {
      with_control_planes(size, machines, [&](ControlPlane& control, Failure& failure) {
        const auto bytes_from = [](int rank) { return Bytes(rank * 3001UL, static_cast<std::byte>(rank)); };
        const auto all = control.all_gather(bytes_from(control.rank()));
        const auto identities = control.all_gather(Writer{}.put(control.identity()).take());
        for (int rank = 0; rank < size; ++rank) {
          CHECK((all.at(rank) == bytes_from(rank)));
          CHECK((identities.at(rank) == identities.front()));
          CHECK(control.machine_of(rank) == rank % machines);
          CHECK(control.process_of(rank) == rank % machines);
        }
        CHECK_FALSE(failure.raised());
      });
    }
  }
}

TEST_CASE("messages keep their order when all ranks call each other at once and leave without waiting") {
  constexpr int kSize = 9;
  constexpr int kMessages = 40;
  for (int round = 0; round < 10; ++round) {
    with_control_planes(kSize, 1 + (round % 3), [](ControlPlane& control, Failure& failure) {
      for (int i = 0; i < kMessages * kSize; ++i) control.send(i % kSize, Topic::kLinks, encode_number(i / kSize));
      for (int i = 0; i < kMessages * kSize; ++i) {
        CHECK(decode_number(control.receive(i % kSize, Topic::kLinks, Deadline{20000}).body) == i / kSize);
      }
      CHECK(std::string{failure.error().what()} == "");
    });
  }
}

TEST_CASE("a large last message outlives its sender, whose leaving is no failure") {
  for (const int machines : {1, 2}) {
    with_control_planes(8, machines, [](ControlPlane& control, Failure& failure) {
      const Bytes large(4U << 20U, std::byte{7});
      if (control.rank() == 7) control.send(2, Topic::kMembership, large);
      if (control.rank() != 2) return;
      CHECK(eventually([&] { return control.state_of(7) == PeerState::kLeft; }));
      CHECK((control.receive(7, Topic::kMembership, Deadline{0}).body == large));
      check_error(error_of([&] { (void)control.receive(6, Topic::kMembership, Deadline{20000}); }),
                  TUTTI_ERROR_PEER_LOST, "rank 6 left");
      CHECK_FALSE(failure.raised());
    });
  }
}

TEST_CASE("descriptors arrive with their own messages, also those sent before the handler") {
  with_control_planes(2, 1, [](ControlPlane& control, Failure&) {
    for (int value = 1; value <= 30; ++value) {
      control.send(1 - control.rank(), Topic::kWindows, encode_number(value),
                   FileDescriptor{value % 3 == 0 ? -1 : ::eventfd(value, EFD_CLOEXEC)});
    }
    (void)control.all_gather({});
    std::atomic<int> handled = 0;
    control.handle(Topic::kWindows, [&](transport::Message message) {
      const int value = decode_number(message.body);
      eventfd_t held = 0;
      if (message.file) ::eventfd_read(message.file.get(), &held);
      CHECK(static_cast<int>(held) == (value % 3 == 0 ? 0 : value));
      CHECK(value == ++handled);
    });
    CHECK(eventually([&] { return handled == 30; }));
    control.stop_handlers();
  });
}

TEST_CASE("stopping the handlers waits for the one that runs, and lets no other start") {
  Failure failure;
  ControlPlane control{{}, loopback_settings(), failure};
  std::atomic<int> started = 0;
  std::atomic<int> ended = 0;
  control.on_tick([&] {
    ++started;
    sleep_ms(30);
    ++ended;
  });
  REQUIRE(eventually([&] { return started >= 2; }));
  control.stop_handlers();
  const int at_stop = ended;
  control.post([&] { ++started; });
  sleep_ms(120);
  CHECK(started == at_stop);
}

TEST_CASE("what a task throws reaches every rank, and messages flow on") {
  with_control_planes(11, 2, [](ControlPlane& control, Failure& failure) {
    if (control.rank() == 9) control.post([] { tutti::fail(TUTTI_ERROR_DEVICE, "the card fell out"); });
    CHECK(eventually([&] { return failure.raised(); }));
    check_error(failure.error(), TUTTI_ERROR_DEVICE, control.rank() == 9 ? "the card" : "rank 9: the card fell out");
    control.send((control.rank() + 1) % 11, Topic::kMembership, encode_number(control.rank()));
    const int before = (control.rank() + 10) % 11;
    CHECK(decode_number(control.receive(before, Topic::kMembership, Deadline{20000}, true).body) == before);
  });
}

TEST_CASE("a failure reaches the leaves when the inner ranks have left and its origin leaves at once") {
  constexpr int kSize = 26;
  constexpr int kInner = 7;
  for (const int machines : {1, 4}) {
    const tutti_id_t id = transport::open_rendezvous(loopback_settings());
    std::latch inner_gone{kInner};
    on_threads(kSize, [&](int rank) {
      Settings settings = loopback_settings();
      settings.machine = std::to_string(rank % machines);
      Failure failure;
      auto control = std::make_unique<ControlPlane>(Ticket{id, rank, kSize}, settings, failure);
      if (rank < kInner) {
        control.reset();
        return inner_gone.count_down();
      }
      inner_gone.wait();
      if (rank == kSize - 1) failure.raise({TUTTI_ERROR_ABORTED, "rank 25 aborted"});
      CHECK(eventually([&] { return failure.raised(); }));
      check_error(failure.error(), TUTTI_ERROR_ABORTED, "rank 25 aborted");
    });
  }
}

TEST_CASE("a rank that stays out of an all-gather is named on the others") {
  const auto body = [](ControlPlane& control, Failure& failure) {
    if (control.rank() == 6) {
      CHECK(eventually([&] { return failure.raised(); }));
    } else {
      check_error(error_of([&] { (void)control.all_gather({}); }), TUTTI_ERROR_TIMEOUT, "rank 6 did not take part");
    }
  };
  with_control_planes(7, 1, body, 1000);
}

TEST_CASE("creating and destroying control planes leaves no thread or descriptor") {
  const auto create = [] {
    with_control_planes(3, 2, [](ControlPlane&, Failure& failure) { CHECK_FALSE(failure.raised()); });
  };
  create();
  const int threads = entries_in("/proc/self/task");
  const int descriptors = entries_in("/proc/self/fd");
  for (int round = 0; round < (long_run() ? 1000 : 100); ++round) create();
  CHECK(eventually([&] { return entries_in("/proc/self/task") <= threads; }));
  CHECK(eventually([&] { return entries_in("/proc/self/fd") <= descriptors; }));
}

}  // namespace
}  // namespace tutti::test
