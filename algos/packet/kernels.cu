// The packet module's kernels. A lane has the same stretch of every piece, and takes it in rounds.
#include "batch.cuh"
#include "folds.cuh"
#include "rounds.cuh"
#include "words.cuh"

namespace tutti::algos::packet {
namespace {

/// Calls `run` for each round of this block's lanes. A short call has one lane for a block, and one round.
template <Length kLength, typename Run>
__device__ __forceinline__ void run_rounds(const Lone& lone, Run run) {
  gpu::await_stream();
  if constexpr (kLength == kShort) {
    gpu::Mailbox box{lone.device, lone.mailbox, blockIdx.x};
    const std::uint32_t first = blockIdx.x * lone.call.share;
    const std::uint32_t left = lone.call.words - first;
    run(Round<1>{lone, box, first, left < lone.call.share ? left : lone.call.share, true});
  } else {
#pragma unroll 1
    for (std::uint32_t lane = blockIdx.x; lane < lone.lanes; lane += gridDim.x) {
      gpu::Mailbox box{lone.device, lone.mailbox, lane};
      const std::uint32_t share = share_of(lone.call, lane);
#pragma unroll 1
      for (std::uint32_t done = 0; done < share; done += lone.round) {
        const bool last = share - done <= lone.round;
        run(Round<kWordsInFlight>{lone, box, (lane * lone.call.share) + done, last ? share - done : lone.round,
                                  last && lane + gridDim.x >= lone.lanes});
      }
    }
  }
}

template <Length kLength, typename Fold>
__device__ __forceinline__ void run_one_shot(const Lone& lone) {
  run_rounds<kLength>(lone, [](auto round) { round.template fold<Fold>(); });
}

template <Length kLength, typename Fold>
__device__ __forceinline__ void run_two_shot(const Lone& lone) {
  run_rounds<kLength>(lone, [](auto round) { round.template fold_and_gather<Fold>(); });
}

template <Length kLength>
__device__ __forceinline__ void run_exchange(const Lone& lone) {
  run_rounds<kLength>(lone, [](auto round) { round.exchange(); });
}

template <Length kLength>
__device__ __forceinline__ void run_broadcast(const Lone& lone) {
  run_rounds<kLength>(lone, [](auto round) { round.broadcast(); });
}

template <Length kLength>
__device__ __forceinline__ void run_relay(const Lone& lone) {
  run_rounds<kLength>(lone, [](auto round) { round.relay(); });
}

template <int kRanks, typename Fold>
__device__ __forceinline__ void run_word_one_shot(const Lone& lone) {
  WordRound<kRanks>::template run<kShared, 1>(lone, [](auto round) { round.template fold<Fold>(); });
}

template <int kRanks, typename Fold>
__device__ __forceinline__ void run_word_scatter(const Lone& lone) {
  WordRound<kRanks>::template run<kScattered, 1>(lone, [](auto round) { round.template fold<Fold>(); });
}

template <int kRanks, typename Fold>
__device__ __forceinline__ void run_word_two_shot(const Lone& lone) {
  WordRound<kRanks>::template run<kScattered, 2>(lone, [](auto round) { round.template fold_and_gather<Fold>(); });
}

template <int kRanks>
__device__ __forceinline__ void run_word_exchange(const Lone& lone) {
  WordRound<kRanks>::template run<kScattered, 1>(lone, [](auto round) { round.exchange(); });
}

template <int kRanks>
__device__ __forceinline__ void run_word_relay(const Lone& lone) {
  WordRound<kRanks>::template run<kScatteredByRoot, 2>(lone, [](auto round) { round.relay(); });
}

}  // namespace

// A batch needs all of a multiprocessor's registers. Other calls leave room for the next one's early start.
#define TUTTI_PACKET_KERNEL(name, Parameter, ...)                                                               \
  extern "C" __global__ void __launch_bounds__(kThreadsFor<Parameter>, std::is_same_v<Parameter, Lone> ? 2 : 1) \
      name(const __grid_constant__ Parameter parameter) {                                                       \
    __VA_ARGS__(parameter);                                                                                     \
  }
TUTTI_PACKET_KERNELS(TUTTI_PACKET_KERNEL)

}  // namespace tutti::algos::packet
