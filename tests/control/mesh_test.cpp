#include <dirent.h>
#include <sys/eventfd.h>

#include <atomic>

#include "tests/control/job.hpp"
#include "tests/support/skip.hpp"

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
      with_meshes(size, machines, [&](Mesh& mesh, Failure& failure) {
        const auto bytes_from = [](int rank) { return Bytes(rank * 3001UL, static_cast<std::byte>(rank)); };
        const auto all = mesh.all_gather(bytes_from(mesh.rank()));
        const auto identities = mesh.all_gather(Writer{}.put(mesh.identity()).take());
        for (int rank = 0; rank < size; ++rank) {
          CHECK((all.at(rank) == bytes_from(rank)));
          CHECK((identities.at(rank) == identities.front()));
          CHECK(mesh.machine_of(rank) == rank % machines);
          CHECK(mesh.process_of(rank) == rank % machines);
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
    with_meshes(kSize, 1 + (round % 3), [](Mesh& mesh, Failure& failure) {
      for (int i = 0; i < kMessages * kSize; ++i) mesh.send(i % kSize, Topic::kLinks, bytes_of(i / kSize));
      for (int i = 0; i < kMessages * kSize; ++i) {
        CHECK(number_in(mesh.receive(i % kSize, Topic::kLinks, Deadline{20000}).body) == i / kSize);
      }
      CHECK(std::string{failure.error().what()} == "");
    });
  }
}

TEST_CASE("a large last message outlives its sender, whose leaving is no failure") {
  for (const int machines : {1, 2}) {
    with_meshes(8, machines, [](Mesh& mesh, Failure& failure) {
      const Bytes large(4U << 20U, std::byte{7});
      if (mesh.rank() == 7) mesh.send(2, Topic::kOffspring, large);
      if (mesh.rank() != 2) return;
      CHECK(eventually([&] { return mesh.state_of(7) == PeerState::kLeft; }));
      CHECK((mesh.receive(7, Topic::kOffspring, Deadline{0}).body == large));
      check_error(error_of([&] { (void)mesh.receive(6, Topic::kOffspring, Deadline{20000}); }), TUTTI_ERROR_PEER_LOST,
                  "rank 6 left");
      CHECK_FALSE(failure.raised());
    });
  }
}

TEST_CASE("descriptors arrive with their own messages, also those sent before the handler") {
  with_meshes(2, 1, [](Mesh& mesh, Failure&) {
    for (int value = 1; value <= 30; ++value) {
      mesh.send(1 - mesh.rank(), Topic::kWindows, bytes_of(value),
                FileDescriptor{value % 3 == 0 ? -1 : ::eventfd(value, EFD_CLOEXEC)});
    }
    (void)mesh.all_gather({});
    std::atomic<int> handled = 0;
    mesh.handle(Topic::kWindows, [&](transport::Message message) {
      const int value = number_in(message.body);
      eventfd_t held = 0;
      if (message.file) ::eventfd_read(message.file.get(), &held);
      CHECK(static_cast<int>(held) == (value % 3 == 0 ? 0 : value));
      CHECK(value == ++handled);
    });
    CHECK(eventually([&] { return handled == 30; }));
    mesh.stop_handlers();
  });
}

TEST_CASE("stopping the handlers waits for the one that runs, and lets no other start") {
  Failure failure;
  Mesh mesh{{}, loopback_settings(), failure};
  std::atomic<int> started = 0;
  std::atomic<int> ended = 0;
  mesh.on_tick([&] {
    ++started;
    std::this_thread::sleep_for(std::chrono::milliseconds{30});
    ++ended;
  });
  REQUIRE(eventually([&] { return started >= 2; }));
  mesh.stop_handlers();
  const int at_stop = ended;
  mesh.post([&] { ++started; });
  std::this_thread::sleep_for(std::chrono::milliseconds{120});
  CHECK(started == at_stop);
}

TEST_CASE("what a task throws reaches every rank, and messages flow on") {
  with_meshes(11, 2, [](Mesh& mesh, Failure& failure) {
    if (mesh.rank() == 9) mesh.post([] { fail(TUTTI_ERROR_DEVICE, "the card fell out"); });
    CHECK(eventually([&] { return failure.raised(); }));
    check_error(failure.error(), TUTTI_ERROR_DEVICE, mesh.rank() == 9 ? "the card" : "rank 9: the card fell out");
    mesh.send((mesh.rank() + 1) % 11, Topic::kOffspring, bytes_of(mesh.rank()));
    const int before = (mesh.rank() + 10) % 11;
    CHECK(number_in(mesh.receive(before, Topic::kOffspring, Deadline{20000}, true).body) == before);
  });
}

TEST_CASE("a failure reaches the leaves when the inner ranks have left and its origin leaves at once") {
  constexpr int kSize = 26;
  constexpr int kInner = 7;
  for (const int machines : {1, 4}) {
    const tutti_id_t id = transport::open_meeting_point(loopback_settings());
    std::latch inner_gone{kInner};
    on_threads(kSize, [&](int rank) {
      Settings settings = loopback_settings();
      settings.machine = std::to_string(rank % machines);
      Failure failure;
      auto mesh = std::make_unique<Mesh>(Ticket{id, rank, kSize}, settings, failure);
      if (rank < kInner) {
        mesh.reset();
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
  const auto body = [](Mesh& mesh, Failure& failure) {
    if (mesh.rank() == 6) {
      CHECK(eventually([&] { return failure.raised(); }));
    } else {
      check_error(error_of([&] { (void)mesh.all_gather({}); }), TUTTI_ERROR_TIMEOUT, "rank 6 did not take part");
    }
  };
  with_meshes(7, 1, body, 1000);
}

TEST_CASE("creating and destroying meshes leaves no thread or descriptor") {
  const auto create = [] { with_meshes(3, 2, [](Mesh&, Failure& failure) { CHECK_FALSE(failure.raised()); }); };
  create();
  const int threads = entries_in("/proc/self/task");
  const int descriptors = entries_in("/proc/self/fd");
  for (int round = 0; round < (long_run() ? 1000 : 100); ++round) create();
  CHECK(eventually([&] { return entries_in("/proc/self/task") <= threads; }));
  CHECK(eventually([&] { return entries_in("/proc/self/fd") <= descriptors; }));
}

}  // namespace
}  // namespace tutti::test
