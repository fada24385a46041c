#include <dlfcn.h>
#include <doctest/doctest.h>
#include <tutti/inspect.h>

#include "tests/support/exchange.hpp"

using namespace tutti::test;
namespace device = tutti::device;

namespace {

void run_everything(const Rank& rank, const Comm& comm) {
  const auto count = scaled<std::size_t>(3001, 200'003, 200'003);
  Checker checker{rank, comm, 4 * count * rank.size};
  checker.check_every_variant({.count = count, .mode = Mode::kStream});
  for (int i = 1; i < kCollectiveCount; ++i)
    checker.check({.collective = static_cast<Collective>(i), .count = count, .seed = 100U + i});
  check_transfers(checker, comm, {{0, 1, 4 * count}, {rank.size - 1, 0, 4 * count}, {1, 1, 9}}, 1, Mode::kStream);
}

int slowest_link(const Comm& comm) {
  tutti_model_t* model = nullptr;
  expect_ok(tutti_model_of_comm(comm, &model));
  const int slowest = tutti_model_topology(model)->outer_class;
  expect_ok(tutti_model_destroy(model));
  return slowest;
}

void* find_runtime() {
  for (const char* name :
       {"libcudart.so.13", "libcudart.so.12", "libcudart.so", "/usr/local/cuda/lib64/libcudart.so"}) {
    if (void* runtime = dlopen(name, RTLD_NOW)) return runtime;
  }
  skip_world("no CUDA runtime library");
}

}  // namespace

TEST_SUITE_BEGIN("refusal");

TEST_CASE("with peer access refused the results come through host memory and the context is untouched") {
  run_ranks({.ranks = 3, .gpu = true, .machines = 1}, [](const Rank& rank) {
    const auto before = current_context();
    Comm comm{rank, {.settings = {{"TUTTI_PEER_ACCESS", "off"}}}};
    expect(current_context() == before, "the caller's context after creation");
    const int slowest = slowest_link(comm);
    expect(slowest == TUTTI_LINK_THROUGH_HOST || slowest == TUTTI_LINK_TIME_SLICED, "links through the host");
    run_everything(rank, comm);
    expect(comm.info().host_bytes > comm.info().device_bytes / 8, "queues in host memory");
    comm.destroy();
    expect(current_context() == before, "the caller's context after destroy");
  });
}

TEST_CASE("the caller's last CUDA error is neither set nor cleared") {
  if (fake_driver()) return skip("the CUDA runtime needs the real driver");
  run_ranks({.ranks = 2, .gpu = true, .machines = 1}, [](const Rank& rank) {
    constexpr int kInvalidDevice = 101;
    void* const runtime = find_runtime();
    const auto set_device = reinterpret_cast<int (*)(int)>(dlsym(runtime, "cudaSetDevice"));
    const auto last_error = reinterpret_cast<int (*)()>(dlsym(runtime, "cudaGetLastError"));
    expect(set_device(rank.index == 0 ? 0 : 9999) == (rank.index == 0 ? 0 : kInvalidDevice), "an error on rank 1 only");
    {
      const Comm comm{rank, {.settings = {{"TUTTI_PEER_ACCESS", "off"}}}};
      Checker{rank, comm, 4096, Memory::kPageable}.check({.count = 1000});
    }
    expect(last_error() == (rank.index == 0 ? 0 : kInvalidDevice), "the caller's own last error");
  });
}

TEST_CASE("a thread with no CUDA context can run a GPU rank and still has none") {
  run_ranks({.ranks = 2, .gpu = true, .machines = 1}, [](const Rank& rank) {
    const tutti_id_t id = Comm::share_id(rank);
    Buffer buffer{Memory::kDevice, 4};
    buffer.store<int>({rank.index + 1});
    device::Context context = nullptr;
    expect_cuda(cuda().context_pop(&context));
    const tutti_comm_config_t config{.struct_size = sizeof config, .home = TUTTI_HOME_DEVICE, .timeout_ms = 20'000};
    tutti_comm_t* handle = nullptr;
    expect_ok(tutti_comm_create(&id, rank.index, rank.size, &config, &handle));
    Comm comm{handle};
    expect_ok(tutti_all_reduce(comm, buffer.data(), buffer.data(), 1, TUTTI_I32, TUTTI_SUM, nullptr, nullptr));
    comm.destroy();
    expect(current_context() == nullptr, "no context");
    expect_cuda(cuda().context_push(context));
    expect(buffer.load<int>(1)[0] == 3, "the sum");
  });
}

TEST_SUITE_END();

TEST_CASE("ranks on pretend machines send their bytes over the network" * doctest::test_suite("machines")) {
  run_ranks({.ranks = 4, .machines = 2}, [](const Rank& rank) {
    const Comm comm{rank};
    expect(comm.info().machine_count == 2, "two machines");
    run_everything(rank, comm);
    const tutti_comm_info_t info = comm.info();
    expect(info.network_bytes_sent > 12'000 && info.network_bytes_received > 12'000, "traffic on the network");
  });
}
