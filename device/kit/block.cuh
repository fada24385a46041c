/// @file
/// Runs one lane of a call on one block. In each round its warps look after a channel each, and then all its threads
/// run every job that is ready, so that those share one barrier and one fence.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lane.hpp"

namespace tutti::kit {

/// One tile of one step. Every thread of the block gets the same, so a step may use __syncthreads().
struct Tile {
  const Call& call;
  const Step& step;
  const Operand* operands;   ///< Sources, then destinations.
  const Access* accesses;    ///< Likewise.
  std::uint64_t first_byte;  ///< Counted in its block.
  std::uint32_t bytes;       ///< In a buffer; never 0.

  [[nodiscard]] __device__ std::uint32_t source_count() const { return step.source_count; }
  [[nodiscard]] __device__ std::uint32_t operand_count() const { return step.operand_count; }
  [[nodiscard]] __device__ std::uint64_t first() const { return first_byte / call.element_bytes; }
  [[nodiscard]] __device__ std::uint32_t count() const { return bytes / call.element_bytes; }
  /// One of tutti_operand_kind.
  [[nodiscard]] __device__ std::uint32_t kind(std::uint32_t operand) const { return operands[operand].kind; }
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
};

namespace detail {

/// What the warps tell each other in a round. The two copies alternate, so that one can be cleared in peace.
struct Round {
  std::uint32_t has_job;
  std::uint32_t blocked;
  std::uint32_t progressed;
  std::uint32_t failed;
};

inline constexpr std::uint32_t kWarps = kThreads / 32;

struct Warp {
  static constexpr std::uint32_t kWidth = 32;
  const volatile std::uint32_t* has_job;
  std::uint32_t polls_left;

  [[nodiscard]] static __device__ std::uint32_t index() { return threadIdx.x % kWidth; }
  [[nodiscard]] static __device__ bool all(bool value) { return __all_sync(~0U, static_cast<int>(value)) != 0; }
  static __device__ void sync() { __syncwarp(); }
  /// Polls in place until another warp has a job for the block.
  [[nodiscard]] __device__ bool keeps_polling() {
    if (polls_left == 0) return false;
    --polls_left;
    return all(*has_job == 0);
  }
};

__device__ __forceinline__ std::uint64_t nanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// With programmatic dependent launch a kernel starts early, and may read only constants until this returns.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Reads the block's call where the launch put it.
class CallWords {
 public:
  __device__ explicit CallWords(const Launch& launch) : launch_{launch} {
    const std::uint64_t entry = word(blockIdx.y);
    first_ = static_cast<std::uint32_t>(entry);
    count_ = static_cast<std::uint32_t>(entry >> 32U);
  }
  [[nodiscard]] __device__ std::uint32_t count() const { return count_; }
  [[nodiscard]] __device__ std::uint64_t word(std::uint32_t i) const {
    return launch_.spill != 0 ? at<std::uint64_t>(launch_.spill)[first_ + i] : launch_.words[first_ + i];
  }
  [[nodiscard]] __device__ std::uint64_t wide(std::uint32_t offset) const { return word(offset / 8); }
  [[nodiscard]] __device__ std::uint32_t narrow(std::uint32_t offset) const {
    return static_cast<std::uint32_t>(word(offset / 8) >> (offset % 8 * 8));
  }

 private:
  const Launch& launch_;
  std::uint32_t first_ = 0;
  std::uint32_t count_ = 0;
};

/// What a block keeps in static shared memory. A Lane is made from it for each use, so that the movers have the
/// registers to themselves.
struct Desk {
  WorkspaceLayout layout;
  std::uint32_t sequence;
  std::uint32_t failed;
  std::uint64_t* workspace;
  Round rounds[2];  // NOLINT(modernize-avoid-c-arrays)
  std::uint64_t idle_since;
  std::uint32_t notes;
};

extern __shared__ __align__(16) std::uint64_t shared_workspace[];  // NOLINT(modernize-avoid-c-arrays)

template <std::uint32_t kWires, bool kAnyWorkspace>
__device__ __forceinline__ Lane<Warp, kWires> lane_at(const Desk& desk) {
  std::uint64_t* workspace = kAnyWorkspace ? desk.workspace : shared_workspace;
  Lane<Warp, kWires> lane{};
  lane.point_at(reinterpret_cast<const Call*>(workspace), workspace + desk.layout.program);
  lane.extents = reinterpret_cast<Extent*>(workspace + kCallWords);
  lane.states = reinterpret_cast<PortState*>(workspace + desk.layout.states);
  lane.accesses = reinterpret_cast<Access*>(workspace + desk.layout.accesses);
  lane.jobs = reinterpret_cast<Job*>(workspace + desk.layout.jobs);
  lane.cursors = reinterpret_cast<Cursor*>(workspace + desk.layout.cursors);
  lane.index = blockIdx.x;
  lane.sequence = desk.sequence;
  return lane;
}

/// Fills the lane's workspace, with as few loads as can be that wait for each other. Returns false if it has failed.
template <bool kAnyWorkspace>
__device__ __forceinline__ bool load_lane(const Launch& launch, Desk& desk) {
  const CallWords words{launch};
  const std::uint64_t program = words.wide(offsetof(Call, program));
  const std::uint32_t program_words = words.narrow(offsetof(Call, program_words));
  const std::uint32_t port_count = words.narrow(offsetof(Call, port_count));
  const std::uint32_t channel_count = words.narrow(offsetof(Call, channel_count));
  const WorkspaceLayout layout = workspace_layout(words.count(), program == 0, program_words, port_count, channel_count,
                                                  words.narrow(offsetof(Call, access_count)));
  std::uint64_t* workspace = shared_workspace;
  if (kAnyWorkspace && words.wide(offsetof(Call, workspace)) != 0) {
    workspace = at<std::uint64_t>(words.wide(offsetof(Call, workspace))) + (std::size_t{blockIdx.x} * layout.end);
  }

  // The last warps fetch the counters while the first ones copy.
  const std::uint32_t from_end = kThreads - 1 - threadIdx.x;
  const auto states_of = [&](std::uint32_t port) {
    const std::uint32_t word = program_words - ((port_count - port) * std::uint32_t{sizeof(Port) / 8});
    return at<PortState>(program != 0 ? at<std::uint64_t>(program)[word] : words.word(layout.program + word));
  };
  const PortState* first_states = from_end < port_count ? states_of(from_end) : nullptr;
  for (std::uint32_t i = threadIdx.x; program != 0 && i < program_words; i += kThreads) {
    workspace[layout.program + i] = at<std::uint64_t>(program)[i];
  }
  for (std::uint32_t i = (threadIdx.x + (kThreads / 2)) & (kThreads - 1); i < words.count(); i += kThreads) {
    workspace[i] = words.word(i);
  }
  for (std::uint32_t i = layout.jobs + threadIdx.x; i < layout.end; i += kThreads) workspace[i] = 0;
  if (threadIdx.x == 0) desk = {.layout = layout, .workspace = workspace};

  await_previous_kernel();
  auto* states = reinterpret_cast<PortState*>(workspace + layout.states);
  if (first_states != nullptr) states[from_end] = first_states[blockIdx.x];
  for (std::uint32_t i = from_end + kThreads; i < port_count; i += kThreads) states[i] = states_of(i)[blockIdx.x];
  if (threadIdx.x == 0) {
    const LaneState state = at<LaneState>(words.wide(offsetof(Call, lane_states)))[blockIdx.x];
    const bool counts = blockIdx.x == 0 && (words.narrow(offsetof(Call, flags)) & kTransfer) == 0;
    desk.sequence = counts ? static_cast<std::uint32_t>(state.collectives) + 1 : 0;
    desk.failed = static_cast<std::uint32_t>(state.failed);
  }
  __syncthreads();

  const auto* call = reinterpret_cast<const Call*>(workspace);
  auto* extents = reinterpret_cast<Extent*>(workspace + kCallWords);
  bool sound = desk.failed == 0;
  if ((call->flags & kDynamic) != 0 && sound) {
    for (std::uint32_t i = threadIdx.x; i < 2 * call->rank_count; i += kThreads)
      extents[i] = read_dynamic_extent(*call, i);
    __syncthreads();
    sound = __syncthreads_and(
                static_cast<int>(threadIdx.x != 0 || settle_dynamic_extents(*call, extents, blockIdx.x == 0))) != 0;
  }
  return sound;
}

/// Copies the lane's cursors from or to the memory that outlives a phase.
__device__ __forceinline__ void move_cursors(const Call& call, Cursor* cursors, bool saves) {
  const std::uint32_t words = call.channel_count * std::uint32_t{sizeof(Cursor) / 8};
  std::uint64_t* kept = at<std::uint64_t>(call.resume) + call.lanes + (std::size_t{blockIdx.x} * words);
  auto* live = reinterpret_cast<std::uint64_t*>(cursors);
  for (std::uint32_t i = threadIdx.x; i < words; i += kThreads) saves ? kept[i] = live[i] : live[i] = kept[i];
  __syncthreads();
}

/// Ends a phase. The stream sleeps until the doorbell rings, so ring it unless a peer is bound to.
__device__ __forceinline__ void end_phase(const Call& call, bool ended) {
  if (threadIdx.x == 0) {
    store_alone(call.resume + (std::uint64_t{8} * blockIdx.x), ended ? 1 : 0);
    __threadfence_system();  // Of two lanes that end together, at least one sees the other.
  }
  __syncthreads();
  const bool all_ended =
      __syncthreads_and(static_cast<int>(threadIdx.x >= gridDim.x ||
                                         load_acquire(call.resume + (std::uint64_t{8} * threadIdx.x)) != 0)) != 0;
  if (threadIdx.x == 0 && call.doorbell != 0 && (all_ended || (call.flags & kWakesItself) != 0)) ring(call.doorbell);
}

/// Runs every job that the warps have started. Returns false if an abort cut one short.
template <typename Steps, typename BlockLane>
__device__ __forceinline__ bool run_jobs(const BlockLane& lane) {
  bool whole = true;
  std::uint32_t turn = 0;
  for (std::uint32_t first = 0; first < lane.call->channel_count; first += Warp::kWidth) {
    const std::uint32_t mine = first + Warp::index();
    const bool moves = mine < lane.call->channel_count && lane.jobs[mine].started != 0 && lane.jobs[mine].moves != 0;
    for (std::uint32_t left = __ballot_sync(~0U, static_cast<int>(moves)); left != 0; left &= left - 1) {
      const Job& job = lane.jobs[first + __ffs(static_cast<int>(left)) - 1];
      const Step& step = lane.steps[job.step];
      whole &= Steps::run(Tile{*lane.call, step, lane.operands + step.first_operand, lane.accesses + job.first_access,
                               job.first, job.bytes},
                          turn);
    }
  }
  return whole;
}

/// Lets each warp finish its channels' jobs and start their next ones.
template <typename BlockLane>
__device__ __forceinline__ void schedule(BlockLane lane, Round& round, bool has_written, bool yields) {
  const std::uint32_t channels = lane.call->channel_count;
  Warp warp{&round.has_job, channels > kWarps ? 0U : (yields ? 4U : 64U)};
  lane.has_written = has_written;
  for (std::uint32_t which = threadIdx.x / Warp::kWidth; which < channels; which += kWarps) {
    if (lane.jobs[which].started != 0) lane.finish(which, warp);
    const Outcome outcome = lane.begin(which, warp);
    if (outcome == Outcome::kJob) *static_cast<volatile std::uint32_t*>(&round.has_job) = 1;
    if (outcome == Outcome::kBlocked) round.blocked = 1;
    if (outcome == Outcome::kFailed) round.failed = 1;
  }
  if (lane.progressed) round.progressed = 1;
}

/// Returns kDone, kFailed, or kBlocked if it `yields`.
template <typename Steps, std::uint32_t kWires, bool kAnyWorkspace>
__device__ __forceinline__ Outcome run_rounds(Desk& desk, bool yields) {
  const auto lane = [&] { return lane_at<kWires, kAnyWorkspace>(desk); };
  std::uint32_t idle_rounds = 0;
  bool has_written = false;
  for (std::uint32_t parity = 0;; parity ^= 1U) {
    schedule(lane(), desk.rounds[parity], has_written, yields);
    __syncthreads();
    const Round seen = desk.rounds[parity];
    if (threadIdx.x == 0) desk.rounds[parity ^ 1U] = {};
    bool sound = seen.failed == 0;
    bool patience_ends = false;
    idle_rounds = seen.progressed != 0 ? 0 : idle_rounds + 1;
    if (seen.has_job != 0) {
      sound &= run_jobs<Steps>(lane());
      has_written = true;
    } else if (sound && seen.blocked == 0) {
      return Outcome::kDone;
    } else {
      // The abort flag is in host memory, so look only when there is time to spare.
      const std::uint32_t patience = lane().call->channel_count > kWarps ? 16 : 1;
      patience_ends = idle_rounds != 0 && (idle_rounds & (patience - 1)) == 0;
      if (patience_ends && threadIdx.x == 0) {
        if (idle_rounds == patience) desk.idle_since = nanoseconds(), desk.notes = 0;
        sound &= lane().keep_waiting(nanoseconds() - desk.idle_since, desk.notes);
      }
    }
    if (__syncthreads_and(static_cast<int>(sound)) == 0) return Outcome::kFailed;
    if (yields && patience_ends) return Outcome::kBlocked;
  }
}

}  // namespace detail

/// The body of a kernel. `Steps::run(const Tile&, std::uint32_t& turn)` moves a tile's data with the whole block, and
/// returns false only if it gave up on an abort. `turn` starts at 0 in each round, for steps that use few warps to take
/// turns with.
template <typename Steps, std::uint32_t kWires, bool kAnyWorkspace = false>
__device__ __forceinline__ void run_plan(const Launch& launch) {
  __shared__ detail::Desk desk;
  const bool sound = detail::load_lane<kAnyWorkspace>(launch, desk);
  Outcome outcome = Outcome::kFailed;
  bool ended_before = false;
  if (sound && (launch.phase & kResumes) != 0) {
    const auto lane = detail::lane_at<kWires, kAnyWorkspace>(desk);
    const std::uint64_t ended = lane.call->resume + (std::uint64_t{8} * blockIdx.x);
    ended_before = __syncthreads_or(static_cast<int>(threadIdx.x == 0 && load_acquire(ended) != 0)) != 0;
    if (!ended_before) detail::move_cursors(*lane.call, lane.cursors, false);
  }
  if (sound && !ended_before)
    outcome = detail::run_rounds<Steps, kWires, kAnyWorkspace>(desk, (launch.phase & kYields) != 0);

  const auto lane = detail::lane_at<kWires, kAnyWorkspace>(desk);
  const Call& call = *lane.call;
  if (threadIdx.x == 0 && !ended_before) {
    LaneState& state = at<LaneState>(call.lane_states)[blockIdx.x];
    if (outcome == Outcome::kDone && lane.sequence != 0) state.collectives = lane.sequence;
    if (outcome == Outcome::kFailed) {
      state.failed = 1;
      report_stop(call);
      const std::uint64_t start = detail::nanoseconds();
      while (sound && !lane.revoke_loans() && detail::nanoseconds() - start < kRevokeNanoseconds) {
      }
    }
  }
  if ((launch.phase & kYields) != 0) {
    if (outcome == Outcome::kBlocked) detail::move_cursors(call, lane.cursors, true);
    detail::end_phase(call, outcome != Outcome::kBlocked);
  }
}

}  // namespace tutti::kit

/// Defines a kernel for tutti_kernel::entry that runs plans on the given set of wires with `Steps`.
#define TUTTI_KERNEL(entry, wires, ...)                                                                    \
  extern "C" __global__ void __launch_bounds__(tutti::kit::kThreads, tutti::kit::kBlocksPerMultiprocessor) \
      entry(const __grid_constant__ tutti::kit::Launch launch) {                                           \
    tutti::kit::run_plan<__VA_ARGS__, wires>(launch);                                                      \
  }
