// A program of its own, since it replaces operator new for libtutti too.
#include <doctest/doctest.h>

#include <cstdlib>
#include <new>

#include "tests/support/checker.hpp"
#include "tests/support/skip.hpp"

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

TEST_CASE("a repeated collective of a host rank allocates nothing with a request or in a group") {
  if (gpu_by_default()) return skip("the ranks are not on the host");
  run_ranks({2}, [](const Rank& rank) {
    const Comm comm{rank};
    const std::array<std::size_t, 2> counts{3, 3};
    std::array<float, 6> send{};
    std::array<std::array<float, 6>, 2> recv{};
    const auto check = [](tutti_status_t status) {
      if (status != TUTTI_OK) fail(tutti_last_error());
    };
    const auto call_twice = [&](tutti_group_t* group, tutti_request_t** first, tutti_request_t** second) {
      const tutti_options_t options{.struct_size = sizeof options, .group = group};
      check(tutti_all_reduce(comm, send.data(), recv[0].data(), send.size(), TUTTI_F32, TUTTI_SUM, &options, first));
      check(tutti_all_to_all_v(comm, send.data(), counts.data(), nullptr, recv[1].data(), counts.data(), nullptr,
                               TUTTI_F32, &options, second));
    };
    const auto allocations_of_calls = [&] {
      const std::uint64_t before = allocations;
      std::array<tutti_request_t*, 2> requests{};
      call_twice(nullptr, requests.data(), &requests[1]);
      for (tutti_request_t* request : requests) check(tutti_request_wait(request));
      for (const bool wants_request : {false, true}) {
        tutti_group_t* group = nullptr;
        check(tutti_group_create(&group));
        call_twice(group, nullptr, nullptr);
        check(tutti_group_submit(group, wants_request ? requests.data() : nullptr));
        if (wants_request) check(tutti_request_wait(requests[0]));
      }
      return allocations - before;
    };
    // How many objects are in use at once depends on timing, and each of them allocates when it is first needed.
    constexpr int kRounds = 200;
    int allocating_rounds = 0;
    for (int round = 0; round < kRounds; ++round) allocating_rounds += allocations_of_calls() != 0 ? 1 : 0;
    expect(allocating_rounds != 0, "the first calls' allocations to be counted");
    expect(allocating_rounds < kRounds / 10,
           "allocations in only the few rounds that need more objects than any before");
  });
}
