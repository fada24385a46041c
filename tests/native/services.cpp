// What the library does for a native variant, as the module "probe" sees it.
#include "tests/native/native.hpp"

using namespace tutti::test;
using enum Collective;

namespace {

tutti_status_t run_with_fault(const Comm& comm, Checker& checker, const char* algorithm, const char* fault) {
  const tutti_param_t param{"fault", fault};
  tutti_options_t options = checker.options();
  options.params = &param;
  options.param_count = 1;
  return checker.prepare({.count = 10, .algorithm = algorithm}).start(comm, options, nullptr);
}

}  // namespace

TEST_SUITE_BEGIN("services");

TEST_CASE("native variants serve every kind of memory, and the library stages what peers cannot reach") {
  run_native(3, [](const Rank& rank) {
    const Comm comm{rank, {.registry = registry_with_probe()}};
    std::uint64_t seed = 0;
    for (const Memory kind :
         {Memory::kDevice, Memory::kPageable, Memory::kPinned, Memory::kManaged, Memory::kDeviceWindow}) {
      Checker checker{rank, comm, 1 << 16, kind};
      for (const char* algorithm : {"probe/signalled", "probe/pulled", "probe/pushed", "packet"}) {
        const Collective collective = algorithm == std::string_view{"probe/pushed"} ? kAllGather : kAllReduce;
        for (const bool in_place : {false, true})
          checker.check({.collective = collective,
                         .count = 1001,
                         .algorithm = algorithm,
                         .in_place = in_place,
                         .misaligned = true,
                         .seed = ++seed});
        checker.check({.collective = collective, .count = 0, .algorithm = algorithm, .mode = Mode::kRequest});
      }
      rank.barrier();
    }
  });
}

TEST_CASE("the library stages only what is not registered, and keeps an output apart from an input that peers read") {
  run_native(3, [](const Rank& rank) {
    const Comm comm{rank, {.registry = registry_with_probe()}};
    Checker checker{rank, comm, 1 << 16};
    const bool registers = rank.index != 1;
    const Registration send{comm, checker.send(), registers};
    const Registration recv{comm, checker.recv(), registers};
    checker.check({.count = 1001, .algorithm = "probe/pulled", .misaligned = true, .seed = 1});
    checker.check({.collective = kAllGather, .count = 1001, .algorithm = "probe/pushed", .in_place = true, .seed = 2});
    expect(comm.info().buffers_staged == (registers ? 0U : 2U), "no staging of registered buffers");
    checker.check({.count = 1001, .algorithm = "probe/pulled", .in_place = true, .seed = 3});
    expect(comm.info().buffers_staged == (registers ? 1U : 3U),
           "a staged input for a kernel that cannot work in place");
  });
}

TEST_CASE("a replay fails with the cause if its buffer was deregistered and its variant cannot stage") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.registry = registry_with_probe()}};
    Checker checker{rank, comm, 1 << 16};
    std::optional<Registration> send{std::in_place, comm, checker.send()};
    const Trial trial = checker.prepare({.count = 1000, .algorithm = "probe/pulled"});
    const Graph graph{checker.stream(), false,
                      [&] { expect_ok(trial.start(comm, checker.options(Mode::kStream), nullptr)); }};
    if (rank.index == 1) send.reset();
    rank.barrier();
    graph.launch(checker.stream());
    expect_sticky_failure(comm, now_ms(), TUTTI_ERROR_DEVICE, {"rank 1 has deregistered", "capture the graph again"});
    rank.barrier();
  });
}

TEST_CASE("a graph keeps its staging area when a longer call outgrows it") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.registry = registry_with_probe()}};
    Checker small{rank, comm, 4096};
    Checker large{rank, comm, 3 << 20};
    Trial trial = small.prepare({.count = 1000, .algorithm = "probe/pulled"});
    const Graph graph{small.stream(), false,
                      [&] { expect_ok(trial.start(comm, small.options(Mode::kStream), nullptr)); }};
    large.check({.count = 600'000, .algorithm = "probe/pulled"});
    trial.refill(1);
    graph.launch(small.stream());
    expect_ok(tutti_comm_flush(comm));
    trial.verify();
  });
}

TEST_CASE("a native variant keeps to the caller's cap, and is offered no prescale factor") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.registry = registry_with_probe()}};
    Checker checker{rank, comm, 1 << 16};
    for (const std::uint32_t cap : {0, 2}) {
      checker.check({.count = 5000, .algorithm = "probe/pulled", .max_blocks = cap});
      expect(comm.last_call().channels == (cap == 0 ? 3 : cap), "the lanes that it asked for, within the cap");
    }
    const Trial trial = checker.prepare({.count = 8, .algorithm = "probe", .prescale = true});
    expect_error(checker.run(trial, Mode::kBlocking), TUTTI_ERROR_UNSUPPORTED, {"prescale"});
  });
}

TEST_CASE("a fault in enqueue fails every rank with its cause, even if the module ignores it") {
  run_native(2, [](const Rank& rank) {
    for (const auto& [fault, cause] : {std::pair{"gives_up", "the module gave up"}, {"ignores_error", "0 lanes"}}) {
      const Comm comm{rank, {.registry = registry_with_probe()}};
      Checker checker{rank, comm, 4096};
      rank.barrier();
      const std::int64_t start = now_ms();
      if (rank.index == 1)
        expect_error(run_with_fault(comm, checker, "probe/signalled", fault), TUTTI_ERROR_DEVICE, {cause});
      expect_sticky_failure(comm, start, TUTTI_ERROR_DEVICE, {"probe/signalled", "rank 1", cause});
      rank.barrier();
    }
  });
}

TEST_CASE("a failure warns that a peer may still write a window") {
  run_native(2, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = 700, .registry = registry_with_probe()}};
    Checker checker{rank, comm, 4096, Memory::kDeviceWindow};
    const Call call{.collective = kAllGather, .count = 10, .algorithm = "probe/pushed"};
    checker.check(call);
    if (rank.index == 0)
      expect_error(checker.run(checker.prepare(call), Mode::kBlocking), TUTTI_ERROR_TIMEOUT, {"rank 1", "may still"});
    rank.barrier();
  });
}

TEST_CASE("a composite runs anywhere, as the collectives that it names") {
  for (const int ranks : {1, 3}) {
    run_ranks({ranks}, [](const Rank& rank) {
      const Comm comm{rank, {.registry = registry_with_probe()}};
      Checker checker{rank, comm, 1 << 16};
      for (const Mode mode : {Mode::kBlocking, Mode::kRequest, Mode::kStream}) {
        checker.check(
            {.count = 1001, .dtype = TUTTI_I16, .op = TUTTI_MAX, .algorithm = "probe/composed", .mode = mode});
        checker.check({.count = 9000, .algorithm = "probe/composed", .in_place = true, .mode = mode});
      }
      expect_error(run_with_fault(comm, checker, "probe/composed", "wrong_service"), TUTTI_ERROR_MODULE,
                   {"a composite has only"});
      expect_error(run_with_fault(comm, checker, "probe/composed", "nothing"), TUTTI_ERROR_MODULE, {"no collective"});
      checker.check({.count = 10});
    });
  }
}

TEST_CASE("a table whose native variants break a rule is refused with the cause") {
  run_ranks({.ranks = 1, .gpu = false, .processes = false}, [](const Rank& /*rank*/) {
    constexpr std::uint32_t kNative = TUTTI_VARIANT_OWN_LAUNCH;
    tutti_registry_t* registry = nullptr;
    expect_ok(tutti_registry_create(TUTTI_REGISTRY_EMPTY, &registry));
    tutti_variant_t variant{sizeof variant, 0, "only", "all_reduce"};
    tutti_module_t table{.struct_size = sizeof table,
                         .abi_version = TUTTI_MODULE_ABI,
                         .kernel_abi_version = TUTTI_KERNEL_ABI,
                         .name = "wrong",
                         .variants = &variant,
                         .variant_count = 1};
    table.estimate = [](void*, std::uint32_t, const tutti_topology_t*, const tutti_call_facts_t*, tutti_estimate_t*) {};
    for (const auto& [flags, cause] : std::initializer_list<std::pair<std::uint32_t, const char*>>{
             {kNative, "`enqueue`"},
             {TUTTI_VARIANT_NARROWS, "add TUTTI_VARIANT_OWN_LAUNCH"},
             {kNative | TUTTI_VARIANT_OWN_STEPS, "no steps"},
             {kNative | TUTTI_VARIANT_COMPOSITE | TUTTI_VARIANT_PEER_SEND, "launches nothing"},
             {kNative | TUTTI_VARIANT_BATCHES | TUTTI_VARIANT_PEER_RECV, "both batches"},
             {2 * TUTTI_VARIANT_ON_HOST, "upgrade"}}) {
      variant.flags = flags;
      expect_error(tutti_registry_add_module(registry, &table), TUTTI_ERROR_MODULE, {cause});
    }
    for (const std::uint32_t flag : {TUTTI_VARIANT_COMPOSITE, TUTTI_VARIANT_BATCHES, TUTTI_VARIANT_PEER_SEND}) {
      variant = {sizeof variant, kNative | flag, "only", "all_to_all_v"};
      expect_error(tutti_registry_add_module(registry, &table), TUTTI_ERROR_MODULE, {"equal length"});
    }
    expect_ok(tutti_registry_destroy(registry));
  });
}

TEST_SUITE_END();
