#include <doctest/doctest.h>

#include <cstdlib>

#include "tests/support/driver_constants.hpp"
#include "tests/support/exchange.hpp"

using namespace tutti::test;
namespace device = tutti::device;

namespace {

void launch_a_new_kernel(const Stream& stream) {
  if (fake_driver()) return;  // It runs only the library's kernels.
  constexpr const char* kNothing =
      ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry nothing() { ret; }\n";
  device::Module module = nullptr;
  device::Function function = nullptr;
  const device::LaunchConfig config{.stream = stream.get()};
  expect_cuda(cuda().module_load(&module, kNothing));
  expect_cuda(cuda().module_get_function(&function, module, "nothing"));
  expect_cuda(cuda().launch_kernel(&config, function, nullptr, nullptr));
  stream.synchronize();
  expect_cuda(cuda().module_unload(module));
}

/// Each of these waits for all kernels of the process.
void disturb(const Stream& stream) {
  sleep_ms(20);
  for (const Memory kind : {Memory::kDevice, Memory::kPinned}) const Buffer freed_at_once{kind, 4 << 20};
  if (auto* synchronize = reinterpret_cast<device::Result (*)()>(cuda_symbol("cuCtxSynchronize")))
    expect_cuda(synchronize());
  launch_a_new_kernel(stream);
}

}  // namespace

TEST_SUITE_BEGIN("sharing");

TEST_CASE("ranks on one GPU choose how to share it with no setting") {
  run_ranks({.ranks = 2, .gpu = true, .machines = 1}, [](const Rank& rank) {
    int under_mps = 0;
    cuda().device_get_attribute(&under_mps, device::kMpsEnabled, 0);
    const int apart = under_mps != 0 ? TUTTI_SHARING_SEPARATE : TUTTI_SHARING_PHASES;
    const Comm comm{rank};
    expect(comm.info().sharing == (rank.world.processes ? apart : int{TUTTI_SHARING_ONE_LAUNCH}), "the way that fits");
    const bool mps_expected = !fake_driver() && std::getenv("CUDA_MPS_PIPE_DIRECTORY") != nullptr;
    expect(!mps_expected || under_mps != 0, "the MPS daemon to serve this process");
  });
}

TEST_CASE("freeing memory or launching a new kernel while a peer has already called does not hang") {
  run_ranks({.ranks = 3, .gpu = true}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    for (std::uint64_t round = 0; round < 3; ++round) {
      const auto mode = static_cast<Mode>(round);
      checker.check({.count = 100, .seed = round});  // Links connect here, where ranks wait on the host anyway.
      check_transfers(checker, comm, {{0, 1, 10}, {1, 2, 10}}, round, mode);
      if (rank.index == 1) disturb(checker.stream());
      checker.check({.count = 100, .mode = mode, .seed = 10 + round});
      if (rank.index == 1) disturb(checker.stream());
      check_transfers(checker, comm, {{0, 1, 1000}, {1, 2, 1000}}, 10 + round, mode);
    }
  });
}

TEST_CASE("a host rank may free GPU memory while GPU ranks of its process have already made a collective call") {
  for (const int ranks : {2, 3}) {
    run_ranks({.ranks = ranks, .gpu = true}, [](const Rank& rank) {
      const Comm comm{rank, {.on_host = rank.index == 1}};
      Checker checker{rank, comm, 4096};
      checker.check({.count = 100});
      for (const Mode mode : {Mode::kBlocking, Mode::kStream}) {
        if (rank.index == 1) disturb(checker.stream());
        checker.check({.count = 100, .mode = mode, .seed = 1});
      }
    });
  }
}

TEST_CASE("the first use of a type while a peer waits does not hang") {
  run_ranks({.ranks = 2, .gpu = true}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    for (tutti_dtype_t dtype = 0; dtype < kTypeCount; ++dtype) {
      if (rank.index == dtype % 2) sleep_ms(3);
      checker.check({.count = 100, .dtype = dtype, .mode = Mode::kStream});
    }
  });
}

TEST_CASE("two communicators called in opposite order finish or show the cycle") {
  run_ranks({.ranks = 2, .gpu = true}, [](const Rank& rank) {
    const std::array<Comm, 2> comms{Comm{rank, {.timeout_ms = scaled(3000, 1000, 1000)}},
                                    Comm{rank, {.timeout_ms = scaled(3000, 1000, 1000)}}};
    std::array<Checker, 2> checkers{Checker{rank, comms[0], 4096}, Checker{rank, comms[1], 4096}};
    for (Checker& checker : checkers) checker.check({.count = 100});
    const std::array<Trial, 2> trials{checkers[0].prepare({.count = 100, .seed = 1}),
                                      checkers[1].prepare({.count = 100, .seed = 2})};
    for (const int i : {rank.index, 1 - rank.index}) {
      const tutti_status_t status = trials.at(i).start(comms.at(i), checkers.at(i).options(Mode::kStream), nullptr);
      expect(status == TUTTI_OK || status == TUTTI_ERROR_TIMEOUT, tutti_last_error());
    }
    for (const int i : {0, 1}) {
      if (const tutti_status_t status = tutti_comm_flush(comms.at(i)); status == TUTTI_OK) {
        trials.at(i).verify();
      } else {
        expect_error(status, TUTTI_ERROR_TIMEOUT, {"rank 0", "rank 1", "wait"});
      }
    }
    rank.barrier();
  });
}

TEST_SUITE_END();
