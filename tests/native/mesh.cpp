// The mesh module's results and failures. registered.cpp follows its buffers through their lives.
#include <list>

#include "tests/native/native.hpp"

using namespace tutti::test;
using enum Collective;

namespace {

/// Runs `body` with no buffer registered, with all of them, and with some on some ranks. Each mix has buffers of its
/// own, which stay registered: compute-sanitizer loses track of those that peers unmap and map again.
template <class Body>
void with_each_mix(const Rank& rank, const Comm& comm, std::size_t bytes, int mixes, const Body& body) {
  std::list<Checker> checkers;
  std::list<Registration> registrations;
  for (int mix = 0; mix < mixes; ++mix) {
    Random random{(100U * mix) + rank.index};
    Checker& checker = checkers.emplace_back(rank, comm, bytes);
    registrations.emplace_back(comm, checker.send(), mix == 1 || (mix > 1 && random.one_in(2)));
    registrations.emplace_back(comm, checker.recv(), mix == 1 || (mix > 1 && random.one_in(2)));
    body(checker, static_cast<std::uint64_t>(mix));
  }
}

void check_random_calls(const std::vector<int>& rank_counts) {
  for (const int ranks : rank_counts) {
    run_native(ranks, [](const Rank& rank) {
      const std::size_t most_bytes = scaled(60'000, 60'000, 1'200'000);
      const std::uint64_t calls = scaled(rank.size > 3 ? 3 : 20, 20, 50);
      const Comm comm{rank};
      with_each_mix(rank, comm, most_bytes * rank.size, 5, [&](Checker& checker, std::uint64_t mix) {
        const std::uint64_t in_place = comm.info().buffers_in_place;
        checker.map_without_launch({.count = most_bytes / sizeof(float), .algorithm = "mesh/two_shot"});
        expect(mix != 1 || comm.info().buffers_in_place == in_place + 2, "that peers have mapped both buffers");
        rank.barrier();
        for (std::uint64_t seed = 0; seed < calls; ++seed)
          checker.check(
              random_mesh_call(seed + (100 * mix) + (std::uint64_t{1000} * rank.size), rank.size, most_bytes));
      });
      Checker windows{rank, comm, most_bytes * rank.size, Memory::kDeviceWindow};
      for (std::uint64_t seed = 0; seed < calls; ++seed) windows.check(random_mesh_call(seed, rank.size, most_bytes));
    });
  }
}

}  // namespace

// Each has code of its own in the kernels. They are suites, since each takes a minute under compute-sanitizer.

TEST_CASE("random calls of many ranks are exact on a mesh, whatever is registered" * doctest::test_suite("mesh-many")) {
  check_random_calls(scaled<std::vector<int>>({9}, {9}, {11, 8}));
}

TEST_CASE("random calls of few ranks are exact on a mesh, whatever is registered" * doctest::test_suite("mesh-few")) {
  check_random_calls(scaled<std::vector<int>>({3}, {3}, {4, 3}));
}

TEST_CASE("random calls of two ranks are exact on a mesh, whatever is registered" * doctest::test_suite("mesh-pair")) {
  check_random_calls({2});
}

TEST_SUITE_BEGIN("mesh");

TEST_CASE("calls that fill the staging memory many times over are exact") {
  run_native(3, [](const Rank& rank) {
    constexpr std::size_t kCount = 5'000'003;
    const Comm comm{rank};
    with_each_mix(rank, comm, kCount * sizeof(float) * rank.size, scaled(1, 3, 5),
                  [&](Checker& checker, std::uint64_t mix) {
                    for (const Collective collective : kMeshCollectives) {
                      checker.check({.collective = collective,
                                     .count = collective == kAllGather ? kCount : kCount / 2 * (mix % 2 + 1),
                                     .root = 1,
                                     .algorithm = mesh_variant(collective),
                                     .in_place = mix == 2 && collective < kAllToAll,
                                     .misaligned = mix == 3,
                                     .seed = mix});
                    }
                  });
    expect(comm.info().device_bytes <= std::size_t{24} << 20U, "staging memory of a fixed size");
  });
}

TEST_CASE("a mesh gives the bits of a plan that folds in rank order, for every type, op and alignment") {
  for (const int ranks : scaled<std::vector<int>>({3}, {3, 2}, {8, 7, 3, 2})) {
    run_native(ranks, [](const Rank& rank) {
      constexpr std::size_t kWords = 4001;
      const Comm comm{rank};
      Buffer send{Memory::kDevice, 8 * kWords};
      Buffer recv{Memory::kDevice, 8 * kWords};
      const Registration registered_send{comm, send};
      const Registration registered_recv{comm, recv};
      Random random{1U + rank.index};
      std::vector<std::uint64_t> words(kWords);  // Any bits: infinities, NaNs, subnormals, and zeros of both signs.
      for (std::uint64_t& word : words) word = random.one_in(8) ? random.bits() & 0x8080808080808080U : random.bits();
      send.store(words);
      const auto compare = [&](tutti_dtype_t dtype, tutti_op_t op, const std::uint64_t* factor, bool ragged) {
        const std::size_t size = tutti_dtype_size(dtype);
        const auto start_of = [&](Buffer& buffer) {
          return static_cast<std::byte*>(buffer.data()) + (ragged ? random.bits() % 16 / size * size : 0);
        };
        const std::byte* const from = start_of(send);
        std::byte* const to = start_of(recv);
        std::vector<std::vector<std::uint64_t>> results;
        for (const char* algorithm : {"direct/one_shot_bulk", "mesh"}) {
          const tutti_options_t options{.struct_size = sizeof options, .algorithm = algorithm, .prescale = factor};
          recv.store(std::vector<std::uint64_t>(kWords));
          expect_ok(tutti_all_reduce(comm, from, to, 8 * (kWords - 2) / size, dtype, op, &options, nullptr));
          results.push_back(recv.load<std::uint64_t>(kWords));
        }
        expect(results[0] == results[1], std::string{"the same bits for "} + tutti_dtype_name(dtype) + " " +
                                             tutti_op_name(op) + (factor != nullptr ? ", prescaled" : ""));
      };
      for (tutti_dtype_t dtype = 0; tutti_dtype_name(dtype) != nullptr; ++dtype) {
        const std::uint64_t factor = 0x3fd13e413f413c41U + rank.index;
        for (const bool ragged : {false, true}) {
          for (tutti_op_t op = 0; op <= (dtype >= TUTTI_F16 ? TUTTI_AVG : TUTTI_XOR); ++op)
            compare(dtype, op, nullptr, ragged);
          compare(dtype, TUTTI_SUM, &factor, ragged);
        }
      }
      // A GPU multiplies 8-bit floats as f16. The others' factors are 0, so that no product hides in a sum.
      for (const tutti_dtype_t dtype : {TUTTI_F8E4M3, TUTTI_F8E5M2}) {
        for (std::uint64_t bits = 0; bits < 256; bits += scaled(124, 124, 1)) {
          const std::uint64_t factor = rank.index == 0 ? bits : 0;
          compare(dtype, TUTTI_SUM, &factor, false);
        }
      }
      expect(comm.info().buffers_staged == 0, "that no buffer was staged");
    });
  }
}

TEST_CASE("long calls choose a mesh by themselves, and never its copy engines") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank};
    for (const Memory kind : {Memory::kDevice, Memory::kDeviceWindow}) {
      // At half of this, a broadcast's winner depends on the blocks that the GPU's other processes leave.
      Checker checker{rank, comm, 32 << 20, kind};
      for (const Collective collective : kMeshCollectives) {
        checker.check({.collective = collective, .count = 4 << 20});
        expect_words(comm.last_call().algorithm, {mesh_variant(collective)});
      }
    }
  });
}

TEST_CASE("copy engines are exact, also where ranks' buffers lie at different offsets, and in a graph") {
  run_native(3, [](const Rank& rank) {
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 20, Memory::kDeviceWindow};
    for (const Collective collective : {kAllGather, kAllToAll}) {
      for (std::uint64_t form = 0; form < 8; ++form) {
        Trial trial = checker.prepare({.collective = collective,
                                       .count = form < 4 ? 40'001U : form - 4,
                                       .algorithm = "mesh/copy_engine",
                                       .in_place = form % 2 == 1,
                                       .misaligned = form % 4 >= 2,
                                       .seed = form});
        const Graph graph{checker.stream(), false,
                          [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
        expect_ok(checker.run(trial, Mode::kBlocking));
        trial.verify();
        trial.refill(form + 100);
        graph.launch(checker.stream());
        checker.stream().synchronize();
        trial.verify();
      }
    }
    Checker plain{rank, comm, 4096};
    const Trial trial = plain.prepare({.collective = kAllGather, .count = 8, .algorithm = "mesh/copy_engine"});
    expect_error(plain.run(trial, Mode::kBlocking), TUTTI_ERROR_UNSUPPORTED, {"need windows"});
  });
}

TEST_CASE("an all-to-all-v whose ends disagree names both lengths, and overruns no registered output") {
  run_native(2, [](const Rank& rank) {
    static const Matrix agreed{{10, 1000}, {10, 10}};
    static const Matrix longer{{10, 3000}, {10, 10}};
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 16};
    const Registration recv{comm, checker.recv()};
    const Trial trial =
        checker.prepare({.collective = kAllToAllV, .algorithm = "mesh", .matrix = rank.index == 0 ? &longer : &agreed});
    expect_error(checker.run(trial, Mode::kBlocking), TUTTI_ERROR_MISMATCH, {"12000", "4000", "rank 0", "rank 1"});
    trial.verify_bounds();
  });
}

TEST_CASE("a rank whose peers give up leaves its staging half done, and learns why") {
  run_native(3, [](const Rank& rank) {
    constexpr std::size_t kLong = 1 << 20;
    static const Matrix agreed{{10, kLong, kLong}, {kLong, 10, 1000}, {kLong, 10, 10}};
    static const Matrix longer{{10, kLong, kLong}, {kLong, 10, 3000}, {kLong, 10, 10}};
    const Comm comm{rank};
    Checker checker{rank, comm, 3 * kLong * sizeof(float)};
    const Trial trial =
        checker.prepare({.collective = kAllToAllV, .algorithm = "mesh", .matrix = rank.index == 1 ? &longer : &agreed});
    expect_error(checker.run(trial, Mode::kBlocking), TUTTI_ERROR_MISMATCH, {"12000", "4000", "rank 1", "rank 2"});
    trial.verify_bounds();
  });
}

TEST_CASE("a call that waits for its peers in one small block names a late one, and one that makes a shorter call") {
  run_native(2, [](const Rank& rank) {
    constexpr std::size_t kCount = 5 << 20;
    for (const bool is_late : {true, false}) {
      const Comm comm{rank, {.timeout_ms = is_late ? 1500 : 0}};
      Checker checker{rank, comm, kCount * sizeof(float)};
      checker.check({.count = 1000, .algorithm = "mesh"});
      const Trial trial = checker.prepare({.count = rank.index == 0 ? kCount : 1000, .algorithm = "mesh"});
      rank.barrier();
      if (!is_late) expect_error(checker.run(trial, Mode::kBlocking), TUTTI_ERROR_MISMATCH, {"5242880", "1000"});
      if (is_late && rank.index == 0)
        expect_error(checker.run(trial, Mode::kBlocking), TUTTI_ERROR_TIMEOUT, {"rank 1"});
      rank.barrier();
    }
  });
}

TEST_CASE("a rank that arrives after its peer has given up writes nothing to that peer's registered output") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = rank.index == 0 ? 1500 : 0}};
    Checker checker{rank, comm, 1 << 16};
    const Registration recv{comm, checker.recv()};
    const Call call{.collective = kAllGather, .count = 1000, .algorithm = "mesh"};
    checker.check(call);
    const Trial trial = checker.prepare(call);
    // The call is on its way, so that no check on the host can stop it.
    const Graph graph{checker.stream(), false,
                      [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
    const std::vector<std::uint8_t> untouched(1 << 16, 0x5a);
    for (const int turn : {0, 1}) {
      if (turn == rank.index) {
        graph.launch(checker.stream());
        checker.stream().synchronize();
        expect_error(tutti_comm_flush(comm), TUTTI_ERROR_TIMEOUT, {"rank 1"});
        expect(comm.failure_text().find("Beware") == std::string::npos, "no warning of a rank that never began");
        checker.recv().store(untouched);
      }
      rank.barrier();
    }
    expect(checker.recv().load<std::uint8_t>(untouched.size()) == untouched, "an untouched output");
  });
}

TEST_SUITE_END();
