// Native variants on host ranks, and the tasks that repeated calls reuse.
#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>

#include "tests/support/failure_checks.hpp"

using namespace tutti::test;

namespace {

World host_processes(int ranks) { return {.ranks = ranks, .gpu = false, .processes = true, .machines = 1}; }

bool offers(const Checker& checker, const Call& call, const std::string& variant) {
  return std::ranges::count(checker.variants(call), variant) != 0;
}

constexpr std::size_t kBlockBytes = 1 << 16;
std::atomic<std::int64_t>& reader_paused() { return Rank::shared(0); }
std::atomic<std::int64_t>& owner_has_left() { return Rank::shared(1); }
std::atomic<std::byte*> guarded_block = nullptr;

void pause_until_owner_leaves(int /*signal*/) {
  reader_paused() = 1;
  while (owner_has_left() == 0) sleep_ms(1);
  mprotect(guarded_block, kBlockBytes, PROT_READ | PROT_WRITE);
}

}  // namespace

TEST_SUITE_BEGIN("host-native");

TEST_CASE("each variant is right in a cell, in one round and in several") {
  for (const int ranks : {2, 3}) {
    run_ranks(host_processes(ranks), [](const Rank& rank) {
      const Comm comm{rank};
      Checker checker{rank, comm, 1 << 22};
      std::uint64_t seed = 0;
      for (int collective = 0; collective < kCollectiveCount; ++collective) {
        for (const std::size_t count : {0, 56, 57, 2048, 2049, 65536, 140001}) {
          Call call{.collective = static_cast<Collective>(collective),
                    .count = count,
                    .op = TUTTI_AVG,
                    .root = rank.size - 1};
          call.seed = ++seed;
          call.in_place = seed % 2 == 0;
          call.misaligned = seed % 3 == 0;
          call.mode = seed % 4 == 0 ? Mode::kRequest : Mode::kBlocking;
          expect(offers(checker, call, "shared/one_shot"), "shared/one_shot for every collective");
          for (const std::string& variant : checker.variants(call)) {
            call.algorithm = variant;
            if (variant.starts_with("shared/")) checker.check(call);
          }
        }
      }
    });
  }
}

TEST_CASE("if one rank may not read its peers, no rank is offered a variant that does") {
  run_ranks(host_processes(3), [](const Rank& rank) {
    const Comm comm{rank, {.settings = {{"TUTTI_PEER_ACCESS", rank.index == 1 ? "off" : "on"}}}};
    Checker checker{rank, comm, 4096};
    const Trial named = checker.prepare({.count = 100, .algorithm = "shared/one_copy"});
    expect_error(checker.run(named, Mode::kBlocking), TUTTI_ERROR_UNSUPPORTED, {"TUTTI_PEER_ACCESS"});
    checker.check({.count = 100, .algorithm = "shared"});
  });
}

TEST_CASE("a buffer that the kernel refuses to read is copied twice") {
  run_ranks(host_processes(3), [](const Rank& rank) {
    const Comm comm{rank};
    if (!offers(Checker{rank, comm, 4096}, {.count = 1}, "shared/one_copy"))
      return skip("this system refuses process_vm_readv");
    // Its owner can read memory that is only writable, and the kernel cannot.
    constexpr std::size_t kBytes = 3 * kBlockBytes;
    void* const send = mmap(nullptr, kBytes, rank.index == 1 ? PROT_WRITE : PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const tutti_options_t options{.struct_size = sizeof options, .algorithm = "shared/one_copy"};
    for (const auto function : {tutti_all_gather, tutti_all_to_all, tutti_all_gather}) {
      std::memset(send, rank.index + 1, kBytes);
      std::vector<std::uint8_t> received(kBytes);
      expect_ok(function(comm, send, received.data(), kBlockBytes, TUTTI_U8, &options, nullptr));
      for (std::size_t i = 0; i < kBytes; ++i) {
        if (received[i] != 1 + (i / kBlockBytes)) fail("a wrong byte");
      }
    }
    munmap(send, kBytes);
  });
}

TEST_CASE("a repeated uneven call is made afresh when a count or an offset changes") {
  run_ranks(host_processes(2), [](const Rank& rank) {
    const Comm comm{rank};
    const std::array<std::int32_t, 4> send{rank.index + 10, rank.index + 20, rank.index + 30, rank.index + 40};
    for (const auto [count, offset] : {std::array<std::size_t, 2>{1, 2}, {1, 2}, {2, 2}, {2, 3}, {1, 2}}) {
      // This rank's own block, which gives the call its count, stays as it is.
      std::array<std::size_t, 2> counts{1, 1};
      std::array<std::size_t, 2> offsets{0, 0};
      counts.at(rank.next()) = count;
      offsets.at(rank.next()) = offset;
      std::array<std::int32_t, 5> received{};
      expect_ok(tutti_all_to_all_v(comm, send.data(), counts.data(), nullptr, received.data(), counts.data(),
                                   offsets.data(), TUTTI_I32, nullptr, nullptr));
      std::array<std::int32_t, 5> expected{send.at(rank.index == 0 ? 0 : count)};
      for (std::size_t i = 0; i < count; ++i)
        expected.at(offset + i) = rank.next() + (10 * static_cast<std::int32_t>(i + 1 + rank.index));
      expect(received == expected, "each block in its place");
    }
  });
}

TEST_CASE("a rank does not finish on what it reads from a peer that has given up") {
  run_ranks(host_processes(2), [](const Rank& rank) {
    Comm comm{rank, {.timeout_ms = 3000}};
    Buffer send{Memory::kHostWindow, kBlockBytes};
    Buffer recv{Memory::kHostWindow, 2 * kBlockBytes};
    tutti_options_t options = default_options();
    options.algorithm = "shared/one_copy";
    const auto gather = [&](tutti_request_t** request) {
      return tutti_all_gather(comm, send.data(), recv.data(), kBlockBytes, TUTTI_U8, &options, request);
    };
    if (gather(nullptr) == TUTTI_ERROR_UNSUPPORTED) return skip("this system refuses process_vm_readv");
    if (rank.index == 1) {
      // It copies its own block after it has posted the round, and before it reads.
      const auto before = std::signal(SIGSEGV, pause_until_owner_leaves);
      guarded_block = recv.data() + kBlockBytes;
      expect(mprotect(guarded_block, kBlockBytes, PROT_NONE) == 0, "a page that stops its writer");
      expect(gather(nullptr) != TUTTI_OK, "an error, since the peer's buffer was the caller's again");
      static_cast<void>(std::signal(SIGSEGV, before));
    } else {
      tutti_request_t* request = nullptr;
      expect_ok(gather(&request));
      while (reader_paused() == 0) sleep_ms(1);
      sleep_ms(50);  // For it to read, and to say that it has.
      comm.destroy();
      expect(tutti_request_wait(request) != TUTTI_OK, "a cancelled call");
      owner_has_left() = 1;
    }
    rank.barrier();
  });
}

TEST_CASE("a repeated call is checked again for where its buffers lie") {
  run_ranks(host_processes(2), [](const Rank& rank) {
    const Comm comm{rank};
    constexpr std::ptrdiff_t kCount =
        100'000;  // Several rounds, so that an input may be overwritten before it is read.
    std::vector<std::int32_t> memory(3 * kCount);
    for (const std::ptrdiff_t shift :
         {kCount, kCount + 1, std::ptrdiff_t{0}, kCount / 2, kCount, std::ptrdiff_t{-7}, kCount / 2}) {
      std::int32_t* const send = memory.data() + 8;
      std::iota(send, send + kCount, rank.index);
      expect_ok(tutti_all_reduce(comm, send, send + shift, kCount, TUTTI_I32, TUTTI_SUM, nullptr, nullptr));
      std::int32_t wanted = -1;
      expect(std::all_of(send + shift, send + shift + kCount, [&](std::int32_t sum) { return sum == (wanted += 2); }),
             fmt::format("right sums {} elements from the input", shift));
    }
    expect_error(tutti_all_reduce(comm, nullptr, memory.data(), kCount, TUTTI_I32, TUTTI_SUM, nullptr, nullptr),
                 TUTTI_ERROR_INVALID_ARGUMENT, {"`send` is null"});
  });
}

TEST_SUITE_END();
