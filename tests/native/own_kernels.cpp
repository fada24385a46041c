// A program's own kernels, with <tutti/device.cuh> and no module.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "tests/native/native.hpp"
#include "tests/native/parameters.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

/// A kernel of kernels.cu, loaded by the test itself.
class OwnKernel {
 public:
  explicit OwnKernel(const char* entry) {
    std::uint32_t index = 0;
    while (tutti_registry_module(registry_with_probe(), index)->name != std::string_view{"probe"}) ++index;
    expect_cuda(cuda().module_load(&module_, tutti_registry_module(registry_with_probe(), index)->kernels->image));
    expect_cuda(cuda().module_get_function(&function_, module_, entry));
  }
  OwnKernel(OwnKernel&&) = delete;
  ~OwnKernel() { cuda().module_unload(module_); }

  template <class Parameter>
  void run(Parameter parameter, unsigned threads) const {
    launch(parameter, {.block = {threads, 1, 1}, .stream = stream_.get()});
    stream_.synchronize();
  }

  template <class Parameter>
  void launch(Parameter parameter, const device::LaunchConfig& config) const {
    std::size_t bytes = sizeof parameter;
    std::array<void*, 5> extra{device::pointer_to(device::kParameterBuffer), &parameter,
                               device::pointer_to(device::kParameterBufferSize), &bytes, nullptr};
    expect_cuda(cuda().launch_kernel(&config, function_, nullptr, extra.data()));
  }

 private:
  device::Module module_ = nullptr;
  device::Function function_ = nullptr;
  Stream stream_;
};

native::Rounds one_round(const Comm& comm, const char* name, const Buffer& sums) {
  native::Rounds work{.rounds = 1, .length = 8, .used = 8, .sum = reinterpret_cast<std::uint64_t*>(sums.data())};
  expect_ok(tutti_comm_device_call(comm, name, &work.device));
  expect_ok(tutti_comm_mailbox(comm, 5, 1, 8, &work.mailbox));
  return work;
}

}  // namespace

TEST_SUITE_BEGIN("own-kernels");

TEST_CASE("a program's kernel puts, signals and waits on symmetric memory") {
  run_native(3, [](const Rank& rank) {
    constexpr std::size_t kCount = 333;
    const Comm comm{rank};
    const OwnKernel kernel{"test_signalled_sum"};
    Checker checker{rank, comm, 4096};
    Buffer values{Memory::kDevice, kCount * sizeof(float)};
    Buffer calls{Memory::kDevice, sizeof(std::uint64_t)};
    calls.store(std::vector<std::uint64_t>{0});
    values.store(std::vector<float>(kCount, static_cast<float>(rank.index)));
    auto* const data = reinterpret_cast<float*>(values.data());
    native::Sum sum{
        .send = data, .recv = data, .count = kCount, .calls = reinterpret_cast<std::uint64_t*>(calls.data())};
    if (rank.index != 0) rank.barrier();  // Rank 0 needs no other caller.
    expect_ok(tutti_comm_symmetric(comm, 1, native::kSignalledBytes, &sum.memory));
    if (rank.index == 0) rank.barrier();
    expect_ok(tutti_comm_mailbox(comm, 1, 1, 1, &sum.mailbox));
    expect_ok(tutti_comm_device_call(comm, "my_sum", &sum.device));
    for (const float expected : {3.0F, 9.0F, 27.0F}) {
      kernel.run(sum, native::kThreads);
      expect(values.load<float>(kCount) == std::vector<float>(kCount, expected), "the sum");
      checker.check({.count = 500, .algorithm = "ring"});
    }
    expect_ok(tutti_comm_status(comm, nullptr, 0));
  });
}

TEST_CASE("a rank with no room for symmetric memory fails all ranks, and outlives its peers' offers") {
  const auto body = [](const Rank& rank) {
    constexpr std::size_t kPartBytes = std::size_t{64} << 20U;
    const Comm comm{rank, {.settings = {{"TUTTI_PEER_ACCESS", "off"}}}};
    rlimit before{};
    getrlimit(RLIMIT_AS, &before);
    if (rank.index == 1) {
      std::size_t pages = 0;
      std::ifstream{"/proc/self/statm"} >> pages;
      const rlimit tight{(pages * getpagesize()) + (2 * kPartBytes), before.rlim_max};  // Three parts do not fit.
      expect(setrlimit(RLIMIT_AS, &tight) == 0, "a limit on addresses");
    }
    rank.barrier();
    tutti_symmetric_t memory{};
    expect(tutti_comm_symmetric(comm, 1, kPartBytes, &memory) != TUTTI_OK, "an error");
    expect_words(comm.failure_text(), {"cannot reserve", "shared host memory"});
    rank.barrier();
    sleep_ms(200);  // The offers may still be on their way.
    setrlimit(RLIMIT_AS, &before);
  };
  for (int round = 0; round < 5; ++round) run_native(3, body);  // The offers race with the failure.
}

TEST_CASE("a packet from 32,768 laps ago is not taken for a new one") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    const OwnKernel kernel{"test_rounds"};
    Buffer sums{Memory::kDevice, 64};
    native::Rounds work = one_round(comm, "laps", sums);
    kernel.run(work, 8);
    // Two rounds make a lap. These leave all places but a round's first untouched.
    work.rounds = (2 * 32768) - 1;
    work.used = 1;
    kernel.run(work, 1);
    work = one_round(comm, "laps", sums);
    work.word = 100;
    if (rank.index == 1) sleep_ms(50);
    kernel.run(work, 8);
    expect(sums.load<std::uint64_t>(8) == std::vector<std::uint64_t>(8, 201), "the late peer's new words");
  });
}

TEST_CASE("a program's kernel ends on a mismatch, a timeout and an abort, which name it") {
  run_native(2, [](const Rank& rank) {
    const OwnKernel kernel{"test_rounds"};
    Buffer sums{Memory::kDevice, 64};
    for (const tutti_status_t status : {TUTTI_ERROR_MISMATCH, TUTTI_ERROR_TIMEOUT, TUTTI_ERROR_ABORTED}) {
      const Comm comm{rank, {.timeout_ms = status == TUTTI_ERROR_TIMEOUT ? 700 : 0}};
      const native::Rounds work = one_round(comm, rank.index == 0 ? "first" : "second", sums);
      rank.barrier();
      const std::int64_t start = now_ms();
      if (rank.index == 0 || status == TUTTI_ERROR_MISMATCH) kernel.run(work, 8);
      if (rank.index == 1 && status == TUTTI_ERROR_ABORTED) sleep_ms(50), expect_ok(tutti_comm_abort(comm));
      expect_sticky_failure(comm, start, status,
                            {"rank 1", status == TUTTI_ERROR_ABORTED ? "aborted" : "kernel first"});
      if (status == TUTTI_ERROR_MISMATCH) expect_words(comm.failure_text(), {"kernel second"});
      rank.barrier();
    }
  });
}

TEST_CASE("sizes and names that cannot be served are refused, and the communicator goes on") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    tutti_symmetric_t memory;
    tutti_mailbox_t mailbox;
    tutti_device_call_t call;
    expect_error(tutti_comm_symmetric(comm, 0, SIZE_MAX, &memory), TUTTI_ERROR_INVALID_ARGUMENT, {"at most"});
    expect_error(tutti_comm_symmetric(comm, 0, 8, nullptr), TUTTI_ERROR_INVALID_ARGUMENT, {"memory"});
    expect_error(tutti_comm_mailbox(comm, 0, 0, 8, &mailbox), TUTTI_ERROR_INVALID_ARGUMENT, {"0 lanes"});
    expect_error(tutti_comm_mailbox(comm, 0, 1, 32769, &mailbox), TUTTI_ERROR_INVALID_ARGUMENT, {"32768"});
    expect_error(tutti_comm_device_call(comm, "two\nlines", &call), TUTTI_ERROR_INVALID_ARGUMENT, {"lower-case"});
    expect_error(tutti_comm_device_call(comm, nullptr, &call), TUTTI_ERROR_INVALID_ARGUMENT, {"name"});
    expect_ok(tutti_barrier(comm, nullptr, nullptr));
  });
}

TEST_CASE("once a call has given up, the rank's later kernels send nothing, through any mailbox") {
  // The fake driver's plans keep no such flag.
  for (const char* algorithm : fake_driver() ? std::vector{"packet"} : std::vector{"packet", "direct"}) {
    run_native(2, [algorithm](const Rank& rank) {
      const Comm comm{rank, {.timeout_ms = 500}};
      const OwnKernel kernel{"test_rounds"};
      Checker checker{rank, comm, 4096};
      Buffer sums{Memory::kDevice, 64};
      native::Rounds work = one_round(comm, "later", sums);
      work.word = 100;
      const Call call{.count = 100, .algorithm = algorithm};
      checker.check(call);
      if (rank.index == 0)
        expect_error(checker.run(checker.prepare(call), Mode::kBlocking), TUTTI_ERROR_TIMEOUT, {"rank 1"});
      if (rank.index == 1) rank.barrier();
      kernel.run(work, 8);
      if (rank.index == 0) rank.barrier();
      if (rank.index == 1) expect(sums.load<std::uint64_t>(1).front() != 201, "no word from the failed rank");
      rank.barrier();
    });
  }
}

TEST_CASE("a rank that gives up at a barrier does not let a late peer through") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = 500}};
    const OwnKernel kernel{"test_meet"};
    Buffer passed{Memory::kDevice, 64};
    const native::Rounds work = one_round(comm, "meet", passed);
    kernel.run(work, 8);
    expect(passed.load<std::uint64_t>(8) == std::vector<std::uint64_t>(8, 1), "a barrier that both ranks reach");
    if (rank.index == 1) rank.barrier();
    kernel.run(work, 8);
    if (rank.index == 0) rank.barrier();
    expect(passed.load<std::uint64_t>(8) == std::vector<std::uint64_t>(8, 0), "a failed barrier");
    rank.barrier();
  });
}

TEST_CASE("a kernel that starts early, behind a waiting call, leaves the GPU to a late rank") {
  if (fake_driver()) return skip("a fake GPU is never full");
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = 3000}};
    const OwnKernel kernel{"test_idle"};
    Checker checker{rank, comm, 4096};
    for (const char* algorithm : {"packet/one_shot", "packet/two_shot"}) {
      const Trial trial = checker.prepare({.count = 100, .algorithm = algorithm});
      const Graph graph{checker.stream(), false, [&] {
                          expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr));
                          device::LaunchAttribute early{.id = device::kProgrammaticSerialization, .value = {1}};
                          kernel.launch(native::Rounds{}, {.grid = {1U << 14U, 1, 1},
                                                           .block = {64, 1, 1},
                                                           .stream = checker.stream().get(),
                                                           .attributes = &early,
                                                           .attribute_count = 1});
                        }};
      rank.barrier();
      if (rank.index == 1) sleep_ms(100);
      graph.launch(checker.stream());
      expect_ok(tutti_comm_flush(comm));
      trial.verify();
    }
  });
}

TEST_SUITE_END();
