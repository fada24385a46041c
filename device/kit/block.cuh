/// @file
/// Runs one lane of a call on one block. Its first kThreads threads run the tiles that the schedulers find, in rounds.
#pragma once

#include <cstdint>

#include "detail/general_scheduler.cuh"
#include "detail/static_scheduler.cuh"

namespace tutti::kit {

/// One tile of one step. Each of the kThreads threads gets the same.
struct Tile {
  const Call& call;
  const void* program;
  const TileWork& job;
  const Access* accesses;  ///< Sources, then destinations.
  std::uint32_t bytes;     ///< In a buffer; never 0.

  [[nodiscard]] __device__ std::uint32_t source_count() const { return job.source_count; }
  [[nodiscard]] __device__ std::uint32_t operand_count() const { return job.operand_count; }
  /// Counted in its block.
  [[nodiscard]] __device__ std::uint64_t first_byte() const { return job.first; }
  [[nodiscard]] __device__ std::uint64_t first() const { return job.first / call.element_bytes; }
  [[nodiscard]] __device__ std::uint32_t count() const { return bytes / call.element_bytes; }
  /// Whether every operand starts on a multiple of `alignment`, a power of two up to 16.
  [[nodiscard]] __device__ bool is_aligned(std::uint32_t alignment) const { return job.misalignment % alignment == 0; }
  [[nodiscard]] __device__ const Step& step() const { return steps()[job.step]; }
  [[nodiscard]] __device__ const Operand* operands() const {
    return reinterpret_cast<const Operand*>(steps() + call.step_count) + step().first_operand;
  }
  /// One of tutti_operand_kind.
  [[nodiscard]] __device__ std::uint32_t kind(std::uint32_t operand) const { return operands()[operand].kind; }
  template <typename T>
  [[nodiscard]] __device__ T* data(std::uint32_t operand) const {
    return at<T>(accesses[operand].address);
  }
  /// What the module's `prepare` wrote.
  template <typename T>
  [[nodiscard]] __device__ const T& arguments() const {
    return *reinterpret_cast<const T*>(call.arguments);
  }
  /// One of the caller's extra buffers.
  template <typename T>
  [[nodiscard]] __device__ T* extra(std::uint32_t which) const {
    return at<T>(call.operands[which]);
  }

 private:
  [[nodiscard]] __device__ const Step* steps() const { return steps_of(call, program); }
};

/// Deals a tile's units to teams of whole warps: a team runs units `first_unit()`, that plus kTeams, and so on. Each
/// tile of a round starts at the team after the last one's, so that small tiles run side by side.
template <std::uint32_t kTeamThreads>
struct Teams {
  static constexpr std::uint32_t kTeams = kThreads / kTeamThreads;

  /// Returns `units` or more if this thread has none.
  [[nodiscard]] static __device__ __forceinline__ std::uint32_t first_unit(std::uint32_t units, std::uint32_t& turn) {
    constexpr std::uint32_t kTeamWarps = kTeamThreads / detail::kWarpThreads;
    const std::uint32_t team = threadIdx.x / kTeamThreads;
    const std::uint32_t first_team = turn / kTeamWarps % kTeams;
    turn += units * kTeamWarps;
    if (kThreads % kTeamThreads != 0 && team >= kTeams) return units;
    return team >= first_team ? team - first_team : team + kTeams - first_team;
  }
};

/// A barrier for the threads that run steps, since __syncthreads() would wait for the schedulers. It uses barrier 1;
/// 2 to 15 are the module's.
__device__ __forceinline__ void sync_step() {
  __syncwarp();
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

namespace detail {

/// One thread calls this in a round that only tells of a long wait. Returns whether to go on waiting. The abort flag is
/// in host memory, so it is read only here, when there is time to spare.
template <std::uint32_t kWires>
__device__ __noinline__ bool keep_waiting(Workspace workspace, BlockState& block, std::uint32_t round) {
  if (block.long_wait_round != round - 1) {
    block.idle_since = nanoseconds();
    // Notes go round the blocked links. Waits of equal length would otherwise all end on the same one.
    block.wait = {0, blockIdx.x + static_cast<std::uint32_t>(block.idle_since >> 10U)};
  }
  block.long_wait_round = round;
  return workspace.lane<kWires>(block.sequence)
      .keep_waiting(workspace.operand_states(), block.column_count, nanoseconds() - block.idle_since, block.wait);
}

/// Returns what the schedulers do.
template <typename Steps, std::uint32_t kWires>
__device__ __forceinline__ Outcome run_rounds(Workspace workspace, BlockState& block) {
  await_previous_kernel();
  if (start_round(!load_states(workspace, block))) return Outcome::kFailed;
  const Call& call = workspace.call();
  bool whole = true;
  for (std::uint32_t round = 1;; ++round) {
    const TileWork* works = workspace.works() + Workspace::work_index(round, 0, 0);
    const Access* accesses = workspace.accesses();
    if (start_round(!whole)) return Outcome::kFailed;
    const Round& started = block.rounds[round % 2];
    const std::uint32_t of_first = started.flags[0] / kOneWork;
    const std::uint32_t count = of_first + (started.flags[1] / kOneWork);
    if (started.all(kFinished)) admit_next_kernel();
    std::uint32_t turn = 0;
#pragma unroll 1
    for (std::uint32_t i = 0; i < count; ++i) {
      const TileWork& work =
          works[i < of_first ? Workspace::work_index(0, 0, i) : Workspace::work_index(0, 1, i - of_first)];
      const Tile tile{call, workspace.at<Channel>(workspace.offsets().program), work, accesses + work.first_access,
                      work.bytes};
      whole &= Steps::run(tile, turn);
      __syncwarp();
    }
    if (started.any(kLongWait) && !started.any(kCommitted) && threadIdx.x == 0)
      whole = keep_waiting<kWires>(workspace, block, round);
    const bool busy = started.any(kBusy);
    if (started.all(kFinished)) return busy && start_round(!whole) ? Outcome::kFailed : Outcome::kDone;
    if (started.all(kIdle)) return Outcome::kBlocked;
    if (busy) want_round(block, round + 1);
  }
}

/// What the threads past kThreads do. Only the general scheduler can keep its place between phases.
template <std::uint32_t kWires>
__device__ __forceinline__ Outcome run_scheduler(Workspace workspace, BlockState& block, std::uint32_t phase) {
  if (Assignment own; phase == 0 && assign_operands(workspace.lane<kWires>(0), own)) {
    block.column_count = kSchedulerThreads;
    StaticScheduler<kWires> scheduler{workspace, own};
    return schedule(scheduler, block, false);
  }
  block.column_count = workspace.call().column_count;
  GeneralScheduler<kWires> scheduler{workspace};
  return schedule(scheduler, block, (phase & kYields) != 0);
}

template <std::uint32_t kWires>
__device__ __forceinline__ void stop_lane(const Lane<kWires>& lane, bool has_run) {
  at<LaneState>(lane.call->lane_states)[blockIdx.x].failed = 1;
  *at<std::uint64_t>(failed_word_of(lane.call->lane_states)) = 1;
  report_stop(*lane.call);
  const std::uint64_t start = nanoseconds();
  while (has_run && !lane.revoke_loans() && nanoseconds() - start < kRevokeNanoseconds) {
  }
  if (has_run) lane.report_open_loans();
}

template <std::uint32_t kWires>
__device__ __noinline__ void stop_rounds(Workspace workspace, const BlockState& block, bool has_run) {
  await_previous_kernel();
  const auto lane = workspace.lane<kWires>(block.sequence);
  for (std::uint32_t i = 0; has_run && i < block.column_count; ++i) lane.report_mismatch(workspace.operand_states()[i]);
  stop_lane(lane, has_run);
}

}  // namespace detail

/// The body of a kernel. `Steps::run(const Tile&, std::uint32_t& turn)` moves a tile's data with kThreads threads, and
/// returns false only if it gave up on an abort. `turn` is for Teams.
template <typename Steps, std::uint32_t kWires, bool kAnyWorkspace = false>
__device__ __forceinline__ void run_plan(const Launch& launch) {
  __shared__ detail::BlockState block;
  detail::Workspace workspace{detail::shared_workspace};
  // Two calls, so that the usual one reads the constant bank.
  if (launch.spill == 0) {
    detail::fill_workspace<kAnyWorkspace>(launch.words, workspace);
  } else {
    detail::fill_workspace<kAnyWorkspace>(at<std::uint64_t>(launch.spill), workspace);
  }
  __syncthreads();
  const Call& call = workspace.call();
  const bool yields = (launch.phase & kYields) != 0;
  const bool ok = (call.flags & kDynamic) == 0 || detail::load_dynamic_extents(call, workspace.extents());
  const bool runs = ok && ((launch.phase & kResumes) == 0 || detail::resume_phase(call, workspace.channel_states()));
  Outcome outcome = ok ? Outcome::kDone : Outcome::kFailed;
  if (runs && threadIdx.x < kThreads) {
    outcome = detail::run_rounds<Steps, kWires>(workspace, block);
    if (outcome != Outcome::kFailed) detail::save_port_states(workspace);
    if (threadIdx.x == kThreads - 1 && outcome == Outcome::kDone && block.sequence != 0)
      at<LaneState>(call.lane_states)[blockIdx.x].collectives = block.sequence;
  } else if (runs) {
    outcome = detail::run_scheduler<kWires>(workspace, block, launch.phase);
  }
  if (outcome == Outcome::kFailed && threadIdx.x == 0) detail::stop_rounds<kWires>(workspace, block, runs);
  if (yields) detail::end_phase(call, workspace.channel_states(), outcome != Outcome::kBlocked);
}

/// Another name for it, which sources for release 0.1 may give to the macros.
template <typename Steps, std::uint32_t kWires>
__device__ __forceinline__ void sprint_or_run_plan(const Launch& launch) {
  run_plan<Steps, kWires>(launch);
}

}  // namespace tutti::kit

#define TUTTI_KERNEL_WITH(body, entry, wires, ...)                                                              \
  extern "C" __global__ void __launch_bounds__(tutti::kit::kBlockThreads, tutti::kit::kBlocksPerMultiprocessor) \
      entry(const __grid_constant__ tutti::kit::Launch launch) {                                                \
    tutti::kit::body<__VA_ARGS__, wires>(launch);                                                               \
  }

/// Defines a kernel for tutti_kernel::entry that runs plans on the given set of wires with `Steps`.
#define TUTTI_KERNEL(entry, wires, ...) TUTTI_KERNEL_WITH(run_plan, entry, wires, __VA_ARGS__)
