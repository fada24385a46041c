#include <dlfcn.h>
#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <cstdlib>
#include <span>

#include "algos/common/module.hpp"
#include "tests/support/checker.hpp"
#include "tests/support/cuda.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/skip.hpp"

using namespace tutti::test;
namespace algos = tutti::algos;

namespace {

/// At two steps a part, the program is twice as long as a block's shared memory.
constexpr int kPartsOfLongProgram = 900;

algos::Cost cost_of_long_program(const algos::Setup& setup, double bytes) {
  const int link = setup.topology.outer_class;
  return {.parts = kPartsOfLongProgram,
          .links = 1,
          .messages = kPartsOfLongProgram,
          .hops = {link, 1},
          .bytes = {link, bytes}};
}

/// An all-reduce of two ranks.
void write_long_program(const algos::Setup& setup, int rank, const algos::PlanWriter& plan) {
  const tutti_operand_t theirs = setup.route().from(1 - rank);
  plan.add_channel();
  for (int part = 0; part < kPartsOfLongProgram; ++part) {
    plan.add_step({.part = part}, {algos::input()}, {setup.route().to(1 - rank)});
    plan.add_step({.part = part},
                  rank == 0 ? algos::Operands{algos::input(), theirs} : algos::Operands{theirs, algos::input()},
                  {algos::output()});
  }
}

/// Those of `ring`. A build without CUDA has none, and then any will do for the fake driver.
std::span<const tutti_kernel_t> specialised_kernels() {
  static constexpr tutti_kernel_t kPretended{sizeof(tutti_kernel_t), TUTTI_F32, TUTTI_SUM, 0, nullptr, "pretended", ""};
  void* ring = dlopen(fmt::format("{}/algos/ring.so", build_folder()).c_str(), RTLD_NOW);
  expect(ring != nullptr, "the module `ring`");
  const auto entry = reinterpret_cast<decltype(&tutti_module_entry)>(dlsym(ring, "tutti_module_entry"));
  const tutti_module_t& table = *entry(TUTTI_MODULE_ABI);
  return table.kernel_count != 0 ? std::span{table.kernels, table.kernel_count} : std::span{&kPretended, 1};
}

}  // namespace

TEST_SUITE_BEGIN("long-programs");

TEST_CASE("a program that exceeds shared memory is exact, and keeps its module's kernel") {
  if (!gpu_by_default()) return skip("kernels need TEST_HOME=gpu");
  run_ranks({2}, [](const Rank& rank) {
    static const algos::Module module{
        "long",
        std::array{algos::Variant{"all_reduce", "only", {cost_of_long_program, write_long_program}, algos::kBulk}},
        specialised_kernels()};
    tutti_registry_t* registry = nullptr;
    expect_ok(tutti_registry_create(0, &registry));
    expect_ok(tutti_registry_add_module(registry, module.table()));
    const Comm comm{rank, {.registry = registry}};
    expect_ok(tutti_registry_destroy(registry));
    const std::size_t count = scaled(100'003, 100'003, 4'000'003);
    Checker checker{rank, comm, 4 * count};

    // Only the fake driver tells what was launched. A kernel of ABI 1 needs all of its program in its workspace.
    const auto launches = reinterpret_cast<int (*)(const char*)>(cuda_symbol("fake_launches"));
    const int before = launches != nullptr ? launches("tutti_generic") : 0;
    checker.check({.count = count, .algorithm = "long"});
    if (launches != nullptr) {
      expect((launches("tutti_generic") > before) == (std::getenv("FAKE_KERNEL_V1") != nullptr),
             "the generic kernel only in place of one of ABI 1");
    }
    rank.barrier();
    checker.check({.count = count, .op = TUTTI_AVG, .algorithm = "long", .in_place = true, .seed = 1});
  });
}

TEST_SUITE_END();
