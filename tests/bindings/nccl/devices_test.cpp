// The shim on the driver that TUTTI_CUDA_DRIVER names, which has two GPUs.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "tests/bindings/nccl/ranks.hpp"
#include "tests/support/driver_constants.hpp"
#include "tests/support/process.hpp"

using namespace tutti::test;

namespace {

template <typename... Arguments>
void driver_call(const char* name, Arguments... arguments) {
  const char* path = std::getenv("TUTTI_CUDA_DRIVER");
  REQUIRE_MESSAGE(path != nullptr, "run this through meson test");
  static void* const driver = ::dlopen(path, RTLD_NOW);
  void* function = ::dlsym(driver, name);
  INFO(std::string{name});
  REQUIRE(function != nullptr);
  REQUIRE(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == tutti::device::kSuccess);
}

/// Does what cudaSetDevice() does, for a scope.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device) {
    driver_call("cuInit", kNoDriverFlags);
    driver_call("cuDevicePrimaryCtxRetain", &context_, device);
    driver_call("cuCtxPushCurrent_v2", context_);
  }
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice() { driver_call("cuCtxPopCurrent_v2", &context_); }

 private:
  void* context_ = nullptr;
};

/// A rank's stream, and its floats from ncclMemAlloc().
struct GpuRank {
  static constexpr std::size_t kCount = 1 << 18;
  static constexpr std::size_t kBytes = kCount * sizeof(float);

  GpuRank(int ordinal, float value) : device{ordinal} {
    const CurrentDevice current{device};
    REQUIRE_NCCL(ncclMemAlloc(&data, kBytes));
    driver_call("cuStreamCreateWithPriority", &stream, tutti::device::kStreamNonBlocking, kDefaultStreamPriority);
    const std::vector<float> values(kCount, value);
    copy(data, values.data());
  }
  GpuRank(const GpuRank&) = delete;
  GpuRank& operator=(const GpuRank&) = delete;
  ~GpuRank() {
    driver_call("cuStreamDestroy_v2", stream);
    ncclMemFree(data);
  }

  void copy(void* to, const void* from) const {
    const CurrentDevice current{device};
    driver_call("cuMemcpyAsync", to, from, kBytes, stream);
    driver_call("cuStreamSynchronize", stream);
  }
  [[nodiscard]] bool holds_only(float value) const {
    std::vector<float> values(kCount);
    copy(values.data(), data);
    return std::cmp_equal(std::count(values.begin(), values.end(), value), kCount);
  }
  void all_reduce(ncclComm_t comm, std::size_t count = kCount) const {
    ncclAllReduce(data, data, count, ncclFloat32, ncclSum, comm, stream);
  }

  int device;
  void* data = nullptr;
  void* stream = nullptr;
};

int device_of_new_rank() {
  ncclUniqueId id{};
  ncclComm_t comm = nullptr;
  int device = -1;
  REQUIRE_NCCL(ncclGetUniqueId(&id));
  REQUIRE_NCCL(ncclCommInitRank(&comm, 1, id, 0));
  REQUIRE_NCCL(ncclCommCuDevice(comm, &device));
  REQUIRE_NCCL(ncclCommDestroy(comm));
  return device;
}

}  // namespace

TEST_CASE("a rank's home is the current device, or device 0 on a thread without a context") {
  CHECK(device_of_new_rank() == 0);
  const CurrentDevice current{1};
  CHECK(device_of_new_rank() == 1);
}

TEST_CASE("destroy lets the enqueued calls of ranks on one GPU finish") {
  const std::array<GpuRank, 2> gpus{GpuRank{0, 1}, GpuRank{0, 2}};
  {
    const std::array devices{0, 0};
    NcclRanks ranks{2, devices.data()};
    for (int round = 0; round < 4; ++round) {
      REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) { gpus.at(r).all_reduce(comm); }));
    }
  }
  CHECK(gpus[1].holds_only(24));
}

TEST_CASE("symmetric windows allow zero-copy, but for an all-to-all in place") {
  const ScopedVariable preferred{"NCCL_ALGO", "allreduce:direct/zero_copy;alltoall:alltoallv/zero_copy"};
  const std::array<GpuRank, 2> gpus{GpuRank{0, 1}, GpuRank{1, 2}};
  NcclRanks ranks{2};
  const auto zero_copy = [&] { return last_algorithm(ranks.comms[0]).find("zero_copy") != std::string::npos; };
  const auto sum = [&](int r, ncclComm_t comm) { gpus.at(r).all_reduce(comm); };
  REQUIRE_NCCL(ranks.grouped(sum));
  CHECK_FALSE(zero_copy());

  std::array<ncclWindow_t, 2> windows{};
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    ncclCommWindowRegister(comm, gpus.at(r).data, GpuRank::kBytes, &windows.at(r), tutti::nccl::kSymmetricWindow);
  }));
  REQUIRE_NCCL(ranks.grouped(sum));
  CHECK(zero_copy());
  REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
    ncclAlltoAll(gpus.at(r).data, gpus.at(r).data, GpuRank::kCount / 2, ncclFloat32, comm, gpus.at(r).stream);
  }));
  CHECK_FALSE(zero_copy());
  CHECK(gpus[0].holds_only(6));
}

TEST_CASE("a call's config caps its blocks, and the memory held is reported") {
  const std::array<GpuRank, 2> gpus{GpuRank{0, 1}, GpuRank{1, 2}};
  NcclRanks ranks{2};
  const auto blocks_with = [&](const ncclCollConfig_t& config) {
    REQUIRE_NCCL(ranks.grouped([&](int r, ncclComm_t comm) {
      const GpuRank& gpu = gpus.at(r);
      ncclAllReduceConfig(gpu.data, gpu.data, GpuRank::kCount, ncclFloat32, ncclSum, comm, gpu.stream, &config);
    }));
    tutti_call_info_t call{.struct_size = sizeof call};
    REQUIRE(tutti_comm_last_call(tutti_comm_of(ranks.comms[0]), &call) == TUTTI_OK);
    return call.channels;
  };
  CHECK(blocks_with({}) > 1);
  CHECK(blocks_with({.maxCTAs = 1}) == 1);
  CHECK(gpus[0].holds_only(6));

  std::uint64_t bytes = 0;
  REQUIRE_NCCL(ncclCommMemStats(ranks.comms[0], ncclStatGpuMemTotal, &bytes));
  CHECK(bytes > 0);
  REQUIRE_NCCL(ncclCommMemStats(ranks.comms[0], ncclStatGpuMemSuspend, &bytes));
  CHECK(bytes == 0);
}

TEST_CASE("a call's launch event follows the earlier work of its stream") {
  const GpuRank gpu{0, 1};
  NcclRanks ranks{1};
  const CurrentDevice current{0};
  void* event = nullptr;
  driver_call("cuEventCreate", &event, tutti::device::kEventNoTiming);
  std::atomic<bool> earlier_work_done{false};
  void (*work)(void*) = [](void* done) {
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    *static_cast<std::atomic<bool>*>(done) = true;
  };
  driver_call("cuLaunchHostFunc", gpu.stream, work, &earlier_work_done);
  const ncclCollConfig_t config{.launchCompletionEvent = event};
  REQUIRE_NCCL(ncclBroadcastConfig(gpu.data, gpu.data, 1, ncclFloat32, 0, ranks.comms[0], gpu.stream, &config));
  driver_call("cuEventSynchronize", event);
  CHECK(earlier_work_done);
  driver_call("cuStreamSynchronize", gpu.stream);
  driver_call("cuEventDestroy_v2", event);
}

TEST_CASE("a mismatch that a kernel finds is an asynchronous error whose text names both counts") {
  const std::array<GpuRank, 2> gpus{GpuRank{0, 1}, GpuRank{1, 2}};
  NcclRanks ranks{2};
  // The kernels may be quick enough for the end of the group to fail already.
  const ncclResult_t ended = ranks.grouped([&](int r, ncclComm_t comm) { gpus.at(r).all_reduce(comm, 4096 + 2 * r); });
  CHECK((ended == ncclSuccess || ended == ncclInvalidUsage));
  CHECK(state_after(ncclSuccess, ranks.comms[0]) == ncclInvalidUsage);
  CHECK(last_error_has("4096"));
  CHECK(last_error_has("4098"));
  CHECK(ncclCommFinalize(ranks.comms[1]) == ncclInvalidUsage);
}
