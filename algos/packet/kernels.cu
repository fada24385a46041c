// The packet module's kernels. A lane has the same stretch of every piece, and takes it in as few rounds as fit.
#include "folds.cuh"
#include "rounds.cuh"
#include "words.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are shared memory.
namespace tutti::algos::packet {
namespace {

/// The lane's words of each piece; none if the call has too few.
__device__ __forceinline__ Stretch share_of(const Call& call, std::uint32_t lane) {
  const std::uint32_t first = lane * call.share;
  const std::uint32_t left = first < call.words ? call.words - first : 0;
  return {first, left < call.share ? left : call.share, 0};
}

/// Calls `round` for each stretch of this block's lanes. A round has `kShots` packets for each word.
template <std::uint32_t kShots, typename Round>
__device__ __forceinline__ void run_lanes(const Lone& lone, Round round) {
  const Team team{threadIdx.x,
                  blockDim.x,
                  static_cast<std::int32_t>(threadIdx.y),
                  static_cast<std::int32_t>(blockDim.y),
                  lone.device.rank,
                  lone.device.rank_count};
  const std::uint32_t most = lone.mailbox.packets / kShots;
  gpu::await_stream();
#pragma unroll 1
  for (std::uint32_t lane = blockIdx.x; lane < lone.lanes; lane += gridDim.x) {
    Mailbox box{lone.device, lone.mailbox, lane};
#pragma unroll 1
    for (Stretch left = share_of(lone.call, lane); left.count != 0;) {
      const Stretch stretch{left.first, left.count < most ? left.count : most, 0};
      round(box, stretch, team);
      box.advance(kShots * Mailbox::span_of(stretch.count));
      left = {left.first + stretch.count, left.count - stretch.count, 0};
    }
  }
}

template <typename Fold, int kAtOnce = kRanksAtOnce>
__device__ __forceinline__ void run_one_shot(const Lone& lone) {
  run_lanes<1>(lone, [&](Mailbox& box, const Stretch& stretch, const Team& team) {
    send_pieces(box, lone.call, stretch, team);
    // In place, a result replaces a word that other rows send.
    if (kAtOnce != 2) __syncthreads();
    finish_folds<Fold, kAtOnce>(box, lone.call, stretch, team);
  });
}

/// For two ranks, whose block has one row.
template <typename Fold>
__device__ __forceinline__ void run_pair(const Lone& lone) {
  run_one_shot<Fold, 2>(lone);
}

/// An all-reduce in which each rank folds one part, and sends the result to all others. In place, a word is replaced
/// only by a result that its owner made from it, so after it was read.
template <typename Fold>
__device__ __forceinline__ void run_two_shot(const Lone& lone) {
  const Call& call = lone.call;
  run_lanes<2>(lone, [&](Mailbox& box, const Stretch& stretch, const Team& team) {
    const Stretch results{stretch.first, stretch.count, Mailbox::span_of(stretch.count)};
    const Piece own{call, call.recv, team.rank * call.piece_bytes};
    send_pieces(box, call, stretch, team);
    fold_pieces<Fold, kRanksAtOnce>(box, call, stretch, team.in_line(), [&](std::uint32_t i, std::uint64_t word) {
#pragma unroll 1
      for (std::int32_t other = 0; other < team.ranks - 1; ++other) box.send(team.peer(other), results.index + i, word);
      own.store(stretch.first + i, word);
    });
    receive_pieces(box, call, results, team);
  });
}

__device__ __forceinline__ void run_copy(const Lone& lone) {
  run_lanes<1>(lone, [&](Mailbox& box, const Stretch& stretch, const Team& team) {
    start_copies(box, lone.call, stretch, team);
    finish_copies(box, lone.call, stretch, team);
  });
}

/// A block is a lane, and a warp takes a call at a time. As many calls as fit share a round, each at the place that it
/// would have by itself. So peers need not know of the batch.
template <typename Fold>
__device__ __forceinline__ void run_batch(const Batch& batch) {
  __shared__ Call calls[TUTTI_MAX_BATCH_CALLS];
  __shared__ std::uint32_t spans[TUTTI_MAX_BATCH_CALLS];
  __shared__ std::uint32_t starts[TUTTI_MAX_BATCH_CALLS + 1];
  const std::uint32_t count = batch.device.calls;
  const std::uint32_t thread = gpu::thread_index();
  if (thread < count) {
    calls[thread] = batch.calls[thread];
    spans[thread] = Mailbox::span_of(share_of(calls[thread], blockIdx.x).count);
  }
  __syncthreads();
  if (thread <= count) {
    std::uint32_t start = 0;
    for (std::uint32_t i = 0; i < thread; ++i) start += spans[i];
    starts[thread] = start;
  }
  __syncthreads();

  gpu::await_stream();
  Mailbox box{batch.device, batch.mailbox, blockIdx.x};
  const Team team{threadIdx.x, kWarp, 0, 1, batch.device.rank, batch.device.rank_count};
#pragma unroll 1
  for (std::uint32_t first = 0, end = 0; starts[first] != starts[count]; first = end) {
    for (std::uint32_t step = TUTTI_MAX_BATCH_CALLS; step != 0; step /= 2)
      end += end + step <= count && starts[end + step] - starts[first] <= box.capacity() ? step : 0;
    const auto for_own_calls = [&](auto serve) {
#pragma unroll 1
      for (std::uint32_t i = first + threadIdx.y; i < end; i += blockDim.y) {
        Stretch stretch = share_of(calls[i], blockIdx.x);
        stretch.index = starts[i] - starts[first];
        box.serve(calls[i].id, calls[i].signature);
        if (stretch.count != 0) serve(calls[i], stretch);
      }
    };
    for_own_calls([&](const Call& call, const Stretch& stretch) { start_copies(box, call, stretch, team); });
    for_own_calls([&](const Call& call, const Stretch& stretch) {
      call.op == TUTTI_NO_OP ? finish_copies(box, call, stretch, team)
                             : finish_folds<Fold, kRanksAtOnce>(box, call, stretch, team);
    });
    box.advance(starts[end] - starts[first]);
  }
}

}  // namespace

#define TUTTI_PACKET_KERNEL(name, Parameter, ...)                                                                   \
  extern "C" __global__ void __launch_bounds__(kMostThreads, 2) name(const __grid_constant__ Parameter parameter) { \
    __VA_ARGS__(parameter);                                                                                         \
  }
TUTTI_PACKET_KERNELS(TUTTI_PACKET_KERNEL)

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)
