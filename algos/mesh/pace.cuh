/// @file
/// The counters by which a lane keeps pace with its peers. One warp tends them, so that its fences and waits run beside
/// the others' work.
#pragma once

#include <tutti/device.cuh>

#include "warps.cuh"

namespace tutti::algos::mesh {

/// A lane's counter at each peer holds the calls that it has finished in its upper half. In a call, the lower half is 1
/// plus the steps that it has made. So ranks need not make equally many: one that has finished has passed them all.
class Pace {
 public:
  /// Only the threads of the warp that keeps_pace() may use it.
  __device__ __forceinline__ Pace(const Call& call, std::uint32_t lane)
      : call_{call},
        lane_{lane},
        start_{keeps_pace() ? *static_cast<volatile std::uint64_t*>(counter(rank(), rank())) : 0} {}

  /// Says that this rank may use the peers' buffers from now on. Returns false if the call has failed.
  [[nodiscard]] __device__ __forceinline__ bool enter() const {
#pragma unroll 1
    for (std::int32_t peer = first_peer(); peer < ranks(); peer += kWarp) {
      if (peer != rank()) post(peer, start_ + 1);
    }
    return await([](std::int32_t) { return true; }, start_);
  }

  /// Publishes the block's first `steps` steps to the peers that are `coupled` with it, or with null to all.
  __device__ __forceinline__ void publish(std::uint32_t steps, const bool* coupled) const {
#pragma unroll 1
    for (std::int32_t peer = first_peer(); peer < ranks(); peer += kWarp) {
      if (coupled != nullptr ? coupled[peer] : peer != rank()) gpu::signal(counter(peer, rank()), start_ + 1 + steps);
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool await_steps(std::uint32_t steps, const bool* coupled) const {
    return await([&](std::int32_t peer) { return coupled[peer]; }, start_ + 1 + steps);
  }

  /// Waits until all peers are done with this rank's buffers and staging memory.
  /// A lane that wrote nothing for them needs no fence.
  [[nodiscard]] __device__ __forceinline__ bool finish(bool has_written) const {
#pragma unroll 1
    for (std::int32_t peer = first_peer(); peer < ranks(); peer += kWarp)
      has_written ? gpu::signal(counter(peer, rank()), start_ + kCall) : post(peer, start_ + kCall);
    const auto all_have_finished = [&] { return await([](std::int32_t) { return true; }, start_ + kCall); };
    const bool ok = all_have_finished();
    if (call_.flow != Flow::kFoldToAll && call_.flow != Flow::kRelayToAll) return ok;
    // A rank that finished early may since have withdrawn, while a slow one still passed its input on to this one.
    __syncwarp();
    return ok && all_have_finished();
  }

  /// After a failure, the caller gets its buffers back. So no peer may finish with what it reads there from now on, or
  /// begin to write there; and those that have begun must stop first.
  __device__ __forceinline__ void withdraw(bool lent_output) const {
#pragma unroll 1
    for (std::int32_t peer = first_peer(); peer < ranks(); peer += kWarp)
      gpu::signal(counter(peer, rank()), kWithdrawn);
    __threadfence_system();
#pragma unroll 1
    for (std::int32_t peer = first_peer(); lent_output && peer < ranks(); peer += kWarp) {
      gpu::outwait_writer(call_.device, peer, [&] {
        const std::uint64_t seen = gpu::acquire(counter(rank(), peer));
        return seen == kWithdrawn || seen == start_ || seen - start_ >= kCall;
      });
    }
  }

 private:
  static constexpr std::uint64_t kCall = std::uint64_t{1} << 32U;
  static constexpr std::uint64_t kWithdrawn = ~std::uint64_t{0};

  [[nodiscard]] __device__ std::int32_t rank() const { return call_.device.rank; }
  [[nodiscard]] __device__ std::int32_t ranks() const { return call_.device.rank_count; }
  [[nodiscard]] static __device__ std::int32_t first_peer() { return static_cast<std::int32_t>(threadIdx.x % kWarp); }
  [[nodiscard]] __device__ std::uint64_t* counter(std::int32_t owner, std::int32_t sender) const {
    return gpu::peer_pointer<std::uint64_t>(call_.area, owner) + ((lane_ * kCountersInLane) + sender);
  }
  [[nodiscard]] __device__ std::uint64_t peek(std::int32_t peer) const {
    return *static_cast<volatile std::uint64_t*>(counter(rank(), peer));
  }
  /// Orders later accesses after what peek() saw. That empties L1, where the workers keep what they share or spill; so
  /// a wait does it only at its end.
  __device__ void acquire([[maybe_unused]] std::int32_t peer) const {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("fence.acquire.sys;" ::: "memory");
#else
    static_cast<void>(gpu::acquire(counter(rank(), peer)));
#endif
  }
  __device__ void post(std::int32_t peer, std::uint64_t value) const {
    *static_cast<volatile std::uint64_t*>(counter(peer, rank())) = value;
  }

  template <typename Matters>
  [[nodiscard]] __device__ __forceinline__ bool await(Matters matters, std::uint64_t value) const {
#pragma unroll 1
    for (std::int32_t peer = first_peer(); peer < ranks(); peer += kWarp) {
      const auto has_arrived = [&] {
        const std::uint64_t seen = peek(peer);
        return seen != kWithdrawn && static_cast<std::int64_t>(seen - value) >= 0;
      };
      if (peer == rank() || !matters(peer)) continue;
      if (!gpu::wait_until(call_.device, has_arrived, [&] { return peer; })) return false;
      acquire(peer);
    }
    return true;
  }

  const Call& call_;
  std::uint32_t lane_;
  std::uint64_t start_;
};

}  // namespace tutti::algos::mesh
