/// @file
/// Moves a lane's pieces when some are staged. Each step deposits one piece, serves the one that was deposited kLag
/// steps ago, and collects the one that was served kLag steps ago. A rank *serves* its own part, by folding or relaying
/// it.
#pragma once

#include "routes.cuh"

namespace tutti::algos::mesh {

/// The steps that may begin; kStopped after a failure. The workers never wait for each other, since their loads would
/// drain each time. So each may be up to kLag steps ahead of the rest.
__shared__ std::uint32_t allowed_steps;  // NOLINT(misc-definitions-in-headers): one source includes this.

template <typename Folds>
class Pipeline {
 public:
  __device__ __forceinline__ Pipeline(const Call& call, std::uint32_t lane)
      : call_{call}, lane_{lane}, serve_lag_{call.flow < Flow::kInputToAll ? kLag : 0} {}

  /// What the workers can do while the lane opens.
  __device__ __forceinline__ void prepare() const {
    const std::uint32_t worker = threadIdx.x / kWarp;
    if (threadIdx.x == (kWorkers - 1) * kWarp) allowed_steps = kLag, clear_routes(call_);
    if (!call_.deposits_early) return;
    const auto ranks = static_cast<std::uint32_t>(call_.device.rank_count);
    const std::uint32_t team = (call_.piece_bytes + kCopyChunkBytes - 1) / kCopyChunkBytes;
#pragma unroll 1
    for (std::uint32_t item = worker; item < (ranks - 1) * team; item += kWorkers) {
      const std::uint32_t peer = (call_.device.rank + 1 + (item % (ranks - 1))) % ranks;
      const Span& span = call_.parts[peer][kInput];
      const Place outbox = cell_of(call_, lane_, call_.device.rank, peer);
      Piece piece = piece_of(span.bytes, static_cast<std::uint32_t>(span.piece), 0, item / (ranks - 1));
      piece.team = team;
      piece.source_streams = true;
      copy<kCopyRows>(piece, call_.buffers[kInput].address + span.offset, {&outbox, 1}, 0);
    }
  }

  /// Returns false if the call has failed.
  [[nodiscard]] __device__ __forceinline__ bool run(const Pace& pace) const {
    const auto peer = static_cast<std::int32_t>(threadIdx.x);
    if (peer < call_.device.rank_count) find_route(call_, lane_, peer);
    // Step 0 is not over, but peers await only what it stages. Its writes to their outputs count at the finish.
    if (keeps_pace() && call_.deposits_early) pace.publish(1, nullptr);
    __syncthreads();
    const std::uint32_t steps = call_.pieces + serve_lag_ + (holds(kCollects) ? kLag : 0);
    const std::uint32_t stride = call_.pieces == 1 ? kLag : 1;  // A lone piece leaves the steps between empty.
    return all_threads(keeps_pace() ? lead(pace, steps, stride) : work(steps, stride));
  }

  /// Whether peers need writes that no step has published.
  [[nodiscard]] __device__ bool has_unpublished_writes() const {
    const bool stages_last = holds(kStagesResult) || (serve_lag_ == 0 && holds(kDeposits));
    return holds(kPushes) || (stages_last && !holds(kCollects));
  }

 private:
  static constexpr std::uint32_t kShortChunkBytes = kFanOutRows * kRowBytes;
  static constexpr std::uint32_t kStopped = ~0U;

  [[nodiscard]] static __device__ bool holds(RouteFact fact) { return (routes.facts & fact) != 0; }

  /// No worker comes to a barrier again before the step that last used it is published.
  [[nodiscard]] static __device__ std::uint32_t barrier_of(std::uint32_t step, std::uint32_t stride) {
    return stride == 1 ? 1 + (step % kLag) : 1;
  }

  /// Publishes each step that all workers have made, and allows the one kLag further on once the peers have too.
  [[nodiscard]] __device__ __forceinline__ bool lead(const Pace& pace, std::uint32_t steps,
                                                     std::uint32_t stride) const {
    bool ok = true;
#pragma unroll 1
    for (std::uint32_t step = 0; ok && step + kLag < steps; step += stride) {
      const auto* const coupled = static_cast<const bool*>(routes.coupled);
      const bool is_published = step == 0 && call_.deposits_early;
      if (!is_published) pass_barrier(barrier_of(step, stride)), pace.publish(step + 1, coupled);
      ok = whole_warp(pace.await_steps(step + 1, coupled));
      if (is_published) pass_barrier(barrier_of(step, stride));
      announce(allowed_steps, ok ? step + kLag + 1 : kStopped);
    }
    return ok;
  }

  [[nodiscard]] __device__ __forceinline__ bool work(std::uint32_t steps, std::uint32_t stride) const {
    const std::uint32_t copy_chunks = routes.chunks[0];
    const std::uint32_t serve_chunks = call_.flow == Flow::kPartForEach ? 0 : call_.piece_bytes / (2 * kRowBytes);
    // Its place in the workers' turns, which go on from one step to the next.
    std::uint32_t turn = threadIdx.x / kWarp;
#pragma unroll 1
    for (std::uint32_t step = 0; step < steps; step += stride) {
      if (!whole_warp(threadIdx.x % kWarp != 0 || await_above(allowed_steps, step) != kStopped)) return false;
      copy_chunks_of(step, turn);
      turn = after(turn, copy_chunks);
      if (call_.flow != Flow::kPartForEach && step - serve_lag_ < call_.pieces) serve(step - serve_lag_, turn);
      turn = after(turn, serve_chunks);
      if (step + kLag < steps) pass_barrier(barrier_of(step, stride));
    }
    return true;
  }

  /// A worker's turn once `chunks` have been dealt.
  [[nodiscard]] static __device__ std::uint32_t after(std::uint32_t turn, std::uint32_t chunks) {
    return (turn + (chunks * (kWorkers - 1))) % kWorkers;
  }

  [[nodiscard]] __device__ __forceinline__ Piece piece_of(std::uint64_t span_bytes, std::uint32_t piece_bytes,
                                                          std::uint32_t number, std::uint32_t turn) const {
    const std::uint64_t offset = ((std::uint64_t{number} * call_.lanes) + lane_) * piece_bytes;
    const std::uint64_t left = number < call_.pieces && offset < span_bytes ? span_bytes - offset : 0;
    return {.offset = offset,
            .bytes = left < piece_bytes ? left : piece_bytes,
            .slot = number % kSlots * call_.slot_bytes,
            .first_chunk = turn,
            .team = kWorkers,
            .is_inner = left >= piece_bytes + kVectorBytes};
  }

  /// Each thread looks at one move, so that the warp spends no time on those that it has no chunk of.
  __device__ __forceinline__ void copy_chunks_of(std::uint32_t step, std::uint32_t turn) const {
    const auto ranks = static_cast<std::uint32_t>(call_.device.rank_count);
    const auto piece_of_move = [&](std::uint32_t index) {
      const Move& move = routes.moves[index];
      const bool is_done = step == 0 && call_.deposits_early && is_staged(move.copy.to);
      return piece_of(is_done ? 0 : move.bytes, move.piece, index < ranks ? step : step - serve_lag_ - kLag,
                      after(turn, move.first_chunk));
    };
#pragma unroll 1
    for (std::uint32_t first = 0; first < 2 * ranks; first += kWarp) {
      const std::uint32_t own = first + (threadIdx.x % kWarp);
      const Piece seen = own < 2 * ranks ? piece_of_move(own) : Piece{};
#pragma unroll 1
      for (std::uint32_t found = votes_of_warp(std::uint64_t{seen.first_chunk} * kCopyChunkBytes < seen.bytes);
           found != 0; found &= found - 1) {
        const std::uint32_t index = first + __ffs(static_cast<int>(found)) - 1;
        const Copy& route = routes.moves[index].copy;
        Piece piece = piece_of_move(index);
        piece.source_streams = !is_staged(route.from);
        piece.targets_stream = call_.streams && !is_staged(route.to);
        copy<kCopyRows>(piece, route.from, {&route.to, 1}, route.to % kVectorBytes);
      }
    }
  }

  __device__ __forceinline__ void serve(std::uint32_t number, std::uint32_t turn) const {
    const auto ranks = static_cast<std::uint32_t>(call_.device.rank_count);
    const auto* const all = static_cast<const Place*>(heard.targets);
    const Place source = heard.words[kInput][Folds::kFolds ? (call_.device.rank == 0 ? 1 : 0) : call_.root];
    const Span& span = call_.parts[call_.device.rank][kOutput];
    Piece piece = piece_of(span.bytes, static_cast<std::uint32_t>(span.piece), number, turn);
    piece.source_streams = !is_staged(source);
    piece.targets_stream = call_.streams && !holds(kStagesResult);
    // Unless it writes to peers, it has at most its own output and its staging memory.
    Targets targets{all, ranks + 1};
    if (!holds(kPushes)) targets = {all + call_.device.rank, holds(kStagesResult) ? ranks + 1 - call_.device.rank : 1};
    if constexpr (Folds::kFolds) {
      Folds::run(piece, call_, targets, holds(kIsRagged));
    } else {
      const bool is_short = piece.bytes <= std::uint64_t{kWorkers} * kShortChunkBytes;
      fan_out(piece, source, targets, own_part(call_, kOutput) % kVectorBytes, holds(kIsRagged),
              is_short || (holds(kPushes) && ranks >= kFanOut));
    }
  }

  const Call& call_;
  std::uint32_t lane_;
  std::uint32_t serve_lag_;
};

}  // namespace tutti::algos::mesh
