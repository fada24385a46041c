/// @file
/// Runs a call that has one tile a lane in straight-line code: most of a short call's time is spent fetching and
/// issuing instructions. Its steps run in three legs: those that wait for no message, those that pass one on, and the
/// rest. That suits only plans in which a step that passes a message on waits for no other such step.
#pragma once

#include <cstddef>
#include <cstdint>

#include "block.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::kit {
namespace detail {

/// Lies over the workspace, which is larger for every program that has duties.
struct Track {
  Access accesses[kDuties];
  Job jobs[kDuties];
  PortState states[kDuties];
  Seat seats[kDuties];
};
static_assert(sizeof(Track) <= (sizeof(Seat) + sizeof(Brief)) * kDuties);

__device__ __forceinline__ Track& track() { return *reinterpret_cast<Track*>(shared_workspace); }

/// The program stays in global memory, since only a failure reads it.
template <std::uint32_t kWires>
__device__ __forceinline__ Lane<kWires> sprint_lane(const Call& call, std::uint32_t sequence) {
  Lane<kWires> lane{};
  lane.point_at(&call, at<std::uint64_t>(call.program));
  lane.states = track().states;
  lane.index = blockIdx.x;
  lane.sequence = sequence;
  return lane;
}

/// One thread calls this for its warp, after a mismatch or a long wait. Returns whether to go on waiting.
template <std::uint32_t kWires>
__device__ __noinline__ bool bear_with(const Call& call, std::uint32_t sequence, bool starts) {
  __shared__ std::uint64_t idle_since[kSchedulers];
  __shared__ Patience patience[kSchedulers];
  const std::uint32_t warp = scheduler_index();
  const Seat* seats = track().seats + (std::size_t{warp} * kWarpThreads);
  const Lane<kWires> lane = sprint_lane<kWires>(call, sequence);
#pragma unroll 1
  for (std::uint32_t i = 0; i < kWarpThreads; ++i) lane.report_mismatch(seats[i]);
  if (starts) idle_since[warp] = nanoseconds(), patience[warp] = {0, blockIdx.x};
  return lane.keep_waiting(seats, kWarpThreads, nanoseconds() - idle_since[warp], patience[warp]);
}

/// Waits for the warp's seats that are `due`. A failure sets the abort flag, which frees the block's other threads.
template <std::uint32_t kWires>
__device__ __forceinline__ bool await_seats(const Lane<kWires>& lane, Seat& seat, bool due) {
  Seat& shown = track().seats[threadIdx.x - kThreads];
#pragma unroll 1
  for (std::uint32_t looks = 1; warp_any(due && seat.watched != 0); ++looks) {
    const bool wrong = due && seat.watched != 0 && lane.look(seat, shown) == Outcome::kFailed;
    const bool failed = warp_any(wrong);
    if (!failed && looks % kPatientLooks != 0) continue;
    shown.notice = seat.notice;
    if (!wrong) shown.watched = due ? seat.watched : 0;
    __syncwarp();
    const bool ends =
        threadIdx.x % kWarpThreads == 0 && !bear_with<kWires>(*lane.call, lane.sequence, looks <= kPatientLooks);
    if (warp_any(ends) || failed) return false;
  }
  return true;
}

/// Works out the thread's seat and its step's job, and reads the counters. Returns false if the lane failed before.
template <std::uint32_t kWires>
__device__ __forceinline__ bool line_up(const Errand& errand, Lane<kWires>& lane, Seat& seat) {
  const Call& call = *lane.call;
  const std::uint32_t thread = threadIdx.x - kThreads;
  Span span;
  const bool live = Lane<kWires>::cut(lane.even_stretch(errand.part, errand.empty != 0),
                                      std::uint64_t{blockIdx.x} * call.tile_bytes, span);
  const Buffer& buffer = call.buffers[errand.buffer];
  LinkEnd end = errand.end;
  end.queue += std::uint64_t{blockIdx.x} * errand.lane_bytes;
  const std::uint64_t place = buffer.base + (errand.block * call.block_bytes) + span.first;
  const std::uint64_t address = end.role == kNoLink ? place : 0;
  const std::uint32_t misalignment = misalignment_of(address, errand.step_threads);
  const bool in_place = __shfl_down_sync(~0U, address, 1) == address && address != 0 && errand.operand_count == 2;
  if (errand.leads != 0) {
    track().jobs[errand.job] = {in_place ? 0 : span.bytes, errand.source_count, thread,    misalignment,
                                errand.operand_count,      errand.step,         span.first};
  }
  seat = {.access = {address, 0}};

  await_previous_kernel();
  const auto before = __ldcg(at<ulonglong2>(call.lane_states) + blockIdx.x);
  PortState* kept = at<PortState>(errand.states) + blockIdx.x;
  if (end.role != kNoLink)
    track().states[end.port] = fetch_port_state(call, kept, end.role < kReadsBulk ? end.queue : 0);
  lane.sequence = blockIdx.x == 0 ? static_cast<std::uint32_t>(before.x) + 1 : 0;
  if (live && end.role != kNoLink) {
    seat = lane.aim_at(end, span);
    kept->count = seat.number - call.counter_start;  // If the message never goes, the lane never runs again.
    if (Lane<kWires>::kLoans && end.role == kLends) seat.access.address = (place - buffer.origin) << 1U | errand.buffer;
  }
  track().accesses[thread] = seat.access;
  return before.y == 0;
}

/// What the threads past kThreads do. Flagged jobs need no go-ahead, since they wait for their lines by themselves.
template <std::uint32_t kWires>
__device__ __forceinline__ bool run_errand(const Call& call) {
  constexpr bool kLoans = Lane<kWires>::kLoans;
  const Errand errand = at<Errand>(call.errands)[threadIdx.x - kThreads];
  Lane<kWires> lane = sprint_lane<kWires>(call, 0);
  Seat seat;
  bool sound = line_up(errand, lane, seat);
  // One more turn waits for loans to return, which is waiting for room for the next.
#pragma unroll 1
  for (std::uint32_t leg = 0; leg < kLegs + (kLoans ? 1 : 0); ++leg) {
    if (leg != 0 && leg != kLegs && (call.legs[leg] & kLegHasSteps) == 0) continue;
    const Role role = seat.notice.role;
    const bool due = role != kNoLink && errand.leg == leg;
    const bool lent = kLoans && leg == kLegs && role == kLends;
    if (lent) seat.watched = seat.notice.address - kControlBytes, ++seat.number;
    sound = sound && await_seats(lane, seat, due || role < kReadsBulk);
    if (kLoans && leg == kLegs) break;
    if (kLoans && due && role >= kPulls && sound) {
      sound = Lane<kWires>::claim(seat);
      track().accesses[threadIdx.x - kThreads].address = seat.access.address;
      if (seat.access.address % 16 != 0) atomicOr(&track().jobs[errand.job].misalignment, seat.access.address % 16);
    }
    if ((kWires != kFlagged || leg == 0) && start_round(!sound)) return false;
    if (kWires == kBulk && leg == kLegs - 1) admit_next_kernel();
    const bool early = kWires != kBulk && goes_early(role);
    if (due && sound) seat.notice = lane.take(seat);
    if (due && sound && early) lane.post(seat.notice, false);
    if (kWires != kFlagged) {
      if ((call.legs[leg] & kLegJobs) != 0) start_round(false);
      if (due && !early) lane.post(seat.notice, true);
    }
  }
  if (kWires == kFlagged) {
    __syncwarp();
    asm volatile("bar.sync 2, %0;" ::"n"(kDuties) : "memory");
    admit_next_kernel();
  }
  if (kWires != kBulk && start_round(!sound)) return false;
  if (kWires == kFlagged && seat.notice.role >= kReadsBulk) lane.post(seat.notice, true);
  if (threadIdx.x == kThreads && lane.sequence != 0) at<LaneState>(call.lane_states)->collectives = lane.sequence;
  return true;
}

/// A thread looks at a job each, so that its warp skips those of other warps at once. A job has two operands or more,
/// so there are at most 32.
template <typename Steps>
__device__ __forceinline__ bool run_leg(const Call& call, std::uint32_t first_job, std::uint32_t count) {
  const std::uint32_t thread = threadIdx.x % kWarpThreads;
  const std::uint32_t units = thread < count ? Steps::units(track().jobs[first_job + thread]) : 0;
  std::uint32_t turn = units;
#pragma unroll 1
  for (std::uint32_t distance = 1; distance < count; distance *= 2) {
    const std::uint32_t before = __shfl_up_sync(~0U, turn, distance);
    if (thread >= distance) turn += before;
  }
  turn = (turn - units) % kWarps;
  const std::uint32_t warp = threadIdx.x / kWarpThreads;
  bool whole = true;
#pragma unroll 1
  for (std::uint32_t own = warp_ballot((warp >= turn ? warp : warp + kWarps) - turn < units); own != 0;
       own &= own - 1) {
    const int which = __ffs(static_cast<int>(own)) - 1;
    const Job& job = track().jobs[first_job + which];
    std::uint32_t own_turn = __shfl_sync(~0U, turn, which);
    whole &= Steps::run(Tile{call, at<Channel>(call.program), job, track().accesses + job.first_access, job.bytes},
                        own_turn);
    __syncwarp();
  }
  return whole;
}

/// What the first kThreads threads do, between the same barriers.
template <typename Steps, std::uint32_t kWires>
__device__ __forceinline__ bool run_legs(const Call& call) {
  bool whole = true;
  std::uint32_t next = 0;
#pragma unroll 1
  for (std::uint32_t leg = 0; leg < kLegs; ++leg) {
    if (leg != 0 && (call.legs[leg] & kLegHasSteps) == 0) continue;
    if (kWires == kFlagged && leg != 0) {
      sync_step();  // In place, a later leg writes what an earlier one reads.
    } else if (start_round(false)) {
      return false;
    }
    const std::uint32_t jobs = call.legs[leg] & kLegJobs;
    whole &= run_leg<Steps>(call, next, jobs);
    next += jobs;
    if (kWires != kFlagged && jobs != 0) start_round(false);
  }
  return kWires == kBulk || !start_round(!whole);
}

template <std::uint32_t kWires>
__device__ __noinline__ void stop_sprint(const Call& call) {
  stop_lane(sprint_lane<kWires>(call, 0), true);
}

}  // namespace detail

/// Like run_plan(), which it uses for longer calls. `Steps` must be HotSteps, and `kWires` one wire or kZeroCopy.
template <typename Steps, std::uint32_t kWires>
__device__ __forceinline__ void sprint_or_run_plan(const Launch& launch) {
  if (launch.sprints == 0) return run_plan<Steps, kWires>(launch);
  const auto& call =
      *reinterpret_cast<const Call*>(launch.words + static_cast<std::uint32_t>(launch.words[blockIdx.y]));
  const bool sound = threadIdx.x < kThreads ? detail::run_legs<Steps, kWires>(call) : detail::run_errand<kWires>(call);
  if (!sound && threadIdx.x == 0) detail::stop_sprint<kWires>(call);
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
