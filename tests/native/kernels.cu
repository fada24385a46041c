// Kernels that use each primitive of <tutti/device.cuh>. The fake driver runs this source too.
#include <tutti/device.cuh>

#include "parameters.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are shared memory.
namespace tutti::test::native {
namespace {

/// Waits with none of the library's help, for a time that no test outlasts or for a short one.
__device__ void wait_unwatched(const std::uint64_t* counter, std::uint64_t value, Fault fault) {
  using namespace kit;
  const std::uint64_t end = nanoseconds() + (fault == Fault::kDeaf ? 30'000'000'000 : 150'000'000);
  while (load_acquire(reinterpret_cast<std::uint64_t>(counter)) < value && nanoseconds() < end) {
  }
}

}  // namespace

/// Each rank puts its input in every rank's slot, and signals.
extern "C" __global__ void test_signalled_sum(const __grid_constant__ Sum sum) {
  const tutti_device_call_t& call = sum.device;
  const bool unwatched = sum.fault == Fault::kDeaf || sum.fault == Fault::kImpatient;
  tutti_device_call_t shown = call;
  if (sum.fault == Fault::kUnsigned) shown.signature = 0;
  gpu::Barrier barrier{shown, sum.mailbox, 0};
  if (!unwatched && sum.fault != Fault::kReplay && !barrier.sync<gpu::Ordering::kArrival>()) return;

  const std::uint64_t number = sum.fault == Fault::kReplay ? sum.calls_on_host : *sum.calls + 1;
  const auto counters = [&](std::int32_t owner) { return gpu::peer_pointer<std::uint64_t>(sum.memory, owner); };
  const auto slot = [&](std::int32_t owner, std::int32_t sender) {
    return reinterpret_cast<float*>(counters(owner) + kMostRanks) +
           (((number % 2 * kMostRanks) + sender) * kSlotElements);
  };
  const float* send =
      sum.send - (sum.fault == Fault::kAlignment ? reinterpret_cast<std::uintptr_t>(sum.send) % 16 / 4 : 0);
  for (std::uint64_t i = threadIdx.x; sum.fault == Fault::kInPlace && i < sum.count; i += kThreads) sum.recv[i] = 0;
  __syncthreads();
  for (std::int32_t peer = 0; peer < call.rank_count; ++peer) {
    gpu::put(slot(peer, call.rank), send, sum.count * sizeof(float));
    if (threadIdx.x == 0) gpu::signal(counters(peer) + call.rank, number);
  }
  bool ok = true;
  if (const auto peer = static_cast<std::int32_t>(threadIdx.x); peer < call.rank_count && unwatched) {
    wait_unwatched(counters(call.rank) + peer, number, sum.fault);
  } else if (peer < call.rank_count) {
    ok = gpu::wait(call, peer, counters(call.rank) + peer, number);
  }
  if (__syncthreads_and(static_cast<int>(ok)) == 0) return;

  for (std::uint64_t i = threadIdx.x; i < sum.count; i += kThreads) {
    float total = slot(call.rank, 0)[i];
    for (std::int32_t peer = 1; peer < call.rank_count; ++peer) total += slot(call.rank, peer)[i];
    sum.recv[i] = total;
  }
  if (threadIdx.x != 0) return;
  *sum.calls = number;
  if (sum.fault == Fault::kOverrun && sum.count % 4 != 0) sum.recv[sum.count] = 0;
  if (sum.fault == Fault::kUnderrun && reinterpret_cast<std::uintptr_t>(sum.recv) % 16 != 0) sum.recv[-1] = 0;
}

/// Each rank reads every input where it is.
extern "C" __global__ void test_pulled_sum(const __grid_constant__ Sum sum) {
  __shared__ const float* inputs[kMostRanks];
  gpu::Barrier barrier{sum.device, sum.mailbox, blockIdx.x};
  if (!barrier.open(sum.peers, inputs)) return;
  for (std::uint64_t i = (blockIdx.x * kThreads) + threadIdx.x; i < sum.count;
       i += std::uint64_t{gridDim.x} * kThreads) {
    float total = inputs[0][i];
    for (std::int32_t peer = 1; peer < sum.device.rank_count; ++peer) total += inputs[peer][i];
    sum.recv[i] = total;
  }
  barrier.close<gpu::Ordering::kArrival>();
}

/// Each rank writes its input to every output.
extern "C" __global__ void test_pushed_gather(const __grid_constant__ Sum sum) {
  __shared__ float* outputs[kMostRanks];
  gpu::Barrier barrier{sum.device, sum.mailbox, 0};
  if (!barrier.open(sum.peers, outputs)) return;
  for (std::int32_t peer = 0; peer < sum.device.rank_count; ++peer)
    gpu::put(outputs[peer] + (sum.device.rank * sum.count), sum.send, sum.count * sizeof(float));
  barrier.close();
}

extern "C" __global__ void test_rounds(const __grid_constant__ Rounds work) {
  gpu::Mailbox box{work.device, work.mailbox, 0};
  for (std::uint32_t round = 0; round < work.rounds; ++round) {
    for (std::uint32_t i = threadIdx.x; i < work.used; i += blockDim.x) {
      for (std::int32_t peer = 0; peer < work.device.rank_count; ++peer)
        box.send(peer, i, work.word + work.device.rank);
    }
    for (std::uint32_t i = threadIdx.x; i < work.used; i += blockDim.x) {
      std::uint64_t sum = 0;
      for (std::int32_t peer = 0; peer < work.device.rank_count; ++peer) sum += box.receive(peer, i);
      work.sum[i] = sum;
    }
    if (!box.advance(work.length)) return;
  }
}

extern "C" __global__ void test_meet(const __grid_constant__ Rounds work) {
  gpu::Barrier barrier{work.device, work.mailbox, 0};
  work.sum[threadIdx.x] = barrier.sync() ? 1 : 0;
}

extern "C" __global__ void test_idle(const __grid_constant__ Rounds /*work*/) { gpu::await_stream(); }

}  // namespace tutti::test::native
// NOLINTEND(modernize-avoid-c-arrays)
