// A program of its own, since it replaces operator new for libtutti too.
#include <doctest/doctest.h>

#include <cstdlib>
#include <new>

#include "tests/support/checker.hpp"

using namespace tutti::test;

namespace {
thread_local std::uint64_t allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc{};
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

TEST_CASE("a cached call allocates nothing") {
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 20};
    const tutti_options_t options = checker.options(rank.world.gpu ? Mode::kStream : Mode::kBlocking);
    const auto allocations_of_calls = [&] {
      const std::uint64_t before = allocations;
      for (const std::size_t count : {1, 100'000, 1, 100'000}) {
        void* send = checker.send().data();
        void* recv = checker.recv().data();
        if (tutti_all_reduce(comm, send, recv, count, TUTTI_F32, TUTTI_SUM, &options, nullptr) != TUTTI_OK ||
            tutti_broadcast(comm, send, recv, count, TUTTI_F32, 1, &options, nullptr) != TUTTI_OK) {
          fail(tutti_last_error());
        }
      }
      const std::uint64_t made = allocations - before;
      expect_ok(tutti_comm_flush(comm));
      return made;
    };
    const std::uint64_t first = allocations_of_calls();
    const std::uint64_t cached = allocations_of_calls();
    expect(first != 0, "the first calls' allocations to be counted");
    expect(cached == 0, "no allocation");
  });
}
