/// @file
/// The warps that feed a block. While the other threads run one round's tiles, a scheduler sends the signals of the
/// round before and finds the tiles of the next. One barrier separates two rounds.
#pragma once

#include <cstdint>

#include "workspace.cuh"

namespace tutti::kit::detail {

/// The barrier between rounds. Returns whether any thread has failed.
__device__ __forceinline__ bool start_round(bool failed) {
  std::uint32_t any;
  __syncwarp();  // The unaligned form of the barrier would let a warp stay split, and lose threads' stores.
  asm volatile("{.reg .pred f; setp.ne.u32 f, %1, 0; bar.red.or.pred f, 0, f; selp.u32 %0, 1, 0, f;}"
               : "=r"(any)
               : "r"(static_cast<std::uint32_t>(failed))
               : "memory");
  return any != 0;
}

__device__ __forceinline__ void want_round(BlockState& block, std::uint32_t round) {
  *static_cast<volatile std::uint32_t*>(&block.wanted_round) = round;
}

__device__ __forceinline__ bool warp_any(bool value) { return __any_sync(~0U, static_cast<int>(value)) != 0; }
__device__ __forceinline__ std::uint32_t warp_ballot(bool value) { return __ballot_sync(~0U, static_cast<int>(value)); }

__device__ __forceinline__ std::uint32_t warp_or(std::uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(~0U, bits);
#else
  for (int mask = 1; mask < int{kWarpThreads}; mask *= 2) bits |= __shfl_xor_sync(~0U, bits, mask);
  return bits;
#endif
}

__device__ __forceinline__ std::uint32_t scheduler_index() { return (threadIdx.x - kThreads) / kWarpThreads; }

/// TileWork::misalignment, for the step whose operands are at the `address` of each of `threads`.
__device__ __forceinline__ std::uint32_t misalignment_of(std::uint64_t address, std::uint32_t threads) {
  return ((warp_ballot(address % 16 != 0) & threads) != 0 ? 8 : 0) |
         ((warp_ballot(address % 8 != 0) & threads) != 0 ? 7 : 0);
}

/// Such a step has nothing to do if its source is its destination, as in a call in place.
__device__ __forceinline__ bool is_plain_copy(const Call& call, std::uint32_t operand_count) {
  return operand_count == 2 && (call.flags & (kPrescale | kOwnSteps)) == 0;
}

/// The whole warp calls this. Each thread that `moves` a tile gets its place in the round, and `flags` counts them.
__device__ __forceinline__ TileWork& add_work(Workspace workspace, std::uint32_t round, bool moves,
                                              std::uint32_t& flags) {
  const std::uint32_t movers = warp_ballot(moves);
  const std::uint32_t place = (flags / kOneWork) + __popc(movers & ((1U << (threadIdx.x % kWarpThreads)) - 1));
  flags += __popc(movers) * kOneWork;
  return workspace.works()[Workspace::work_index(round, scheduler_index(), place)];
}

/// After this many, a wait is long.
inline constexpr std::uint32_t kPollsInLongWait = 128;

/// Polls until the round is wanted: when the one before ends if that is `running`, else as soon as it has a step.
/// Returns false on a failure. Reporting that, or a long wait, is left to a thread with registers to spare.
template <typename Scheduler>
__device__ __forceinline__ bool fill_round(Scheduler& scheduler, BlockState& block, std::uint32_t round, bool running,
                                           bool yields) {
  constexpr std::uint32_t kPollsInPhase = 4;
  std::uint32_t flags = scheduler.is_finished() ? kIdle : 0U;
  bool ok = true;
  for (std::uint32_t polls = yields ? kPollsInPhase : kPollsInLongWait; scheduler.is_waiting(); --polls) {
    ok = scheduler.poll();
    if (scheduler.commit(round, flags, ok)) flags |= kCommitted;
    const bool gives_up = !running && (flags & kCommitted) == 0 && polls == 1;
    if (gives_up) flags |= yields ? kIdle : kLongWait;
    if (gives_up && yields && aborted(scheduler.call())) ok = false;
    if (warp_any(!ok) || (!running && (flags & (kCommitted | kLongWait)) != 0)) {
      want_round(block, round);
      break;
    }
    if (gives_up || warp_any(*static_cast<volatile std::uint32_t*>(&block.wanted_round) == round)) break;
  }
  if (!ok || (!running && (flags & kCommitted) == 0)) scheduler.publish_operands(ok);
  Round& filled = block.rounds[round % 2];
  filled.flags[scheduler_index()] = flags | (scheduler.is_finished() ? kFinished : 0U);
  filled.passed[scheduler_index()] = scheduler.passed();
  return ok;
}

/// Returns kDone, kFailed, or kBlocked if it `yields`.
///
/// Offers and flagged headers go out as their round starts, so that the reader is already polling when the lines
/// arrive. No sooner: a reader blocks on those lines, so the writer must not go on to add a tile that blocks on the
/// reader.
template <typename Scheduler>
__device__ __forceinline__ Outcome schedule(Scheduler& scheduler, BlockState& block, bool yields) {
  if (start_round(false)) return Outcome::kFailed;
  scheduler.start(block.sequence);
  bool running = false;
  for (std::uint32_t round = 1;; ++round) {
    scheduler.prepare();
    if (start_round(!fill_round(scheduler, block, round, running, yields))) return Outcome::kFailed;
    scheduler.send(round);
    const Round started = block.rounds[round % 2];
    running = started.any(kBusy);
    if (started.all(kFinished)) {
      admit_next_kernel();
      if (running && start_round(false)) return Outcome::kFailed;
      scheduler.send(round + 1);
      return Outcome::kDone;
    }
    if (yields && started.all(kIdle)) return Outcome::kBlocked;
    scheduler.follow(started);
  }
}

/// Whether a signal goes out at the start of its round.
__device__ __forceinline__ bool goes_early(Role role) { return role == kWritesLines || role == kLends; }

}  // namespace tutti::kit::detail
