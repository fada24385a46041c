#include "tests/transport/memory/fixture.hpp"
#include "transport/memory/window.hpp"

namespace tutti::test {
namespace {

using transport::allocate_shareable;
using transport::free_shareable;
using transport::Window;

/// Registers part of an allocation, of another size on each rank, and reads every rank's through the view.
void expect_window(const TransportStack& stack, bool zero_copy, std::size_t unit = std::size_t{3} << 19U) {
  const TestRank& self = stack.self;
  const auto offset_on = [&](int rank) { return (unit * (rank % 3)) + 24; };
  auto* memory = static_cast<std::byte*>(allocate_shareable(self.gpu, offset_on(self.rank) + 100));
  std::byte* data = memory + offset_on(self.rank);
  const int own = 1000 + self.rank;
  self.copy(data, &own, sizeof own);
  const Window window{stack.context, data, 64};
  free_shareable(memory);
  CHECK(window.contains(data + 60, 4));
  CHECK_FALSE(window.contains(data + 60, 5));
  CHECK_FALSE(window.contains(data - 1, 1));
  CHECK_FALSE(window.contains(data + 1, SIZE_MAX));
  CHECK(window.zero_copy() == zero_copy);
  CHECK(window.origin() == memory);
  for (int rank = 0; rank < self.size && zero_copy; ++rank) {
    int seen = 0;
    self.copy(&seen, window.view() + (rank * window.stride()) + offset_on(rank), sizeof seen);
    CHECK(seen == 1000 + rank);
  }
  self.barrier();
}

}  // namespace

TEST_CASE("a window shows every rank's range at one stride, and keeps freed memory alive") {
  for (const bool processes : {false, true}) {
    for (const int gpu : {-1, 0}) {
      run_test_ranks(ranks_on(3, gpu, processes), [](TestRank& self) {
        const TransportStack stack{self};
        expect_window(stack, true);
        expect_window(stack, true);
      });
    }
  }
}

TEST_CASE("a window on GPU allocations beyond 4 GiB is mapped whole") {
  run_test_ranks(ranks_on(2, 0, true),
                 [](TestRank& self) { expect_window(TransportStack{self}, true, (std::size_t{1} << 32U) + 8); });
}

TEST_CASE("no rank has zero-copy if homes are mixed, or if one rank may not map the others") {
  auto mixed = ranks_on(3, 0, true);
  mixed[1].gpu = -1;
  auto forced = ranks_on(3, 0, true);
  forced[2].environment = {{"TUTTI_PEER_ACCESS", "off"}};
  auto apart = ranks_on(2, -1, true);
  apart[1].environment = {{"TUTTI_MACHINE", "other"}};
  for (const auto& setups : {mixed, forced, apart}) {
    run_test_ranks(setups, [](TestRank& self) { expect_window(TransportStack{self}, false); });
  }
}

TEST_CASE("a window across GPUs takes peer slots and returns them, and the driver's refusal reaches all ranks") {
  run_test_ranks(rank_per_gpu(3, "pcie", false), [](TestRank& self) {
    const TransportStack stack{self};
    expect_window(stack, true);
    self.barrier();
    CHECK(FAKE(fake_peer_slots_used)(self.rank) == 0);
    FAKE(fake_hold_peer_slots)(2, 7);
    self.barrier();
    expect_window(stack, false);
    CHECK(FAKE(fake_peer_refusals)() > 0);
    CHECK(FAKE(fake_peer_slots_used)(self.rank) == 0);
  });
}

TEST_CASE("a bad range on one rank is an error on all, and the next window works") {
  run_test_ranks(ranks_on(2, -1, true), [](TestRank& self) {
    const TransportStack stack{self};
    void* memory = allocate_shareable(nullptr, 100);
    int plain = 0;
    for (const auto& range : {std::pair<void*, std::size_t>{memory, 101}, {&plain, 4}, {nullptr, 4}}) {
      const Error error = error_of([&] {
        const Window window{stack.context, self.rank == 1 ? range.first : memory, self.rank == 1 ? range.second : 4};
      });
      CHECK(error.status() == TUTTI_ERROR_INVALID_ARGUMENT);
      CHECK(mentions(error, "rank 1"));
    }
    free_shareable(memory);
    CHECK(error_of([&] { free_shareable(memory); }).status() == TUTTI_ERROR_INVALID_ARGUMENT);
    CHECK(error_of([] { free_shareable(allocate_shareable(nullptr, SIZE_MAX)); }).status() ==
          TUTTI_ERROR_OUT_OF_MEMORY);
    expect_window(stack, true);
  });
}

}  // namespace tutti::test
