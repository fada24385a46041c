// The packet module's calls, one at a time.
#include "tests/native/native.hpp"
#include "tests/support/log_lines.hpp"

using namespace tutti::test;
using enum Collective;

namespace {

constexpr std::array kPacketCollectives{kAllReduce, kReduceScatter, kAllGather, kAllToAll, kBroadcast, kBarrier};

bool has_two_shots(Collective collective) { return collective == kAllReduce || collective == kBroadcast; }

Call random_packet_call(std::uint64_t seed, int ranks, std::size_t most_bytes) {
  for (std::uint64_t attempt = 1000 * seed;; ++attempt) {
    Call call = random_call(attempt, ranks, most_bytes, true);
    if (std::ranges::count(kPacketCollectives, call.collective) == 0) continue;
    call.prescale = false;
    call.algorithm = has_two_shots(call.collective) && attempt % 2 == 0 ? "packet/two_shot" : "packet/one_shot";
    return call;
  }
}

void check_random_calls(const Rank& rank, const CommOptions& options, std::uint64_t calls, std::size_t most_bytes) {
  const Comm comm{rank, options};
  Checker checker{rank, comm, most_bytes * rank.size};
  for (std::uint64_t seed = 0; seed < calls; ++seed)
    checker.check(random_packet_call(seed + (std::uint64_t{1000} * rank.size), rank.size, most_bytes));
}

}  // namespace

TEST_SUITE_BEGIN("packet-data");

TEST_CASE("random calls of every type, op, size and alignment are exact as packets") {
  // Most ranks first: compute-sanitizer takes seconds to instrument a kernel, and does that anew in each process.
  for (const int ranks : scaled<std::vector<int>>({9, 3, 2}, {9, 3, 2}, {11, 8, 4, 3, 2})) {
    run_native(ranks, [](const Rank& rank) {
      check_random_calls(rank, {}, scaled(rank.size > 3 ? 12 : 60, 60, 300), scaled(20'000, 20'000, 1'200'000));
    });
  }
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("packet-forms");

TEST_CASE("every form of kernel is exact for the hot types, and meets another form on a misaligned rank") {
  for (const int ranks : scaled<std::vector<int>>({4, 2}, {4, 2}, {8, 4, 2})) {
    run_native(ranks, [](const Rank& rank) {
      const Comm comm{rank};
      Checker checker{rank, comm, 1 << 19};
      for (const Collective collective : kPacketCollectives) {
        for (const std::string algorithm : {"packet/one_shot", "packet/two_shot"}) {
          if (collective == kBarrier || (!has_two_shots(collective) && algorithm == "packet/two_shot")) continue;
          const bool in_words = rank.index != 1 && (collective != kBroadcast || algorithm == "packet/two_shot");
          for (const tutti_dtype_t dtype : {TUTTI_F32, TUTTI_F16, TUTTI_BF16}) {
            for (const auto& [bytes, rows] : {std::pair{448U, "packet_short_"}, {40'000U, "packet_long_"}}) {
              checker.check({.collective = collective,
                             .count = bytes / tutti_dtype_size(dtype),
                             .dtype = dtype,
                             .root = static_cast<int>(dtype) % rank.size,
                             .algorithm = algorithm,
                             .max_blocks = 2,
                             .misaligned = rank.index == 1});
              expect_words(comm.last_call().kernel, {in_words ? "packet_words" : rows});
            }
          }
        }
      }
    });
  }
}

TEST_CASE("short calls choose packets by themselves, and long ones do not") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 16 << 20};
    for (const Collective collective : kPacketCollectives) {
      checker.check({.collective = collective, .count = 256});
      expect_words(comm.last_call().algorithm, {"packet/one_shot"});
      expect_words(comm.last_call().kernel, {"tutti_packet_"});
    }
    checker.check({.count = 4 << 20});
    expect(!std::string_view{comm.last_call().algorithm}.starts_with("packet"), "no packets for a long call");
  });
}

TEST_CASE("packets give the bits of a plan that folds in rank order") {
  run_native(3, [](const Rank& rank) {
    constexpr std::size_t kBytes = 4000;
    const Comm comm{rank};
    Buffer send{Memory::kDevice, kBytes};
    Buffer recv{Memory::kDevice, kBytes};
    Random random{1U + rank.index};
    std::vector<std::uint64_t> words(kBytes /
                                     8);  // Any bits: infinities, NaNs, subnormals, and what looks like a flag.
    for (std::uint64_t& word : words) word = random.one_in(8) ? 0x8000000080000000U : random.bits();
    send.store(words);
    for (const tutti_dtype_t dtype : {TUTTI_F32, TUTTI_F16, TUTTI_BF16, TUTTI_F64, TUTTI_F8E4M3, TUTTI_I8}) {
      for (const tutti_op_t op : {TUTTI_SUM, TUTTI_AVG, TUTTI_MAX}) {
        std::vector<std::vector<std::uint64_t>> results;
        for (const char* algorithm : {"direct/one_shot_bulk", "packet/one_shot", "packet/two_shot"}) {
          const tutti_options_t options{.struct_size = sizeof options, .algorithm = algorithm};
          expect_ok(tutti_all_reduce(comm, send.data(), recv.data(), kBytes / tutti_dtype_size(dtype), dtype, op,
                                     &options, nullptr));
          results.push_back(recv.load<std::uint64_t>(words.size()));
          expect(results.back() == results.front(),
                 std::string{"the same bits for "} + tutti_dtype_name(dtype) + " " + tutti_op_name(op));
        }
      }
    }
  });
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("packets");

TEST_CASE("packets go through host memory if a rank has no peer access, and the log says so") {
  run_native(3, [](const Rank& rank) {
    const LogLines lines{TUTTI_LOG_INFO};
    CommOptions options;
    if (rank.index == 1) options.settings = {{"TUTTI_PEER_ACCESS", "off"}};
    check_random_calls(rank, options, scaled(10, 10, 60), 5000);
    expect(lines.count({"symmetric memory", "host memory"}) == 1, "a line in the log");
  });
}

TEST_CASE("without peer access, only very short calls take packets") {
  run_native(3, [](const Rank& rank) {
    const Comm comm{rank, {.settings = {{"TUTTI_PEER_ACCESS", "off"}}}};
    Checker checker{rank, comm, 1 << 16};
    checker.check({.count = 256});
    expect_words(comm.last_call().algorithm, {"packet/"});
    checker.check({.count = 1 << 14});
    expect(!std::string_view{comm.last_call().algorithm}.starts_with("packet"), "a plan for 64 KiB");
  });
}

TEST_CASE("packets keep working when their counters wrap") {
  run_native(2, [](const Rank& rank) {
    check_random_calls(rank, {.settings = {{"TUTTI_COUNTER_START", "4294967000"}}}, scaled(20, 20, 100), 20'000);
  });
}

TEST_CASE("a first call may be captured, and its replays mix with a peer's direct calls") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 16};
    Trial trial = checker.prepare({.count = 777, .algorithm = "packet"});
    const auto start = [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); };
    std::optional<Graph> graph;
    if (rank.index == 0) graph.emplace(checker.stream(), false, start);
    for (std::uint64_t seed = 1; seed < 5; ++seed) {
      trial.refill(seed);
      graph ? graph->launch(checker.stream()) : start();
      expect_ok(tutti_comm_flush(comm));
      trial.verify();
      checker.check({.count = 5000, .algorithm = "ring", .seed = seed});  // A plan's signature has the call's number.
    }
  });
}

TEST_CASE("a mismatch between a packet call and a plan is named in a graph too") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 16};
    const std::array calls{Call{.count = 100, .algorithm = "packet"}, Call{.count = 200, .algorithm = "ring"}};
    for (const Call& call : calls) checker.check(call);
    const Trial trial = checker.prepare(calls.at(rank.index));
    const Graph graph{checker.stream(), false,
                      [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
    rank.barrier();
    const std::int64_t start = now_ms();
    graph.launch(checker.stream());
    expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH, {"rank 0", "rank 1", "count 100", "count 200"});
    rank.barrier();
  });
}

TEST_CASE("a broadcast whose ranks name different roots is a mismatch, also if no packet shows that") {
  for (const char* algorithm : {"packet/one_shot", "packet/two_shot"}) {
    run_native(3, [=](const Rank& rank) {
      const Comm comm{rank};
      Checker checker{rank, comm, 1 << 16};
      Call call{.collective = kBroadcast, .count = 1000, .algorithm = algorithm};
      checker.check(call);
      call.root = rank.index == 2 ? 1 : 0;
      const Trial trial = checker.prepare(call);
      rank.barrier();
      const std::int64_t start = now_ms();
      static_cast<void>(trial.start(comm, checker.options(Mode::kStream), nullptr));
      expect_sticky_failure(comm, start, TUTTI_ERROR_MISMATCH, {"root 0", "root 1"});
      rank.barrier();
    });
  }
}

TEST_CASE("a call behind one that timed out does not take its place") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = 700}};
    Checker checker{rank, comm, 4096};
    const Call call{.count = 100, .algorithm = "packet"};
    checker.check(call);
    const Trial trial = checker.prepare(call);
    for (int i = 0; rank.index == 0 && i < 50; ++i)
      expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr));
    if (rank.index == 0)
      expect_error(tutti_comm_flush(comm), TUTTI_ERROR_TIMEOUT, {"all_reduce #2", "packet/one_shot", "from rank 1"});
    rank.barrier();
    expect_sticky_failure(comm, now_ms(), TUTTI_ERROR_TIMEOUT, {"rank 1"});
    rank.barrier();
  });
}

TEST_CASE("a first call ends if a peer has left") {
  run_native(2, [](const Rank& rank) {
    Comm comm{rank};
    Checker checker{rank, comm, 4096};
    if (rank.index == 1) comm.destroy();
    rank.barrier();
    if (rank.index == 0)
      expect_error(checker.run(checker.prepare({.count = 8, .algorithm = "packet"}), Mode::kBlocking),
                   TUTTI_ERROR_PEER_LOST, {"rank 1"});
  });
}

TEST_CASE("elsewhere packets are declined with the reason") {
  run_ranks({.ranks = 2, .processes = false}, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 4096};
    expect_error(checker.run(checker.prepare({.count = 8, .algorithm = "packet"}), Mode::kBlocking),
                 TUTTI_ERROR_UNSUPPORTED, {"own GPU or under MPS"});
    checker.check({.count = 8, .algorithm = "packet", .flags = TUTTI_PREFER});
    tutti_symmetric_t memory;
    expect_error(tutti_comm_symmetric(comm, 0, 8, &memory), TUTTI_ERROR_UNSUPPORTED, {"under MPS"});
  });
}

TEST_SUITE_END();
