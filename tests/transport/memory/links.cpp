// With TEST_REAL_GPU=1, cases that need only one GPU use the real driver.
#include <dirent.h>

#include <array>
#include <atomic>
#include <thread>

#include "tests/support/cuda.hpp"
#include "tests/transport/memory/fixture.hpp"

namespace tutti::test {
namespace {

using transport::LinkEnd;

void expect_carrier(const std::vector<LinkEnd>& ends, int rank, tutti_link_class carrier) {
  for (const LinkEnd& end : ends) {
    if (end.peer != rank) CHECK(end.carrier == carrier);
  }
}

/// What each of the process's descriptors leads to.
std::vector<std::string> open_files() {
  std::vector<std::string> targets;
  DIR* folder = opendir("/proc/self/fd");
  while (const dirent* entry = readdir(folder)) {  // NOLINT(concurrency-mt-unsafe)
    std::array<char, 256> target{};
    if (readlinkat(dirfd(folder), entry->d_name, target.data(), target.size() - 1) > 0)
      targets.emplace_back(target.data());
  }
  closedir(folder);
  return targets;
}

}  // namespace

TEST_CASE("links start zeroed and carry bytes, between threads and processes, on the host and on one GPU") {
  for (const bool processes : {false, true}) {
    for (const int gpu : {-1, 0}) {
      run_test_ranks(ranks_on(3, gpu, processes), [&](TestRank& self) {
        const TransportStack stack{self};
        const bool turns = stack.context.topology->sharing(self.rank) == TUTTI_SHARING_PHASES;
        const auto on_gpu = turns ? TUTTI_LINK_TIME_SLICED : TUTTI_LINK_SAME_GPU;
        const auto ends = stack.exchange(stack.everyone());
        expect_carrier(ends, self.rank, gpu < 0 ? TUTTI_LINK_SHARED_MEMORY : on_gpu);
        // These span several pieces of GPU memory.
        stack.exchange(stack.everyone(), 1, {1, 2, (1U << 20U) + 128, 0});
        CHECK(stack.links->connected().size() == 12);
        CHECK((stack.links->usage().device_bytes == 0) == (gpu < 0));
        CHECK((stack.links->usage().host_bytes == 0) == (gpu == 0));

        std::vector<LinkEnd> again{{ends[0].peer, true, 0, ends[0].shape}};
        stack.links->connect(again);
        CHECK(again[0].memory == ends[0].memory);
      });
    }
  }
}

TEST_CASE("ranks with mixed homes, and a GPU with peer access off, meet in host memory") {
  for (const bool processes : {false, true}) {
    auto mixed = ranks_on(2, 0, processes);
    mixed[0].gpu = -1;
    auto forced = ranks_on(2, 0, processes);
    forced[1].environment = {{"TUTTI_PEER_ACCESS", "off"}};
    for (const auto& setups : {mixed, forced}) {
      run_test_ranks(setups, [](TestRank& self) {
        const TransportStack stack{self};
        expect_carrier(stack.exchange({1 - self.rank}), self.rank, TUTTI_LINK_THROUGH_HOST);
        CHECK(stack.links->usage().device_bytes == 0);
        CHECK(stack.context.topology->view().outer_class >= TUTTI_LINK_THROUGH_HOST);
        CHECK_FALSE(stack.context.topology->one_address_space());
        if (self.gpu != nullptr) CHECK(device::Gpu::current_ordinal(self.settings) == -1);
      });
    }
  }
}

TEST_CASE("a link needs only one end to ask, and stays usable after that end has left") {
  for (const bool processes : {false, true}) {
    for (const int gpu : {-1, 0}) {
      run_test_ranks(ranks_on(2, gpu, processes), [](TestRank& self) {
        auto stack = std::make_unique<TransportStack>(self);
        std::vector<LinkEnd> ends{{1 - self.rank, self.rank == 0, 0, TransportStack::kSmallShape},
                                  {1 - self.rank, self.rank != 0, 1, TransportStack::kSmallShape}};
        std::uint64_t word = 0x1122334455667788;
        if (self.rank == 0) {
          stack->links->connect(ends);
          self.copy(ends[0].memory, &word, sizeof word);
          stack.reset();
        }
        self.barrier();
        if (self.rank == 0) return;
        while (stack->control->state_of(0) == transport::PeerState::kPresent) std::this_thread::yield();
        stack->links->connect(ends);
        self.copy(ends[1].memory, &word, sizeof word);
        word = 0;
        self.copy(&word, ends[0].memory, sizeof word);
        CHECK(word == 0x1122334455667788);

        ends[0].name = 2;
        const Error error = error_of([&] { stack->links->connect(ends); });
        CHECK(error.status() == TUTTI_ERROR_PEER_LOST);
        CHECK(mentions(error, "rank 0 left"));
      });
    }
  }
}

TEST_CASE("ends that differ in shape are a mismatch that names both sizes") {
  run_test_ranks(ranks_on(2, -1, false), [](TestRank& self) {
    const TransportStack stack{self};
    std::vector<LinkEnd> ends{{1 - self.rank, self.rank == 0, 7, {1, 2, self.rank == 0 ? 256U : 512U, 0}}};
    // The first to ask may be served before the other states its shape.
    const tutti_status_t status = error_of([&] { stack.links->connect(ends); }).status();
    CHECK((status == TUTTI_ERROR_MISMATCH || status == TUTTI_OK));
    while (!stack.failure.raised()) std::this_thread::yield();
    CHECK(stack.failure.status() == TUTTI_ERROR_MISMATCH);
    CHECK(mentions(stack.failure.error(), "256 bytes"));
    CHECK(mentions(stack.failure.error(), "512 bytes"));
  });
}

TEST_CASE("a wait for a rank that never answers ends with a timeout or an abort") {
  for (const bool aborts : {false, true}) {
    run_test_ranks(ranks_on(2, -1, false), [&](TestRank& self) {
      TransportStack stack{self};
      if (self.rank == 1) stack.links->close();
      self.barrier();
      if (self.rank == 1 && aborts) stack.failure.raise({TUTTI_ERROR_ABORTED, "aborted"});
      if (self.rank == 0) {
        if (!aborts) self.settings.timeout_ms = 50;
        std::vector<LinkEnd> ends{{1, true, 0, TransportStack::kSmallShape}};
        CHECK(error_of([&] { stack.links->connect(ends); }).status() ==
              (aborts ? TUTTI_ERROR_ABORTED : TUTTI_ERROR_TIMEOUT));
      }
      self.barrier();
    });
  }
}

TEST_CASE("a GPU that the process does not have is refused with the count") {
  run_test_ranks(rank_per_gpu(1, "pcie", false), [](TestRank& self) {
    for (const int ordinal : {-1, 1}) {
      const Error error = error_of([&] { self.gpu = device::Gpu::open(ordinal, self.settings); });
      CHECK(error.status() == TUTTI_ERROR_INVALID_ARGUMENT);
      CHECK(mentions(error, "sees 1 GPUs"));
    }
  });
}

TEST_CASE("all ranks of a GPU see the same doorbells") {
  run_test_ranks(ranks_on(3, 0, true), [](TestRank& self) {
    const TransportStack stack{self};
    for (int owner = 0; owner < self.size; ++owner) {
      std::atomic_ref{*stack.links->doorbell(owner, 7)} += (owner + 1) << (8 * self.rank);
    }
    self.barrier();
    CHECK(*stack.links->doorbell(self.rank, 7) == (self.rank + 1) * 0x010101);
    CHECK(*stack.links->doorbell(self.rank, 0) == 0);
  });
}

TEST_CASE("links of awkward sizes waste less than one GPU page in all, beyond a region too, and give it all back") {
  run_test_ranks(rank_per_gpu(1, "pcie", false), [](TestRank& self) {
    const std::size_t before = FAKE(fake_bytes_in_use)();
    {
      const TransportStack stack{self};
      std::uint64_t asked = 0;
      for (std::uint32_t name = 0; name < 20; ++name) {
        const kit::QueueShape shape{1, 1, name % 2 == 0 ? 10240 : (1U << 20U) + 128, 0};
        stack.exchange({0}, name, shape);
        asked += shape.bytes();
      }
      CHECK(stack.links->usage().device_bytes >= asked);
      CHECK(stack.links->usage().device_bytes < asked + (2U << 20U));
      std::vector<LinkEnd> huge{{0, true, 99, {1, 1, 130U << 20U, 0}}};
      stack.links->connect(huge);
      self.gpu->zero(huge[0].memory + huge[0].shape.bytes() - 8, 8);
      stack.exchange({0}, 100);
    }
    CHECK(FAKE(fake_bytes_in_use)() == before);
  });
}

TEST_CASE("host links take one descriptor a rank and nothing from /dev/shm (nccl#290)") {
  run_test_ranks(ranks_on(3, -1, true), [](TestRank& self) {
    const TransportStack stack{self};
    for (std::uint32_t name = 0; name < 10; ++name) stack.exchange(stack.everyone(), name);
    int memory_files = 0;
    for (const std::string& target : open_files()) {
      CHECK_FALSE(target.starts_with("/dev/shm"));
      memory_files += target.starts_with("/memfd:tutti") ? 1 : 0;
    }
    CHECK(memory_files == 1);
  });
}

TEST_CASE("a lack of shared memory is an error that gives the size (nccl#290)") {
  run_test_ranks(ranks_on(1, -1, false), [](TestRank& self) {
    const TransportStack stack{self};
    std::vector<LinkEnd> ends{{0, true, 0, {1024, 1024, 1U << 24U, 0}}};
    const Error error = error_of([&] { stack.links->connect(ends); });
    CHECK(error.status() == TUTTI_ERROR_OUT_OF_MEMORY);
    CHECK(mentions(error, std::to_string(ends[0].shape.bytes())));
  });
}

TEST_CASE("connecting during a capture leaves the capture valid") {
  run_test_ranks(ranks_on(2, 0, true), [](TestRank& self) {
    const TransportStack stack{self};
    const device::ContextScope scope{self.gpu->context()};
    const device::TestDriver& cuda = test::cuda();
    device::Stream stream = nullptr;
    device::Graph graph = nullptr;
    CHECK(cuda.stream_create(&stream, device::kStreamNonBlocking, 0) == device::kSuccess);
    CHECK(cuda.stream_begin_capture(stream, 0) == device::kSuccess);
    stack.exchange(stack.everyone());
    CHECK(*stack.links->doorbell(1 - self.rank, 0) == 0);
    CHECK(cuda.stream_end_capture(stream, &graph) == device::kSuccess);
    cuda.graph_destroy(graph);
    cuda.stream_destroy(stream);
    self.barrier();
  });
}

}  // namespace tutti::test
