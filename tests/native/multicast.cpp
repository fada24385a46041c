// The multicast module. Where each rank has a GPU with multicast, these tests turn it on; elsewhere they emulate it.
#include "tests/native/native.hpp"
#include "tests/support/log_lines.hpp"

using namespace tutti::test;
using enum Collective;

namespace {

constexpr std::array kMulticastCollectives{kAllReduce, kReduceScatter, kAllGather};

/// Moves the rank to a GPU of its own, if there are enough. Returns whether multicast can then be on.
bool takes_gpu_with_multicast(const Rank& rank) {
  if (gpu_count() < rank.size) return false;
  use_gpu(rank.index);
  int supported = 0;
  cuda().device_get_attribute(&supported, tutti::device::kMulticastSupported, rank.index);
  return supported != 0 && cuda_symbol("cuMulticastCreate") != nullptr;
}

CommOptions with_multicast(const Rank& rank, std::int32_t timeout_ms = 0) {
  return {.timeout_ms = timeout_ms,
          .settings = {{"TUTTI_MULTICAST", takes_gpu_with_multicast(rank) ? "on" : "emulate"}}};
}

template <class Function>
Function* fake_function(const char* name) {
  return reinterpret_cast<Function*>(cuda_symbol(name));
}

void require_fake_switch(const Rank& rank) {
  if (!fake_driver() || !takes_gpu_with_multicast(rank)) skip_world("it needs the fake driver's NVSwitch");
}

Call random_multicast_call(std::uint64_t seed, std::size_t most_bytes) {
  Random random{seed};
  Call call{.collective = kMulticastCollectives.at(seed % 3),
            .dtype = std::array{TUTTI_F32, TUTTI_F16, TUTTI_BF16}.at(seed / 3 % 3),
            .op = seed / 9 % 2 == 0 ? TUTTI_SUM : TUTTI_AVG,
            .algorithm = "multicast",
            .max_blocks = random.below(4U),
            .in_place = random.one_in(2),
            .misaligned = random.one_in(2),
            .mode = random.one_in(2) ? Mode::kStream : Mode::kBlocking,
            .seed = seed};
  if (call.collective == kAllGather && call.op == TUTTI_AVG) call.dtype = TUTTI_U8;
  call.count = random.size(most_bytes / tutti_dtype_size(call.dtype));
  return call;
}

tutti_status_t try_multicast(Checker& checker, Call call = {.count = 1000}) {
  call.algorithm = "multicast";
  return checker.run(checker.prepare(call), Mode::kBlocking);
}

std::string all_reduce_chosen(const Comm& comm, std::uint64_t count) {
  const tutti_call_facts_t facts{
      .struct_size = sizeof facts, .collective = "all_reduce", .count = count, .dtype = TUTTI_F32, .op = TUTTI_SUM};
  tutti_model_t* model = nullptr;
  expect_ok(tutti_model_of_comm(comm, &model));
  std::vector<tutti_candidate_t> candidates(64, {.struct_size = sizeof(tutti_candidate_t)});
  std::uint32_t found = 0;
  expect_ok(tutti_model_candidates(model, &facts, nullptr, candidates.data(), candidates.size(), &found));
  std::string name;
  for (const tutti_candidate_t& candidate : candidates) {
    if (candidate.chosen != 0) name = candidate.algorithm;
  }
  tutti_model_destroy(model);
  return name;
}

}  // namespace

TEST_SUITE_BEGIN("multicast-data");

TEST_CASE("random multicast calls of every type, op, size and alignment that it serves are exact") {
  for (const int ranks : scaled<std::vector<int>>({3, 2}, {8, 3, 2}, {8, 7, 4, 3, 2})) {
    run_native(ranks, [](const Rank& rank) {
      const std::size_t most_bytes = scaled(60'000, 60'000, 1'200'000);
      const Comm comm{rank, with_multicast(rank)};
      Checker checker{rank, comm, most_bytes * rank.size};
      checker.map_without_launch({.count = 1, .algorithm = "multicast"});
      rank.barrier();
      for (const Collective collective : kMulticastCollectives)
        checker.check({.collective = collective, .count = 0, .algorithm = "multicast"});
      for (std::uint64_t seed = 0; seed < scaled(18U, 36U, 180U); ++seed)
        checker.check(random_multicast_call(seed + (std::uint64_t{1800} * rank.size), most_bytes));
    });
  }
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("multicast");

TEST_CASE("multicast calls that go round the staging slots many times are exact") {
  run_native(3, [](const Rank& rank) {
    const std::size_t count = scaled(150'001, 150'001, 5'000'003);
    const Comm comm{rank, with_multicast(rank)};
    Checker checker{rank, comm, count * sizeof(float) * rank.size};
    for (const Collective collective : kMulticastCollectives) {
      for (const bool in_place : {false, true}) {
        checker.check({.collective = collective,
                       .count = collective == kAllReduce ? count * rank.size : count,
                       .dtype = in_place ? TUTTI_F16 : TUTTI_F32,
                       .op = in_place ? TUTTI_AVG : TUTTI_SUM,
                       .algorithm = "multicast",
                       .max_blocks = scaled(2U, 2U, in_place ? 2U : 0U),
                       .in_place = in_place});
      }
    }
    expect(comm.info().device_bytes <= std::size_t{32} << 20U, "staging memory of a fixed size");
  });
}

TEST_CASE("multicast accumulates in 32 bits, and its averages neither overflow nor underflow") {
  run_native(3, [](const Rank& rank) {
    const Comm comm{rank, with_multicast(rank)};
    Buffer buffer{Memory::kDevice, 64};
    const auto reduced = [&](tutti_dtype_t dtype, tutti_op_t op, std::uint16_t own) {
      const tutti_options_t options{.struct_size = sizeof options, .algorithm = "multicast"};
      buffer.store(std::vector{own});
      expect_ok(tutti_all_reduce(comm, buffer.data(), buffer.data(), 1, dtype, op, &options, nullptr));
      return buffer.load<std::uint16_t>(1).front();
    };
    // Each 1 alone is lost when it is added to the middle rank's value, whichever comes first.
    expect(reduced(TUTTI_F16, TUTTI_SUM, rank.index == 1 ? 0x6800 : 0x3c00) == 0x6801, "1 + 2048 + 1 = 2050");
    expect(reduced(TUTTI_BF16, TUTTI_SUM, rank.index == 1 ? 0x4380 : 0x3f80) == 0x4381, "1 + 256 + 1 = 258");
    expect(reduced(TUTTI_F16, TUTTI_AVG, 0x7bff) == 0x7bff, "the largest f16");
    expect(reduced(TUTTI_F16, TUTTI_AVG, 0x0001) == 0x0001, "the smallest f16");
    expect(reduced(TUTTI_BF16, TUTTI_AVG, 0x7f00) == 0x7f00, "a bf16 whose sum is too large");
  });
}

TEST_CASE("a first multicast call may be captured by one rank alone, and its replays mix with direct calls") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, with_multicast(rank)};
    Checker checker{rank, comm, 1 << 18};
    Trial trial = checker.prepare({.count = 50'001, .algorithm = "multicast"});
    const auto start = [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); };
    std::optional<Graph> graph;
    if (rank.index == 1) graph.emplace(checker.stream(), false, start);
    rank.barrier();
    for (std::uint64_t seed = 1; seed < 4; ++seed) {
      trial.refill(seed);
      graph ? graph->launch(checker.stream()) : start();
      expect_ok(tutti_comm_flush(comm));
      trial.verify();
      checker.check({.collective = kAllGather, .count = 5000, .algorithm = "multicast", .seed = seed});
    }
  });
}

TEST_CASE("multicast declines other types and ops and TUTTI_REPRODUCIBLE, and names a different call") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, with_multicast(rank)};
    Checker checker{rank, comm, 1 << 18};
    expect_error(try_multicast(checker, {.count = 8, .dtype = TUTTI_I32}), TUTTI_ERROR_UNSUPPORTED, {"only sums"});
    expect_error(try_multicast(checker, {.count = 8, .op = TUTTI_MAX}), TUTTI_ERROR_UNSUPPORTED, {"only sums"});
    expect_error(try_multicast(checker, {.count = 8, .flags = TUTTI_REPRODUCIBLE}), TUTTI_ERROR_UNSUPPORTED,
                 {"rank order"});
    expect_error(try_multicast(checker, {.count = rank.index == 0 ? 60'000U : 1000U}), TUTTI_ERROR_MISMATCH,
                 {"60000", "1000"});
  });
}

TEST_CASE("a multicast call names a peer that does not come") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, with_multicast(rank, 1500)};
    Checker checker{rank, comm, 1 << 16};
    if (rank.index == 0) expect_error(try_multicast(checker), TUTTI_ERROR_TIMEOUT, {"rank 1"});
    rank.barrier();
  });
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("multicast-setting");

TEST_CASE("multicast is off by default, and says how to turn it on") {
  run_native(2, [](const Rank& rank) {
    static_cast<void>(takes_gpu_with_multicast(rank));
    const Comm comm{rank};
    Checker checker{rank, comm, 1 << 16};
    expect_error(try_multicast(checker), TUTTI_ERROR_UNSUPPORTED, {"TUTTI_MULTICAST=on"});
  });
}

TEST_CASE("multicast's kernels are loaded only if it is turned on") {
  if (!fake_driver()) return skip("only the fake driver counts loads");
  run_native(2, [](const Rank& rank) {
    const auto loads = [] { return fake_function<int(const char*)>("fake_loads")("tutti_multicast_copy"); };
    const int before = loads();
    const Comm off{rank};
    expect(loads() == before, "no load while it is off");
    const Comm on{rank, with_multicast(rank)};
    expect(loads() == before + 1, "one load");
  });
}

TEST_CASE("where multicast is on but cannot be had, the log says so and other algorithms serve") {
  run_native(2, [](const Rank& rank) {
    if (takes_gpu_with_multicast(rank)) use_gpu(0);  // Ranks that share a GPU cannot have it either.
    const LogLines warnings;
    const Comm comm{rank, {.settings = {{"TUTTI_MULTICAST", "1"}, {"TUTTI_SHARED_GPU", "separate"}}}};
    expect(warnings.count({"TUTTI_MULTICAST is on", "NVSwitch"}) == 1, "a warning");
    Checker checker{rank, comm, 1 << 16};
    expect_error(try_multicast(checker), TUTTI_ERROR_UNSUPPORTED, {"NVSwitch", "CUDA 12.1"});
    checker.check({.count = 1000, .algorithm = "multicast", .flags = TUTTI_PREFER});
  });
}

TEST_CASE("ranks that differ in TUTTI_MULTICAST refuse each other") {
  run_native(2, [](const Rank& rank) {
    tutti_comm_t* handle = nullptr;
    const CommOptions options{.settings = {{"TUTTI_MULTICAST", rank.index == 0 ? "off" : "on"}}};
    expect_error(Comm::create(Comm::share_id(rank), rank, options, &handle), TUTTI_ERROR_MISMATCH,
                 {"TUTTI_MULTICAST is off on rank 0", "on on rank 1"});
  });
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("multicast-switch");

TEST_CASE("on a switch of 8 GPUs a long all-reduce chooses multicast, and uses its address unless that is emulated") {
  run_native(8, [](const Rank& rank) {
    require_fake_switch(rank);
    constexpr std::size_t kCount = 8192;
    const auto accesses = fake_function<std::size_t()>("fake_multicast_accesses");
    const auto bindings = fake_function<int()>("fake_multicast_bindings");
    for (const bool is_on : {true, false}) {
      Comm comm{rank, {.settings = {{"TUTTI_MULTICAST", is_on ? "on" : "emulate"}}}};
      const std::size_t before = accesses();
      Checker{rank, comm, kCount * sizeof(float)}.check({.count = kCount, .algorithm = "multicast"});
      // A load and a store for each vector of the rank's part.
      expect(accesses() - before == (is_on ? 2 * kCount / 4 / rank.size : 0), "as many multicast accesses");
      expect(bindings() == (is_on ? 1 : 0), "as many bound parts");
      expect((all_reduce_chosen(comm, 64 << 20) == "multicast/two_shot") == is_on,
             "that only a switch makes it the fastest");
      expect(all_reduce_chosen(comm, 256) != "multicast/two_shot", "another algorithm for a short call");
      for (int turn = 0; turn < rank.size; ++turn) {
        if (turn == rank.index) comm.destroy();
        rank.barrier();
      }
      expect(bindings() == 0, "that nothing is left bound");
    }
  });
}

TEST_CASE("when the driver refuses any step of multicast on one rank, every rank gets the cause and the remedy") {
  run_native(3, [](const Rank& rank) {
    require_fake_switch(rank);
    constexpr auto kRefusals = std::to_array<std::pair<const char*, int>>({{"cuMulticastGetGranularity", 0},
                                                                           {"cuMulticastCreate", 0},
                                                                           {"cuMulticastAddDevice", 2},
                                                                           {"cuMulticastBindMem", 1}});
    for (const auto& [function, victim] : kRefusals) {
      set_activity(function);
      if (rank.index == victim) fake_function<void(const char*)>("fake_refuse_multicast")(function);
      const Comm comm{rank, with_multicast(rank)};
      Checker checker{rank, comm, 1 << 16};
      rank.barrier();
      expect_error(try_multicast(checker), TUTTI_ERROR_DEVICE,
                   {"multicast failed on " + rank_name(victim), "802", "Fabric Manager", "TUTTI_MULTICAST=off"});
      rank.barrier();
    }
    expect(fake_function<int()>("fake_multicast_bindings")() == 0, "that nothing is left bound");
  });
}

TEST_CASE("the fake driver refuses what the rules of multicast forbid") {
  run_native(2, [](const Rank& rank) {
    require_fake_switch(rank);
    using namespace tutti::device;
    std::size_t unit = 0;
    const MulticastProperties pair{.devices = 2};
    expect_cuda(fake_function<Result(std::size_t*, const MulticastProperties*, int)>("cuMulticastGetGranularity")(
        &unit, &pair, kMinimumMulticastGranularity));
    const auto create = fake_function<Result(Allocation*, const MulticastProperties*)>("cuMulticastCreate");
    const auto add = fake_function<Result(Allocation, int)>("cuMulticastAddDevice");
    const auto unbind = fake_function<Result(Allocation, int, std::size_t, std::size_t)>("cuMulticastUnbind");
    Allocation object = 0;
    const auto binds = [&](const AllocationProperties& properties, std::size_t bytes) {
      Allocation memory = 0;
      expect_cuda(cuda().mem_create(&memory, 2 * unit, &properties, 0));
      const Result result = fake_function<std::remove_pointer_t<decltype(Driver::multicast_bind)>>(
          "cuMulticastBindMem")(object, 0, memory, 0, bytes, 0);
      expect_cuda(cuda().mem_release(memory));
      return result == kSuccess;
    };
    const MulticastProperties odd{.devices = 2, .bytes = unit / 2};
    const MulticastProperties whole{.devices = 2, .bytes = unit};
    expect(create(&object, &odd) != kSuccess, "no object below the granularity");
    expect_cuda(create(&object, &whole));
    expect_cuda(add(object, 0));
    expect(add(object, 0) != kSuccess, "no GPU added twice");
    Address address = 0;
    expect_cuda(cuda().mem_address_reserve(&address, unit, unit, 0, 0));
    expect(!binds({}, unit) && cuda().mem_map(address, unit, 0, object, 0) != kSuccess, "no use before all are added");
    expect_cuda(add(object, 1));
    expect(add(object, 2) != kSuccess, "no more GPUs than were announced");
    expect(!binds({.location = 2}, unit), "no memory of another GPU");
    expect(!binds({.handle_types = 0}, unit), "no private memory in a shared object");
    expect(!binds({}, unit / 2) && !binds({}, 2 * unit), "whole pages within the object");
    expect(binds({}, unit), "a binding by the rules");
    expect(unbind(object, 0, 0, 2 * unit) != kSuccess, "no unbinding of another size");
    expect_cuda(unbind(object, 0, 0, unit));
    expect_cuda(cuda().mem_address_free(address, unit));
    expect_cuda(cuda().mem_release(object));
  });
}

TEST_SUITE_END();
