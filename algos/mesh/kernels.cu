// The mesh module's kernels. A lane opens, moves its pieces, and waits until its peers are done with its buffers.
//
// With nothing staged it moves everything at once. Otherwise it works in steps, as a pipeline: each step deposits one
// piece, serves the piece that was deposited kLag steps ago, and collects the one that was served kLag steps ago.
#include "copies.cuh"
#include "folds.cuh"
#include "pace.cuh"

namespace tutti::algos::mesh {
namespace {

constexpr std::uint32_t kWarps = kThreads / kWarp;
static_assert(kMostRanks * kOpeningWords <= kThreads - kWarp && kMostRanks <= kCountersInLane);

[[nodiscard]] __device__ __forceinline__ bool keeps_pace() { return threadIdx.x / kWarp == kWarps - 1; }

[[nodiscard]] __device__ __forceinline__ bool all_threads(bool value) {
  __syncwarp();  // Its threads leave their waits at different times.
  return __syncthreads_and(static_cast<int>(value)) != 0;
}

/// One warp's part in a lane's moves. No warp waits for another within a step, and each move starts with the warp after
/// the last one's, so that short moves run side by side.
class Mover {
 public:
  __device__ __forceinline__ Mover(const Call& call, std::uint32_t lane, const Lane& facts)
      : call_{call}, lane_{lane}, facts_{facts}, turn_{threadIdx.x / kWarp} {}

  [[nodiscard]] __device__ std::uint32_t steps() const { return facts_.is_staged ? call_.pieces + collect_lag() : 1; }

  __device__ __forceinline__ void step(std::uint32_t number) {
    if (call_.flow != Flow::kInputToAll) copy_each(routes.deposits, &Part::send, number);
    if (call_.flow != Flow::kPartForEach) serve(number - serve_lag());
    copy_each(routes.collects, &Part::recv, number - collect_lag());
  }

 private:
  [[nodiscard]] __device__ std::uint32_t serve_lag() const {
    return facts_.is_staged && call_.flow < Flow::kInputToAll ? kLag : 0;
  }
  [[nodiscard]] __device__ std::uint32_t collect_lag() const { return facts_.is_staged ? serve_lag() + kLag : 0; }
  [[nodiscard]] __device__ std::uint32_t warps() const { return facts_.is_staged ? kWarps - 1 : kWarps; }

  /// Runs `move` on the lane's piece of this number, if this warp has a chunk of it.
  template <typename Move>
  __device__ __forceinline__ void take(const Span& span, std::uint32_t number, std::uint32_t chunk_bytes, Move move) {
    const std::uint64_t length = facts_.is_staged ? span.piece : span.piece * call_.pieces;
    const std::uint64_t offset = ((std::uint64_t{number} * call_.lanes) + lane_) * length;
    if (offset >= span.bytes) return;
    const std::uint64_t bytes = span.bytes - offset < length ? span.bytes - offset : length;
    const std::uint32_t first = turn_;
    const auto chunks = static_cast<std::uint32_t>((bytes + chunk_bytes - 1) / chunk_bytes);
    turn_ =
        facts_.is_staged ? (turn_ + kWarps - 1 - (chunks % (kWarps - 1))) % (kWarps - 1) : (turn_ - chunks) % kWarps;
    if (first >= chunks) return;
    move(Piece{offset, bytes, number % kSlots * call_.slot_bytes, static_cast<std::uint16_t>(first),
               static_cast<std::uint8_t>(warps()), call_.streams});
  }

  /// Ranks and lanes start with different peers, so that no peer's link is everybody's at once.
  __device__ __forceinline__ void copy_each(const Copy* copies, Span Part::* side, std::uint32_t number) {
    if (number >= call_.pieces) return;
    const auto ranks = static_cast<std::uint32_t>(call_.device.rank_count);
    std::uint32_t peer = (call_.device.rank + lane_) % ranks;
#pragma unroll 1
    for (std::uint32_t i = 0; i < ranks; ++i, peer = peer + 1 == ranks ? 0 : peer + 1) {
      const Copy& route = copies[peer];
      if (route.to == 0) continue;
      take(call_.parts[peer].*side, number, kCopyChunkBytes,
           [&](const Piece& piece) { copy(piece, route.from, &route.to, 1, route.to % kVectorBytes); });
    }
  }

  __device__ __forceinline__ void serve(std::uint32_t number) {
    if (number >= call_.pieces) return;
    const Span& span = call_.parts[call_.device.rank].recv;
    if (call_.flow <= Flow::kFoldToAll)
      return take(span, number, kRowBytes, [&](const Piece& piece) { fold(call_, piece); });
    const Place source = routes.sources[call_.root];
    const std::uint32_t count = call_.device.rank_count + 1;
    take(span, number, kCopyChunkBytes, [&](const Piece& piece) {
      if (!facts_.skews_differ)
        return copy(piece, source, routes.targets, count, (call_.recv + span.offset) % kVectorBytes);
#pragma unroll 1
      for (const Place* target = routes.targets; target != routes.targets + count; ++target) {
        if (*target != 0) copy(piece, source, target, 1, *target % kVectorBytes);
      }
    });
  }

  const Call& call_;
  std::uint32_t lane_;
  Lane facts_;
  std::uint32_t turn_;  ///< The next move's first chunk that is this warp's.
};

/// A thread for each rank and word fills `routes.heard`. Returns false if the call has failed.
[[nodiscard]] __device__ __forceinline__ bool open(const Call& call, std::uint32_t lane, const Pace& pace,
                                                   bool& has_spoken) {
  const auto peer = static_cast<std::int32_t>(threadIdx.x / kOpeningWords);
  const std::uint32_t index = threadIdx.x % kOpeningWords;
  const bool speaks = peer < call.device.rank_count;
  const std::uint64_t word = speaks ? word_for(call, peer, index) : 0;
  gpu::Mailbox box{call.device, call.mailbox, lane, !call.is_counted};
  bool ok = has_spoken = box.ok();
  if (speaks) {
    box.send(peer, index, word);
    routes.heard[peer][index] = box.receive(peer, index);
  } else if (ok && keeps_pace()) {
    ok = pace.enter();
  }
  if (!box.advance(kOpeningWords)) return false;
  if (call.checks_sizes && speaks && index == 0) ok = sizes_agree(call, peer);
  return all_threads(ok);
}

[[nodiscard]] __device__ __forceinline__ bool move(const Call& call, std::uint32_t lane, const Pace& pace) {
  const Lane facts = find_routes(call, lane);
  Mover mover{call, lane, facts};
#pragma unroll 1
  for (std::uint32_t step = 0; step < mover.steps(); ++step) {
    bool ok = true;
    if (!facts.is_staged || !keeps_pace()) {
      mover.step(step);
    } else if (step != 0 && step + 1 != mover.steps() && (call.pieces > 1 || step % kLag == kLag - 1)) {
      ok = pace.trade(step);  // The next step needs what the peers did up to the last one.
    }
    if (!all_threads(ok)) return false;
  }
  if (lane + gridDim.x >= call.lanes) gpu::admit_next_kernel();
  return all_threads(!keeps_pace() || pace.finish(facts.pushes || facts.is_staged));
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, 1) tutti_mesh(const __grid_constant__ Call call) {
  gpu::await_stream();
#pragma unroll 1
  for (std::uint32_t lane = blockIdx.x; lane < call.lanes; lane += gridDim.x) {
    const Pace pace{call, lane, keeps_pace()};
    bool has_spoken = false;
    if (open(call, lane, pace, has_spoken) && move(call, lane, pace)) continue;
    if (any_thread(has_spoken) && keeps_pace()) pace.withdraw(gpu::describe(call.peer_recv, call.device.rank) != 0);
    return;
  }
}

/// Ends once every peer has reached the call, so that the copies behind it find the inputs ready.
extern "C" __global__ void __launch_bounds__(kThreads, 1) tutti_mesh_open(const __grid_constant__ Opening opening) {
  gpu::await_stream();
  gpu::Mailbox box{opening.device, opening.mailbox, 0};
  if (const auto peer = static_cast<std::int32_t>(threadIdx.x); peer < opening.device.rank_count) {
    box.send(peer, 0, 0);
    static_cast<void>(box.receive(peer, 0));
  }
  box.advance(1);
}

}  // namespace tutti::algos::mesh
