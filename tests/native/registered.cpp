// Registered buffers, from their registration until their memory has come back.
#include <future>
#include <list>
#include <optional>

#include "tests/native/native.hpp"
#include "tests/support/log_lines.hpp"

using namespace tutti::test;
using enum Collective;

namespace {

/// On a real GPU this counts all processes' memory; the fake driver counts what this one has allocated or mapped.
std::int64_t gpu_bytes_in_use() {
  if (const auto fake = reinterpret_cast<std::size_t (*)()>(cuda_symbol("fake_bytes_in_use")))
    return static_cast<std::int64_t>(fake());
  std::size_t free = 0;
  std::size_t all = 0;
  expect_cuda(reinterpret_cast<int (*)(std::size_t*, std::size_t*)>(cuda_symbol("cuMemGetInfo_v2"))(&free, &all));
  return static_cast<std::int64_t>(all - free);
}

std::int64_t settled_gpu_bytes(const Rank& rank) {
  rank.barrier();
  sleep_ms(200);
  expect_ok(tutti_mem_free(nullptr));
  rank.barrier();
  const std::int64_t bytes = gpu_bytes_in_use();
  rank.barrier();
  return bytes;
}

/// Freeing nothing lets go of a window that a graph had kept. The library's own threads must unmap the rest.
void expect_memory_back(const Rank& rank, std::int64_t before, std::int64_t slack, Where where = Where::current()) {
  rank.barrier();
  for (const std::int64_t start = now_ms(); gpu_bytes_in_use() > before + slack && now_ms() - start < 5000;) {
    expect_ok(tutti_mem_free(nullptr));
    sleep_ms(5);
  }
  const std::int64_t kept = gpu_bytes_in_use() - before;
  expect(kept <= slack, "all memory back, not " + std::to_string(kept) + " bytes kept", where);
  rank.barrier();
}

/// Checks how many buffers the rank's calls have used in place and staged since it was last asked.
class Tally {
 public:
  explicit Tally(const Comm& comm) : comm_{comm}, last_{comm.info()} {}

  void expect_more(std::uint64_t in_place, std::uint64_t staged, Where where = Where::current()) {
    const tutti_comm_info_t old = std::exchange(last_, comm_.info());
    const std::pair seen{last_.buffers_in_place - old.buffers_in_place, last_.buffers_staged - old.buffers_staged};
    expect(
        seen == std::pair{in_place, staged},
        "other counts than " + std::to_string(seen.first) + " in place and " + std::to_string(seen.second) + " staged",
        where);
  }

 private:
  const Comm& comm_;
  tutti_comm_info_t last_;
};

Call long_call() { return {.count = 50'000, .algorithm = "mesh"}; }

/// A buffer that changes at random, as an allocator's does.
class Changing {
 public:
  Changing(const Comm& comm, Memory kind, std::size_t bytes) : buffer{kind, bytes}, comm_{comm} {
    registration_.emplace(comm_, buffer);
  }

  /// Returns false if it has moved.
  bool change(Random& random) {
    if (random.one_in(2)) return true;
    registration_.reset();
    const bool stays = random.one_in(3) || buffer.reallocate();
    registration_.emplace(comm_, buffer, !random.one_in(3));
    return stays;
  }

  Buffer buffer;

 private:
  const Comm& comm_;
  std::optional<Registration> registration_;
};

/// Calls and replays on buffers that differ in kind among the ranks, and are registered, freed and allocated between.
void churn(const Rank& rank, const Comm& comm, std::uint64_t seed, int rounds) {
  constexpr std::size_t kMostBlockBytes = 1'000'000;
  constexpr std::array kKinds{Memory::kDevice, Memory::kChunks, Memory::kDeviceWindow};
  struct Captured {
    Captured(Trial made, const Comm& comm, const Stream& stream, const tutti_options_t& options)
        : trial{std::move(made)}, graph{stream, false, [&] { expect_ok(trial.start(comm, options, nullptr)); }} {}
    Trial trial;
    Graph graph;
  };
  Random shared{seed};
  Random own{(100 * seed) + rank.index};
  Changing send{comm, kKinds[(seed + rank.index) % 3], kMostBlockBytes * rank.size};
  Changing recv{comm, kKinds[(seed + rank.index + own.below(2)) % 3], kMostBlockBytes * rank.size};
  Checker windows{rank, comm, kMostBlockBytes * rank.size, Memory::kDeviceWindow};
  const Stream& stream = windows.stream();
  std::list<Captured> graphs;
  for (int round = 0; round < rounds; ++round) {
    const bool send_stays = send.change(own);
    const bool recv_stays = recv.change(own);
    // A graph holds addresses, so all ranks drop theirs if one has moved.
    const auto stamp = static_cast<std::int64_t>((seed * rounds) + round + 1);
    if (!send_stays || !recv_stays) Rank::shared(0) = stamp;
    rank.barrier();
    if (Rank::shared(0) == stamp) graphs.clear();
    rank.barrier();

    // All ranks name their windows, or none does. A window's memory also serves as a plain buffer.
    const bool names_windows = shared.one_in(5);
    tutti_options_t options = names_windows ? windows.options() : default_options();
    options.stream = stream.get();
    Buffer& input = names_windows || own.one_in(5) ? windows.send() : send.buffer;
    Buffer& output = names_windows || own.one_in(5) ? windows.recv() : recv.buffer;
    Call call = random_mesh_call(shared.bits() % 100'000, rank.size, kMostBlockBytes);
    if (shared.one_in(2)) call.count = kMostBlockBytes / tutti_dtype_size(call.dtype) - shared.below(100);
    const Trial trial{call, rank.index, rank.size, input, output};
    expect_ok(trial.start(comm, options, nullptr));
    stream.synchronize();
    trial.verify();
    graphs.emplace_back(trial, comm, stream, options);
    if (graphs.size() > 3) graphs.pop_front();
    for (Captured& captured : graphs) {
      captured.trial.refill(shared.bits() % 1000);
      captured.graph.launch(stream);
      stream.synchronize();
      captured.trial.verify();
    }
  }
}

}  // namespace

TEST_SUITE_BEGIN("registered-churn");

TEST_CASE("mixed buffers that are freed and allocated at the same address stay exact, and their memory comes back") {
  run_native(scaled(3, 3, 4), [](const Rank& rank) {
    const Comm comm{rank, {.settings = {{"TUTTI_AUTO_REGISTER", rank.index == 0 ? "vmm" : "off"}}}};
    // Before any buffer is shared, this makes all that the library and the driver keep.
    {
      Checker checker{rank, comm, 4 << 20};
      for (std::uint64_t seed = 0; seed < 8; ++seed) {
        const Trial trial =
            checker.prepare({.collective = kAllToAll, .count = 1000, .algorithm = "mesh", .in_place = true});
        const Graph graph{checker.stream(), false,
                          [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
        graph.launch(checker.stream());
        checker.stream().synchronize();
      }
    }
    for (std::uint64_t seed = 1; seed <= scaled(2U, 3U, 6U); ++seed) churn(rank, comm, seed, scaled(6, 12, 30));
    expect(comm.info().buffers_in_place > 0 && comm.info().buffers_staged > 0, "buffers of both kinds");
    const std::int64_t before = settled_gpu_bytes(rank);
    for (std::uint64_t seed = 7; seed <= scaled(8U, 9U, 12U); ++seed) churn(rank, comm, seed, scaled(6, 12, 30));
    expect_memory_back(rank, before, 2 << 20);
  });
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("registered");

TEST_CASE("registered parts of allocations are used in place, until they are deregistered and come back") {
  run_native(3, [](const Rank& rank) {
    const Comm comm{rank};
    Checker{rank, comm, 1 << 20}.check(long_call());
    const std::int64_t before = settled_gpu_bytes(rank);
    for (const Memory kind : {Memory::kDevice, Memory::kChunks}) {
      Checker checker{rank, comm, 7 << 20, kind};
      Tally tally{comm};
      std::array<tutti_registration_t*, 3> parts{};
      expect_ok(tutti_buffer_register(comm, checker.send().data(), 6 << 20, parts.data()));
      expect_ok(tutti_buffer_register(comm, checker.recv().data(), 1 << 20, &parts[1]));
      checker.check(long_call());
      tally.expect_more(2, 0);
      checker.check({.count = 5 << 18, .algorithm = "mesh"});
      tally.expect_more(1, 1);
      expect_ok(tutti_buffer_register(comm, checker.recv().data(), 6 << 20, &parts[2]));
      expect_ok(tutti_buffer_deregister(parts[1]));
      checker.check({.count = 5 << 18, .algorithm = "mesh", .seed = 1});
      tally.expect_more(2, 0);
      expect_ok(tutti_buffer_deregister(parts[0]));
      expect_ok(tutti_buffer_deregister(parts[2]));
      checker.check(long_call());
      tally.expect_more(0, 2);
    }
    expect_memory_back(rank, before, 2 << 20);
  });
}

TEST_CASE("memory that cannot be shared is accepted and staged, and the log says why once") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    for (const Memory kind : {Memory::kPinned, Memory::kPool, Memory::kMapped, Memory::kManaged}) {
      const LogLines warnings;
      Checker checker{rank, comm, 1 << 20, Memory::kDevice, kind};
      const Registration registration{comm, checker.recv()};
      Tally tally{comm};
      for (int call = 0; call < 2; ++call) checker.check(long_call());
      tally.expect_more(0, 4);
      expect(warnings.count({"is staged", "cudaMalloc"}) == 1, "one warning, not: " + warnings.text());
    }
  });
}

TEST_CASE("each value of TUTTI_AUTO_REGISTER takes its kinds of memory, notices new memory, and leaves graphs alone") {
  run_native(2, [](const Rank& rank) {
    const std::array kinds{Memory::kChunks, Memory::kDevice};
    std::size_t taken = 0;
    for (const char* value : {"off", "vmm", "all"}) {
      const Comm comm{rank, {.settings = {{"TUTTI_AUTO_REGISTER", value}}}};
      for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
        Checker checker{rank, comm, 7 << 20, Memory::kPinned, kinds[kind]};
        Tally tally{comm};
        for (std::uint64_t seed = 0; seed < 2; ++seed) {
          checker.recv().reallocate();
          checker.check({.count = 1 << 20, .algorithm = "mesh", .in_place = true, .seed = seed});
          kind < taken ? tally.expect_more(2, 0) : tally.expect_more(0, 2);
        }
        const Trial trial = checker.prepare({.count = 1 << 20, .algorithm = "mesh", .in_place = true});
        const Graph graph{checker.stream(), false,
                          [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
        tally.expect_more(0, 2);
      }
      rank.barrier();
      ++taken;
    }
  });
}

TEST_CASE("chunks that were taken unasked come back once their owner unmaps them") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.settings = {{"TUTTI_AUTO_REGISTER", "vmm"}}}};
    Checker{rank, comm, 1 << 20}.check(long_call());
    const std::int64_t before = settled_gpu_bytes(rank);
    Tally tally{comm};
    Checker{rank, comm, 15 << 20, Memory::kChunks}.check({.count = 3 << 20, .algorithm = "mesh"});
    tally.expect_more(2, 0);
    expect_memory_back(rank, before, 2 << 20);
  });
}

TEST_CASE("a graph outlives its registration, and memory that was freed without deregistering is noticed") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    const LogLines errors{TUTTI_LOG_ERROR};
    Checker checker{rank, comm, 3 << 20, Memory::kChunks};
    std::optional<Registration> send{std::in_place, comm, checker.send()};
    const Registration recv{comm, checker.recv()};
    Trial trial = checker.prepare({.count = 700'000, .algorithm = "mesh"});
    Tally tally{comm};
    const Graph graph{checker.stream(), false,
                      [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
    tally.expect_more(2, 0);
    const auto replay = [&](std::uint64_t seed) {
      trial.refill(seed);
      graph.launch(checker.stream());
      checker.stream().synchronize();
      trial.verify();
    };
    replay(1);
    send.reset();
    checker.send().reallocate();
    replay(2);
    checker.recv().reallocate();
    for (const std::int64_t start = now_ms(); errors.count({"deregister a buffer"}) == 0 && now_ms() - start < 5000;)
      sleep_ms(5);
    expect(errors.count({"deregister a buffer"}) == 1, "an error in the log");
    replay(3);
  });
}

TEST_CASE("deregistering waits for the calls on that buffer, and for no other") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    Checker idle{rank, comm, 1 << 20};
    Checker busy{rank, comm, 1 << 20};
    std::optional<Registration> of_idle{std::in_place, comm, idle.recv()};
    std::optional<Registration> of_busy{std::in_place, comm, busy.recv()};
    idle.check(long_call());
    busy.check(long_call());
    const Trial trial = busy.prepare({.count = 50'000, .algorithm = "mesh", .seed = 1});
    // Rank 1 makes its call only after rank 0 has let the other buffer go.
    if (rank.index == 1) {
      rank.barrier();
      sleep_ms(200);
      Rank::shared(0) = 1;
    }
    expect_ok(trial.start(comm, busy.options(Mode::kStream), nullptr));
    std::async(std::launch::async, [&] { of_idle.reset(); }).get();
    if (rank.index == 0) rank.barrier();
    of_busy.reset();
    expect(Rank::shared(0) == 1, "a wait for the call");
    trial.verify();
  });
}

TEST_CASE("a peer's withdrawal holds up no launch while a call waits on the GPU") {
  run_native(2, [](const Rank& rank) {
    const std::array<Comm, 2> comms{Comm{rank}, Comm{rank}};
    std::array<Checker, 2> checkers{Checker{rank, comms[0], 1 << 20}, Checker{rank, comms[1], 1 << 20}};
    std::optional<Registration> registration{std::in_place, comms[0], checkers[0].recv()};
    for (Checker& checker : checkers) checker.check(long_call());
    Checker other{rank, comms[0], 1 << 20};
    const std::array trials{other.prepare({.count = 100}), checkers[1].prepare({.count = 100})};
    const std::array options{other.options(Mode::kStream), checkers[1].options(Mode::kStream)};
    for (std::size_t i = 0; i < 2; ++i) expect_ok(trials[i].start(comms[i], options[i], nullptr));
    for (const Comm& comm : comms) expect_ok(tutti_comm_flush(comm));
    // The ranks start in opposite orders, so each first call waits for the peer's second.
    expect_ok(trials[rank.index].start(comms[rank.index], options[rank.index], nullptr));
    rank.barrier();
    registration.reset();
    sleep_ms(100);
    expect_ok(trials[rank.next()].start(comms[rank.next()], options[rank.next()], nullptr));
    for (const Comm& comm : comms) expect_ok(tutti_comm_flush(comm));
    for (const Trial& trial : trials) trial.verify();
  });
}

TEST_CASE("any rank may register, bad arguments are refused, and a communicator frees its registrations") {
  run_ranks({.ranks = 2}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 20};
    tutti_registration_t* registration = nullptr;
    void* const data = checker.recv().data();
    expect_error(tutti_buffer_register(nullptr, data, 8, &registration), TUTTI_ERROR_INVALID_ARGUMENT, {"`comm`"});
    expect_error(tutti_buffer_register(comm, nullptr, 8, &registration), TUTTI_ERROR_INVALID_ARGUMENT, {"`data`"});
    expect_error(tutti_buffer_register(comm, data, 8, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"`registration`"});
    expect_error(tutti_buffer_register(comm, data, SIZE_MAX, &registration), TUTTI_ERROR_INVALID_ARGUMENT, {"`bytes`"});
    expect_ok(tutti_buffer_deregister(nullptr));
    if (rank.index == 0) expect_ok(tutti_buffer_register(comm, data, checker.recv().capacity(), &registration));
    checker.check({.count = 200'000});
  });
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("registered-gpus");

TEST_CASE("legacy IPC between GPUs shares the island's peer slots, and gives them back") {
  if (!fake_driver()) return skip("it needs the fake driver's several GPUs");
  run_native(3, [](const Rank& rank) {
    if (gpu_count() < rank.size) skip_world("it needs FAKE_GPUS=3");
    use_gpu(rank.index);
    const auto slots_used = reinterpret_cast<int (*)(int)>(cuda_symbol("fake_peer_slots_used"));
    {
      const Comm comm{rank};
      Checker checker{rank, comm, 1 << 20};
      const Registration recv{comm, checker.recv()};
      checker.check(long_call());
      expect(comm.info().buffers_in_place == 1 && slots_used(rank.index) == 2, "a slot for each peer");
      rank.barrier();
    }
    rank.barrier();
    expect(slots_used(rank.index) == 0, "the slots back");
    rank.barrier();
  });
}

// The driver gives a peer one address for both registrations.
TEST_CASE("a buffer that two communicators have registered stays mapped for one when the other ends") {
  if (!fake_driver()) return skip("it needs the fake driver's several GPUs");
  run_native(2, [](const Rank& rank) {
    if (gpu_count() < rank.size) skip_world("it needs FAKE_GPUS=2");
    use_gpu(rank.index);
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 20};
    std::optional<Registration> kept;
    {
      const Comm other{rank};
      const Registration first{other, checker.recv()};
      kept.emplace(comm, checker.recv());
      rank.barrier();
    }
    rank.barrier();
    checker.check(long_call());
    expect(comm.info().buffers_in_place == 1, "the buffer used in place");
  });
}

TEST_SUITE_END();
