#include <doctest/doctest.h>

#include <array>

#include "tests/support/driver_constants.hpp"
#include "tests/support/exchange.hpp"

using namespace tutti::test;
namespace device = tutti::device;

namespace {

constexpr int kDelayMs = 5;

void copy_on(device::Stream stream, const Buffer& to, const Buffer& from, std::size_t bytes) {
  expect_cuda(cuda().memcpy_async(device::address_of(to.data()), device::address_of(from.data()), bytes, stream));
}

}  // namespace

TEST_SUITE_BEGIN("streams");

TEST_CASE("a call runs after what is before it on any kind of stream and before what follows") {
  run_ranks({.ranks = 3, .gpu = true}, [](const Rank& rank) {
    constexpr std::size_t kCount = 5000;
    const Comm comm{rank};
    const Stream blocking{false};
    const Stream non_blocking;
    Buffer source{Memory::kPinned, 4 * kCount};
    Buffer work{Memory::kDevice, 4 * kCount};
    Buffer result{Memory::kPinned, 4 * kCount};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA's handle.
    auto* const per_thread = reinterpret_cast<device::Stream>(kPerThreadStream);
    int round = 0;
    for (const auto stream : {non_blocking.get(), blocking.get(), per_thread, device::Stream{}}) {
      source.store(std::vector<int>(kCount, ++round * (rank.index + 1)));
      delay_stream(stream, kDelayMs);
      copy_on(stream, work, source, 4 * kCount);
      const tutti_options_t options{.struct_size = sizeof options, .flags = TUTTI_ON_STREAM, .stream = stream};
      expect_ok(tutti_all_reduce(comm, work.data(), work.data(), kCount, TUTTI_I32, TUTTI_SUM, &options, nullptr));
      copy_on(stream, result, work, 4 * kCount);
      expect_cuda(cuda().stream_synchronize(stream));
      expect(result.load<int>(kCount) == std::vector<int>(kCount, 6 * round), "the sum of the inputs that came late");
    }
  });
}

TEST_CASE("one communicator's collectives run in call order across streams") {
  run_ranks({.ranks = 3, .gpu = true}, [](const Rank& rank) {
    constexpr std::size_t kCount = 3001;
    constexpr int kCalls = 12;
    const Comm comm{rank};
    const std::array<Stream, 3> streams;
    Buffer work{Memory::kDevice, 8 * kCount};
    work.store(std::vector<std::int64_t>(kCount, 1));
    std::int64_t wanted = 1;
    for (int i = 0; i < kCalls; ++i, wanted *= rank.size) {
      const tutti_options_t options{.struct_size = sizeof options, .stream = streams.at((i + rank.index) % 3).get()};
      if (i % 5 == 1) delay_stream(static_cast<device::Stream>(options.stream), kDelayMs);
      expect_ok(tutti_all_reduce(comm, work.data(), work.data(), kCount, TUTTI_I64, TUTTI_SUM, &options, nullptr));
    }
    expect_ok(tutti_comm_flush(comm));
    expect(work.load<std::int64_t>(kCount) == std::vector(kCount, wanted), "each call to see the result before it");
  });
}

TEST_CASE("a burst of stream calls with no wait between them is right") {
  run_ranks({.ranks = scaled(2, 8, 8), .gpu = true}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    const Trial trial = checker.prepare({.count = 1000});
    for (int i = 0; i < scaled(30, 300, 3000); ++i)
      expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr));
    expect_ok(tutti_comm_flush(comm));
    trial.verify();
  });
}

TEST_CASE("a deferred prescale factor is read when the call runs") {
  run_ranks({.ranks = 2, .gpu = true}, [](const Rank& rank) {
    const Comm comm{rank};
    const Stream stream;
    Buffer late{Memory::kPinned, 4};
    Buffer factor{Memory::kDevice, 4};
    Buffer work{Memory::kDevice, 400};
    late.store<float>({rank.index == 0 ? 0.5F : 4});
    factor.store<float>({0});
    work.store(std::vector<float>(100, 3));
    delay_stream(stream.get(), kDelayMs);
    copy_on(stream.get(), factor, late, 4);
    const tutti_options_t options{.struct_size = sizeof options,
                                  .flags = TUTTI_PRESCALE_DEFERRED,
                                  .stream = stream.get(),
                                  .prescale = factor.data()};
    expect_ok(tutti_all_reduce(comm, work.data(), work.data(), 100, TUTTI_F32, TUTTI_SUM, &options, nullptr));
    stream.synchronize();
    expect(work.load<float>(100) == std::vector<float>(100, 13.5F), "3 * 0.5 + 3 * 4");
  });
}

TEST_SUITE_END();
