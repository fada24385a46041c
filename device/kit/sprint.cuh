/// @file
/// Runs a call that has one tile a lane in straight-line code: most of a short call's time is spent fetching and
/// issuing instructions. Its steps run in three legs: those that wait for no message, those that pass one on, and the
/// rest. That suits only plans in which a step that passes a message on waits for no other such step.
#pragma once

#include <cstddef>
#include <cstdint>

#include "block.cuh"
#include "detail/sprint_table.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::kit {
namespace detail {

/// Lies over the workspace, which is larger for every program that has a SprintTable.
struct SprintState {
  Access accesses[kSchedulerThreads];
  TileWork works[kSchedulerThreads];
  PortState states[kSchedulerThreads];
  OperandState operand_states[kSchedulerThreads];
};
static_assert(sizeof(SprintState) <= workspace_bytes(Call{}));

__device__ __forceinline__ const SprintTable& table_of(const Call& call) {
  return *reinterpret_cast<const SprintTable*>(&call + 1);
}

__device__ __forceinline__ SprintState& sprint_state() { return *reinterpret_cast<SprintState*>(shared_workspace); }

/// The program stays in global memory, since only a failure reads it.
template <std::uint32_t kWires>
__device__ __forceinline__ Lane<kWires> sprint_lane(const Call& call, std::uint32_t sequence) {
  return Lane<kWires>::of(call, at<std::uint64_t>(call.program), nullptr, sprint_state().states, blockIdx.x, sequence);
}

/// One thread calls this for its warp, after a mismatch or a long wait. Returns whether to go on waiting.
template <std::uint32_t kWires>
__device__ __noinline__ bool keep_sprinting(const Call& call, std::uint32_t sequence, bool starts) {
  __shared__ std::uint64_t idle_since[kSchedulers];
  __shared__ WaitState wait[kSchedulers];
  const std::uint32_t warp = scheduler_index();
  const OperandState* operand_states = sprint_state().operand_states + (std::size_t{warp} * kWarpThreads);
  const Lane<kWires> lane = sprint_lane<kWires>(call, sequence);
#pragma unroll 1
  for (std::uint32_t i = 0; i < kWarpThreads; ++i) lane.report_mismatch(operand_states[i]);
  if (starts) idle_since[warp] = nanoseconds(), wait[warp] = {0, blockIdx.x};
  return lane.keep_waiting(operand_states, kWarpThreads, nanoseconds() - idle_since[warp], wait[warp]);
}

/// Waits for the warp's operands that are `due`. A failure sets the abort flag, which frees the block's other threads.
template <std::uint32_t kWires>
__device__ __forceinline__ bool await_operands(const Lane<kWires>& lane, OperandState& pending, bool due) {
  OperandState& published = sprint_state().operand_states[threadIdx.x - kThreads];
#pragma unroll 1
  for (std::uint32_t polls = 1; warp_any(due && pending.watched != 0); ++polls) {
    const bool wrong = due && pending.watched != 0 && lane.poll(pending, published) == Outcome::kFailed;
    const bool failed = warp_any(wrong);
    if (!failed && polls % kPollsInLongWait != 0) continue;
    published.signal = pending.signal;
    if (!wrong) published.watched = due ? pending.watched : 0;
    __syncwarp();
    const bool ends = threadIdx.x % kWarpThreads == 0 &&
                      !keep_sprinting<kWires>(*lane.call, lane.sequence, polls <= kPollsInLongWait);
    if (warp_any(ends) || failed) return false;
  }
  return true;
}

/// Works out the thread's operand and its step's tile, and reads the counters. Returns false if the lane failed before.
template <std::uint32_t kWires>
__device__ __forceinline__ bool prepare_sprint(const SprintOperand& assigned, Lane<kWires>& lane,
                                               OperandState& pending) {
  const Call& call = *lane.call;
  const std::uint32_t thread = threadIdx.x - kThreads;
  TileSpan span;
  const bool live = Lane<kWires>::cut(lane.even_range(assigned.part, assigned.empty != 0),
                                      std::uint64_t{blockIdx.x} * call.tile_bytes, span);
  const Buffer& buffer = call.buffers[assigned.buffer];
  LinkEnd end = assigned.end;
  end.queue += std::uint64_t{blockIdx.x} * assigned.lane_bytes;
  const std::uint64_t place = buffer.base + (assigned.block * call.block_bytes) + span.first;
  const std::uint64_t address = end.role == kNoLink ? place : 0;
  const std::uint32_t misalignment = misalignment_of(address, assigned.step_threads);
  const bool in_place = __shfl_down_sync(~0U, address, 1) == address && address != 0 && assigned.operand_count == 2;
  if (assigned.leads != 0) {
    sprint_state().works[assigned.work] = {in_place ? 0 : span.bytes, assigned.source_count, thread,    misalignment,
                                           assigned.operand_count,    assigned.step,         span.first};
  }
  pending = {.access = {address, 0}};

  await_previous_kernel();
  const auto before = __ldcg(at<ulonglong2>(call.lane_states) + blockIdx.x);
  PortState* kept = at<PortState>(assigned.states) + blockIdx.x;
  if (end.role != kNoLink)
    sprint_state().states[end.port] = fetch_port_state(call, kept, end.role < kReadsBulk ? end.queue : 0);
  lane.sequence = blockIdx.x == 0 ? static_cast<std::uint32_t>(before.x) + 1 : 0;
  if (live && end.role != kNoLink) {
    pending = lane.prepare_link(end, span);
    kept->count = pending.number - call.counter_start;  // If the message never goes, the lane never runs again.
    if (Lane<kWires>::kLoans && end.role == kLends)
      pending.access.address = (place - buffer.origin) << 1U | assigned.buffer;
  }
  sprint_state().accesses[thread] = pending.access;
  return before.y == 0;
}

/// What the threads past kThreads do. Flagged tiles need no go-ahead, since they wait for their lines by themselves.
template <std::uint32_t kWires>
__device__ __forceinline__ bool signal_legs(const Call& call) {
  constexpr bool kLoans = Lane<kWires>::kLoans;
  const SprintOperand assigned = at<SprintOperand>(table_of(call).operands)[threadIdx.x - kThreads];
  Lane<kWires> lane = sprint_lane<kWires>(call, 0);
  OperandState pending;
  bool ok = prepare_sprint(assigned, lane, pending);
  // One more turn waits for loans to return, which is waiting for room for the next.
#pragma unroll 1
  for (std::uint32_t leg = 0; leg < kLegs + (kLoans ? 1 : 0); ++leg) {
    if (leg != 0 && leg != kLegs && (table_of(call).legs[leg] & kLegHasSteps) == 0) continue;
    const Role role = pending.signal.role;
    const bool due = role != kNoLink && assigned.leg == leg;
    const bool lent = kLoans && leg == kLegs && role == kLends;
    if (lent) pending.watched = pending.signal.address - kControlBytes, ++pending.number;
    ok = ok && await_operands(lane, pending, due || role < kReadsBulk);
    if (kLoans && leg == kLegs) break;
    if (kLoans && due && role >= kPulls && ok) {
      ok = Lane<kWires>::claim(pending);
      sprint_state().accesses[threadIdx.x - kThreads].address = pending.access.address;
      if (pending.access.address % 16 != 0)
        atomicOr(&sprint_state().works[assigned.work].misalignment, pending.access.address % 16);
    }
    if ((kWires != kFlagged || leg == 0) && start_round(!ok)) return false;
    if (kWires == kBulk && leg == kLegs - 1) admit_next_kernel();
    const bool early = kWires != kBulk && goes_early(role);
    if (due && ok) pending.signal = lane.commit(pending);
    if (due && ok && early) lane.send(pending.signal, false);
    if (kWires != kFlagged) {
      if ((table_of(call).legs[leg] & kLegWorks) != 0) start_round(false);
      if (due && !early) lane.send(pending.signal, true);
    }
  }
  if (kWires == kFlagged) {
    __syncwarp();
    asm volatile("bar.sync 2, %0;" ::"n"(kSchedulerThreads) : "memory");
    admit_next_kernel();
  }
  if (kWires != kBulk && start_round(!ok)) return false;
  if (kWires == kFlagged && pending.signal.role >= kReadsBulk) lane.send(pending.signal, true);
  if (threadIdx.x == kThreads && lane.sequence != 0) at<LaneState>(call.lane_states)->collectives = lane.sequence;
  return true;
}

/// A thread looks at a tile each, so that its warp skips those of other warps at once. A tile has two operands or more,
/// so there are at most 32.
template <typename Steps>
__device__ __forceinline__ bool run_leg(const Call& call, std::uint32_t first_work, std::uint32_t count) {
  const std::uint32_t thread = threadIdx.x % kWarpThreads;
  const std::uint32_t units = thread < count ? Steps::units(sprint_state().works[first_work + thread]) : 0;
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
    const TileWork& work = sprint_state().works[first_work + which];
    std::uint32_t own_turn = __shfl_sync(~0U, turn, which);
    whole &= Steps::run(
        Tile{call, at<Channel>(call.program), work, sprint_state().accesses + work.first_access, work.bytes}, own_turn);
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
    if (leg != 0 && (table_of(call).legs[leg] & kLegHasSteps) == 0) continue;
    if (kWires == kFlagged && leg != 0) {
      sync_step();  // In place, a later leg writes what an earlier one reads.
    } else if (start_round(false)) {
      return false;
    }
    const std::uint32_t works = table_of(call).legs[leg] & kLegWorks;
    whole &= run_leg<Steps>(call, next, works);
    next += works;
    if (kWires != kFlagged && works != 0) start_round(false);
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
  const bool ok = threadIdx.x < kThreads ? detail::run_legs<Steps, kWires>(call) : detail::signal_legs<kWires>(call);
  if (!ok && threadIdx.x == 0) detail::stop_sprint<kWires>(call);
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
