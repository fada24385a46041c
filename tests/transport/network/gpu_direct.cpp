// GPU ranks whose UCX takes GPU memory. TUTTI_UCX_LIBRARY must name one with CUDA support.
#include <dlfcn.h>
#include <doctest/doctest.h>
#include <fmt/core.h>

#include "tests/algos/cluster_plans.hpp"
#include "tests/support/exchange.hpp"
#include "tests/support/log_lines.hpp"
#include "tests/support/skip.hpp"
#include "tests/transport/network/traffic.hpp"

using namespace tutti::test;

namespace {

constexpr std::size_t kFloats = 300'001;

World gpus_apart(int ranks) { return {.ranks = ranks, .gpu = true, .processes = true, .machines = ranks}; }

unsigned context_flags() {
  unsigned flags = 0;
  expect_cuda(cuda().context_get_flags(&flags));
  return flags;
}

Traffic traffic_of_a_long_call(const Rank& rank, const CommOptions& options) {
  Comm comm{rank, options};
  {
    Checker checker{rank, comm, 8 * kFloats};
    checker.check({.collective = Collective::kAllToAll, .count = kFloats, .mode = Mode::kStream});
  }
  return Traffic::on_destroying(comm);
}

void expect_direct(const Traffic& traffic, bool direct, Where where = Where::current()) {
  const std::uint64_t least = direct ? 4 * kFloats * 9 / 10 : 0;
  const std::uint64_t most = direct ? 4 * kFloats : 0;
  for (const std::uint64_t bytes : {traffic.sent_uncopied, traffic.received_uncopied})
    expect(bytes >= least && bytes <= most, fmt::format("{} to {} direct bytes, not {}", least, most, bytes), where);
}

template <typename Function>
Function* of_fake_ucx(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(std::getenv("TUTTI_UCX_LIBRARY"), RTLD_NOW), name));
}

void expect_refusal(const Rank& rank, const CommOptions& options, std::initializer_list<std::string_view> words) {
  tutti_comm_t* handle = nullptr;
  const tutti_status_t status = Comm::create(Comm::share_id(rank), rank, options, &handle);
  const Comm comm{handle};
  if (status != TUTTI_OK) return expect_error(status, TUTTI_ERROR_UNSUPPORTED, words);
  expect_error(tutti_barrier(comm, nullptr, nullptr), TUTTI_ERROR_SYSTEM, words);
}

}  // namespace

TEST_SUITE_BEGIN("gpu-direct");

TEST_CASE("payloads stay in GPU memory where both ranks want it, and the context keeps its flags") {
  for (const int direct_ranks : {0, 1, 2}) {
    run_ranks(gpus_apart(2), [direct_ranks](const Rank& rank) {
      constexpr unsigned kBlockingSync = 4;
      expect_cuda(reinterpret_cast<int (*)(unsigned)>(cuda_symbol("cuCtxSetFlags"))(kBlockingSync));
      const unsigned before = context_flags();
      const char* setting = rank.index < direct_ranks ? "1" : "off";
      expect_direct(traffic_of_a_long_call(rank, {.settings = {{"TUTTI_GPU_DIRECT", setting}}}), direct_ranks == 2);
      expect(context_flags() == before, "the caller's flags");
    });
  }
}

TEST_CASE("every variant is exact on payloads in GPU memory, on either side of the length that stays on the host") {
  run_ranks(gpus_apart(3), [](const Rank& rank) {
    Comm comm{rank, {.on_host = rank.index == 2, .settings = {{"TUTTI_GPU_DIRECT", "on"}}}};
    {
      Checker checker{rank, comm, 12 * kFloats, rank.index == 2 ? Memory::kPageable : Memory::kDevice};
      for (int index = 0; index < kCollectiveCount; ++index) {
        const auto count = scaled<std::size_t>(20'001, kFloats, kFloats);
        checker.check_every_variant({.collective = static_cast<Collective>(index), .count = count, .seed = 5U + index});
      }
      for (const std::size_t bytes : {4095, 4096, 4097, 4112, 100'000})
        check_transfers(checker, comm, {{0, 1, bytes}, {1, 2, bytes}, {2, 0, bytes}}, bytes, Mode::kBlocking);
    }
    expect(Traffic::on_destroying(comm).sent_uncopied != 0, "some payloads sent from where they lay");
  });
}

TEST_CASE("a link that outgrows the GPU memory set aside stays in host memory") {
  run_ranks(gpus_apart(2), [](const Rank& rank) {
    const CommOptions options{
        .settings = {{"TUTTI_GPU_DIRECT", "on"}, {"TUTTI_GPU_DIRECT_MIB", rank.index == 0 ? "1" : "64"}}};
    expect_direct(traffic_of_a_long_call(rank, options), rank.index != 0);
  });
}

TEST_CASE("GPU memory that UCX refuses, or keeps no record of, leaves a link in host memory") {
  if (!fake_driver()) return skip("only the fake UCX can be told to refuse");
  for (const char* fault : {"fake_ucx_refuse_gpu_memory", "fake_ucx_keep_no_record"}) {
    run_ranks(gpus_apart(2), [fault](const Rank& rank) {
      const auto set_fault = of_fake_ucx<void(bool)>(fault);
      set_fault(rank.index == 0);
      expect_direct(traffic_of_a_long_call(rank, {.settings = {{"TUTTI_GPU_DIRECT", "on"}}}), rank.index != 0);
      set_fault(false);
    });
  }
}

TEST_CASE("a card may not write GPU memory over a path on which the news of the write could overtake it") {
  if (!fake_driver()) return skip("only the fake UCX tells of its settings");
  run_ranks(gpus_apart(2), [](const Rank& rank) {
    const Comm comm{rank, {.settings = {{"TUTTI_GPU_DIRECT", "on"}}}};
    expect(!of_fake_ucx<bool()>("fake_ucx_has_direct_path")(), "UCX_IB_DIRECT_NIC off");
  });
}

TEST_CASE("a demand for GPU memory is refused by name where UCX has no CUDA support") {
  if (!fake_driver()) return skip("the system's UCX may have CUDA support");
  run_ranks(gpus_apart(2), [](const Rank& rank) {
    expect_refusal(rank, {.settings = {{"TUTTI_GPU_DIRECT", "on"}, {"TUTTI_UCX_LIBRARY", "libucp.so.0"}}},
                   {"TUTTI_GPU_DIRECT", "no CUDA support", "TUTTI_UCX_LIBRARY"});
  });
}

TEST_SUITE_END();

TEST_CASE("over TCP, payloads go through host memory unless GPU memory is demanded" *
          doctest::test_suite("gpu-direct-tcp")) {
  run_ranks(gpus_apart(2), [](const Rank& rank) { expect_direct(traffic_of_a_long_call(rank, {}), false); });
}

TEST_CASE("over RDMA, payloads stay in GPU memory if the GPU orders the card's writes" *
          doctest::test_suite("gpu-direct-rdma")) {
  run_ranks(gpus_apart(2), [](const Rank& rank) {
    int ordering = 0;
    expect_cuda(cuda().device_get_attribute(&ordering, tutti::device::kRdmaWritesOrdering, current_gpu()));
    expect_direct(traffic_of_a_long_call(rank, {}), ordering != 0);
    if (ordering == 0) expect_refusal(rank, {.settings = {{"TUTTI_GPU_DIRECT", "on"}}}, {"TUTTI_GPU_DIRECT", "RDMA"});
  });
}

TEST_CASE("GPU memory that UCX takes but its card cannot map leaves a link in host memory, with a warning" *
          doctest::test_suite("gpu-direct-rdma")) {
  if (!fake_driver()) return skip("only the fake UCX can be told that");
  run_ranks(gpus_apart(2), [](const Rank& rank) {
    const auto set_fault = of_fake_ucx<void(bool)>("fake_ucx_card_lacks_gpu_memory");
    set_fault(rank.index == 0);
    const LogLines warnings;
    expect_direct(traffic_of_a_long_call(rank, {}), rank.index != 0);
    set_fault(false);
    expect(warnings.count({"cannot map GPU memory", "nvidia_peermem"}) == (rank.index == 0 ? 1 : 0), warnings.text());
    expect(warnings.count({"UCX", "rank"}) == 0, "that the card moves payloads: " + warnings.text());
  });
}

TEST_CASE("GPUs are exact on the queues and tiles of a cluster" * doctest::test_suite("gpu-direct-rdma")) {
  if (!long_run()) return skip("it needs TEST_LONG=1");
  run_ranks({.ranks = 4, .gpu = true, .processes = true, .machines = 2, .seconds = 400}, [](const Rank& rank) {
    const Comm comm{rank, {.timeout_ms = 120'000}};
    Checker checker{rank, comm, 2'000'000};
    check_plans_for_clusters(checker, 100'001);
  });
}

TEST_CASE("a rank whose UCX has no CUDA support is sent no GPU memory" * doctest::test_suite("gpu-direct-rdma")) {
  run_ranks(gpus_apart(2), [](const Rank& rank) {
    CommOptions options;
    if (rank.index == 1) options.settings.push_back({"TUTTI_UCX_LIBRARY", "libucp.so.0"});
    expect(traffic_of_a_long_call(rank, options).sent_uncopied == 0, "every payload sent from host memory");
  });
}
