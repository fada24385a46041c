// Groups of short collectives, which ranks need not form alike.
#include <deque>

#include "tests/native/native.hpp"

using namespace tutti::test;
using enum Collective;

namespace {

/// Calls with buffers of their own.
class Calls {
 public:
  Calls(const Rank& rank, const std::vector<Call>& calls) {
    for (const Call& call : calls) {
      const std::size_t bytes = call.count * tutti_dtype_size(call.dtype) * rank.size;
      Buffer& send = buffers_.emplace_back(Memory::kDevice, bytes);
      trials_.emplace_back(call, rank.index, rank.size, send, buffers_.emplace_back(Memory::kDevice, bytes));
    }
  }

  /// In groups of `each`.
  void start(const Comm& comm, const Stream& stream, std::size_t each) const {
    for (std::size_t first = 0; first < trials_.size(); first += each) {
      tutti_options_t options = group_options();
      options.stream = stream.get();
      for (std::size_t i = first; i < std::min(first + each, trials_.size()); ++i)
        expect_ok(trials_[i].start(comm, options, nullptr));
      expect_ok(tutti_group_submit(options.group, nullptr));
    }
  }
  void refill(std::uint64_t seed) {
    for (Trial& trial : trials_) trial.refill(++seed);
  }
  void verify() const {
    for (const Trial& trial : trials_) trial.verify();
  }

 private:
  std::deque<Buffer> buffers_;
  std::vector<Trial> trials_;
};

std::vector<Call> averages(std::size_t count) {
  std::vector<Call> calls;
  calls.reserve(count);
  for (std::size_t i = 0; i < count; ++i) calls.push_back({.count = 100 + (i % 200), .op = TUTTI_AVG, .seed = i});
  return calls;
}

std::vector<Call> mixed_calls(int ranks, std::size_t count) {
  constexpr std::array kKinds{kAllReduce, kReduceScatter, kAllGather, kAllToAll, kBroadcast, kBarrier, kReduce};
  std::vector<Call> calls;
  for (std::uint64_t seed = 0; calls.size() < count; ++seed) {
    Call call = random_call(seed, ranks, seed % 16 == 0 ? 40'000 : 1500, true);
    call.prescale = false;
    call.algorithm = "packet";
    call.flags |= TUTTI_PREFER;
    if (std::ranges::count(kKinds, call.collective) != 0) calls.push_back(call);
  }
  return calls;
}

}  // namespace

TEST_SUITE_BEGIN("batches");

TEST_CASE("a group of small collectives is one launch, which a graph replays") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    const Stream stream;
    Calls calls{rank, averages(200)};
    const std::optional<int> before = launches_of("tutti_packet_batch_wide_f32");
    const std::optional<int> alone = launches_of("tutti_packet_short_one_shot_f32");
    const Graph graph{stream, false, [&] { calls.start(comm, stream, 200); }};
    expect_words(comm.last_call().kernel, {"tutti_packet_batch_wide_f32"});
    expect(!before || (launches_of("tutti_packet_batch_wide_f32") == *before + 1 &&
                       launches_of("tutti_packet_short_one_shot_f32") == alone),
           "one launch");
    for (const std::uint64_t seed : {1000, 2000}) {
      calls.refill(seed);
      graph.launch(stream);
      expect_ok(tutti_comm_flush(comm));
      calls.verify();
    }
  });
}

TEST_CASE("ranks may group the same calls differently") {
  for (const int ranks : scaled<std::vector<int>>({3}, {3}, {3, 8})) {
    run_native(ranks, [](const Rank& rank) {
      const Comm comm{rank};
      const Stream stream;
      Checker checker{rank, comm, 1 << 16};
      for (const auto& list : {averages(scaled(40, 300, 300)), mixed_calls(rank.size, scaled(40, 200, 200))}) {
        const Calls calls{rank, list};
        rank.barrier();
        calls.start(comm, stream, std::array<std::size_t, 3>{1000, 1, 7}.at(rank.index % 3));
        expect_ok(tutti_comm_flush(comm));
        calls.verify();
        checker.check({.count = 5000, .algorithm = "ring"});  // A plan's signature has the call's number.
        rank.barrier();
      }
    });
  }
}

TEST_CASE("a grouped call sees what an earlier one of its group wrote") {
  run_native(2, [](const Rank& rank) {
    constexpr std::size_t kCount = 50;
    const Comm comm{rank};
    Buffer buffer{Memory::kDevice, 3 * kCount * sizeof(int)};
    buffer.store(std::vector<int>(3 * kCount, 1));
    int* const first = reinterpret_cast<int*>(buffer.data());
    const tutti_options_t options = group_options();
    for (const auto& [from, to] : {std::pair{0, 1}, {1, 2}, {2, 2}, {2, 0}})
      expect_ok(tutti_all_reduce(comm, first + (from * kCount), first + (to * kCount), kCount, TUTTI_I32, TUTTI_SUM,
                                 &options, nullptr));
    expect_ok(tutti_group_submit(options.group, nullptr));
    const std::vector<int> results = buffer.load<int>(3 * kCount);
    for (std::size_t i = 0; i < results.size(); ++i)
      expect(results[i] == std::array{16, 2, 8}.at(i / kCount), "the calls in their order");
  });
}

TEST_CASE("a mismatch inside a batch names that call") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    const Stream stream;
    std::vector<Call> list = averages(30);
    if (rank.index == 1) list[20].count = 119;
    const Calls calls{rank, list};
    rank.barrier();
    const std::int64_t start = now_ms();
    calls.start(comm, stream, 30);
    expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH, {"#21", "count 120", "count 119"});
    rank.barrier();
  });
}

TEST_SUITE_END();
