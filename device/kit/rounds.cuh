/// @file
/// The warps that feed a block. While the other threads run one round's jobs, a scheduler posts the notices of the
/// round before and finds the jobs of the next. One barrier separates two rounds.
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

__device__ __forceinline__ void want_round(Desk& desk, std::uint32_t round) {
  *static_cast<volatile std::uint32_t*>(&desk.wanted_round) = round;
}

__device__ __forceinline__ std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ __forceinline__ bool warp_any(bool value) { return __any_sync(~0U, static_cast<int>(value)) != 0; }
__device__ __forceinline__ std::uint32_t warp_ballot(bool value) { return __ballot_sync(~0U, static_cast<int>(value)); }

__device__ __forceinline__ std::uint32_t scheduler_index() { return (threadIdx.x - kThreads) / kWarpThreads; }
/// How many of the threads in `ballot` come before this one in its warp.
__device__ __forceinline__ std::uint32_t threads_before(std::uint32_t ballot) {
  return __popc(ballot & ((1U << (threadIdx.x % kWarpThreads)) - 1));
}

/// Job::misalignment, for the step whose operands are at the `address` of each of `threads`.
__device__ __forceinline__ std::uint32_t misalignment_of(std::uint64_t address, std::uint32_t threads) {
  return ((warp_ballot(address % 16 != 0) & threads) != 0 ? 8 : 0) |
         ((warp_ballot(address % 8 != 0) & threads) != 0 ? 7 : 0);
}

/// After this many, a wait is long.
inline constexpr std::uint32_t kPatientLooks = 128;

/// Looks until the round is wanted: when the one before ends if that is `running`, else as soon as it has a step.
/// Returns false on a failure. Reporting that, or a long wait, is left to a thread with registers to spare.
template <typename Scheduler>
__device__ __forceinline__ bool fill_round(Scheduler& scheduler, Desk& desk, std::uint32_t round, bool running,
                                           bool yields) {
  constexpr std::uint32_t kLooksInPhase = 4;
  std::uint32_t news = scheduler.is_finished() ? kResting : 0U;
  bool sound = true;
  for (std::uint32_t looks = yields ? kLooksInPhase : kPatientLooks; scheduler.is_waiting(); --looks) {
    sound = scheduler.look();
    if (scheduler.take(round, news, sound)) news |= kTook;
    const bool weary = !running && (news & kTook) == 0 && looks == 1;
    if (weary) news |= yields ? kResting : kWorried;
    if (weary && yields && aborted(scheduler.call())) sound = false;
    if (warp_any(!sound) || (!running && (news & (kTook | kWorried)) != 0)) {
      want_round(desk, round);
      break;
    }
    if (weary || warp_any(*static_cast<volatile std::uint32_t*>(&desk.wanted_round) == round)) break;
  }
  if (!sound || (!running && (news & kTook) == 0)) scheduler.show_seats(sound);
  Round& filled = desk.rounds[round % 2];
  filled.news[scheduler_index()] = news | (scheduler.is_finished() ? kFinished : 0U);
  filled.passed[scheduler_index()] = scheduler.passed();
  return sound;
}

/// Returns kDone, kFailed, or kBlocked if it `yields`.
///
/// Offers and flagged headers go out as their round starts, so that the reader is already looking when the lines
/// arrive. No sooner: a reader blocks on those lines, so the writer must not go on to add a job that blocks on the
/// reader.
template <typename Scheduler>
__device__ __forceinline__ Outcome schedule(Scheduler& scheduler, Desk& desk, bool yields) {
  if (start_round(false)) return Outcome::kFailed;
  scheduler.start(desk.sequence);
  bool running = false;
  for (std::uint32_t round = 1;; ++round) {
    scheduler.aim();
    if (start_round(!fill_round(scheduler, desk, round, running, yields))) return Outcome::kFailed;
    scheduler.post(round);
    const Round started = desk.rounds[round % 2];
    running = started.any(kBusy);
    if (started.all(kFinished)) {
      admit_next_kernel();
      if (running && start_round(false)) return Outcome::kFailed;
      scheduler.post(round + 1);
      return Outcome::kDone;
    }
    if (yields && started.all(kResting)) return Outcome::kBlocked;
    scheduler.follow(started);
  }
}

/// Whether a notice goes out at the start of its round.
__device__ __forceinline__ bool goes_early(Role role) { return role == kWritesLines || role == kLends; }

}  // namespace tutti::kit::detail
