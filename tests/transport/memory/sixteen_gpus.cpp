// Whole communicators on a fake machine of 16 GPUs that all reach each other over PCIe, with 8 peer slots each.
#include <doctest/doctest.h>

#include <cstdlib>

#include "tests/fake_driver/fake.hpp"
#include "tests/support/checker.hpp"

namespace tutti::test {
namespace {

constexpr int kGpus = 16;
constexpr World kSixteen{.ranks = kGpus, .gpu = true, .processes = false, .machines = 1, .seconds = 300};

template <typename Hook>
Hook hook(const char* name) {
  return reinterpret_cast<Hook>(cuda_symbol(name));
}
#define FAKE(function) hook<decltype(&fake::function)>(#function)

void use_sixteen_fake_gpus() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no rank runs yet.
  if (fake_driver() && std::getenv("FAKE_GPUS") != nullptr) return;
  setenv("TUTTI_CUDA_DRIVER", (executable_folder() + "/../../fake_driver/libfake_cuda.so").c_str(), 1);
  setenv("FAKE_GPUS", "16", 1);
  unsetenv("CUDA_VISIBLE_DEVICES");
  // NOLINTEND(concurrency-mt-unsafe)
}

/// The algorithm that an all-reduce of `bytes` would run.
std::string choice_for(const Comm& comm, std::uint64_t bytes) {
  tutti_model_t* model = nullptr;
  expect_ok(tutti_model_of_comm(comm, &model));
  const tutti_topology_t& topology = *tutti_model_topology(model);
  expect(topology.island_count == 2 && topology.island_start[1] == 8, "two islands of 8");
  const tutti_call_facts_t call{
      .struct_size = sizeof call, .collective = "all_reduce", .count = bytes / 4, .dtype = TUTTI_F32, .op = TUTTI_SUM};
  tutti_candidate_t cheapest{.struct_size = sizeof cheapest};
  std::uint32_t count = 0;
  expect_ok(tutti_model_candidates(model, &call, nullptr, &cheapest, 1, &count));
  std::string name = cheapest.algorithm;
  expect_ok(tutti_model_destroy(model));
  return name;
}

}  // namespace

TEST_CASE("16 GPUs form two islands unasked, stay in budget over two communicators, and return their slots") {
  use_sixteen_fake_gpus();
  run_ranks(kSixteen, [](const Rank& rank) {
    use_gpu(rank.index);
    const int refusals = FAKE(fake_peer_refusals)();
    {
      const Comm first{rank, {.max_channels = 1}};
      const Comm second{rank, {.max_channels = 1}};
      const std::string choice = choice_for(first, 64U << 20U);
      expect_words(choice, {"hierarchical"});
      char* report = nullptr;
      expect_ok(tutti_describe_comm(first, &report));
      expect_words(report, {R"("fallbacks":[])", R"("nvswitch":false)", R"("nvlink":450.0,"pcie":64.0)"});
      tutti_text_free(report);
      Checker{rank, first, 40'000}.check({.count = 10'000, .algorithm = choice});
      Checker{rank, second, 40'000}.check({.collective = Collective::kAllToAll, .count = 500, .mode = Mode::kStream});
      rank.barrier();
      expect(FAKE(fake_peer_slots_used)(rank.index) == 8, "all slots in use");
      expect(FAKE(fake_peer_refusals)() == refusals, "the budget kept the driver from having to refuse");
      rank.barrier();
    }
    rank.barrier();
    expect(FAKE(fake_peer_slots_used)(rank.index) == 0, "slots back after destroy");
  });
}

// Last, since the process remembers what the driver refused.
TEST_CASE("with slots held by another library, results are right and the context is untouched (nccl#51)") {
  use_sixteen_fake_gpus();
  run_ranks(kSixteen, [](const Rank& rank) {
    use_gpu(rank.index);
    const auto before = current_context();
    FAKE(fake_hold_peer_slots)(rank.index, rank.index % 4 == 0 ? 5 : 0);
    const Comm comm{rank, {.max_channels = 1}};
    Checker checker{rank, comm, 40'000};
    checker.check({.count = 10'000, .algorithm = "hierarchical"});
    checker.check({.collective = Collective::kAllToAll, .count = 500});
    rank.barrier();
    expect(FAKE(fake_peer_refusals)() > 0, "refusals by the driver");
    expect(FAKE(fake_peer_slots_used)(rank.index) >= 3, "the other links still on peer access");
    expect(current_context() == before, "the caller's context");
    rank.barrier();
  });
}

}  // namespace tutti::test
