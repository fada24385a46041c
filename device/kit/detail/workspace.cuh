/// @file
/// A block's workspace: how the kit lays it out, fills it at the start of a launch, and saves it between phases.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lane.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::kit::detail {

inline constexpr std::uint32_t kWarpThreads = 32;
inline constexpr std::uint32_t kWarps = kThreads / kWarpThreads;

enum RoundFlag : std::uint32_t {
  kBusy = 1,      ///< It committed steps whose signals must wait for the end of the round.
  kFinished = 2,  ///< All its channels have ended.
  kIdle = 4,      ///< It is finished, or has given up waiting in this phase.
  kCommitted = 8,
  kLongWait = 16,  ///< It has waited for long.
  kOneWork = 256,  ///< The bits from here on count its tiles.
};

/// What the schedulers tell the block when a round starts.
struct alignas(16) Round {
  std::uint32_t flags[kSchedulers];
  std::uint32_t passed[kSchedulers];  ///< Of the static scheduler: a bit for each thread whose step is completed.

  [[nodiscard]] __device__ bool any(RoundFlag flag) const { return ((flags[0] | flags[1]) & flag) != 0; }
  [[nodiscard]] __device__ bool all(RoundFlag flag) const { return (flags[0] & flags[1] & flag) != 0; }
};

/// What a block keeps in static shared memory.
struct BlockState {
  Round rounds[2];
  std::uint32_t wanted_round;  ///< Set when the schedulers should stop polling, and start that round.
  std::uint32_t sequence;
  std::uint32_t column_count;  ///< Of the operand states that the scheduler publishes.
  std::uint32_t long_wait_round;
  WaitState wait;
  std::uint64_t idle_since;
};

extern __shared__ __align__(16) std::byte shared_workspace[];

/// Where a channel of the general scheduler stands.
struct ChannelState {
  TileWork work;  ///< Its next one, once it is prepared.
  Cursor cursor;
  ChannelStage stage;
  std::uint32_t blocked_at;  ///< The last poll at which one of its operands was not ready.
  std::uint32_t misalignment;
  std::uint32_t lends;
};

/// A workspace starts with these offsets, the call and its extents. There are two sets of accesses, tiles and signals:
/// one is filled while the other is in use.
struct alignas(16) Offsets {
  std::uint32_t program;
  std::uint32_t port_states;
  std::uint32_t operand_states;
  std::uint32_t accesses;
  std::uint32_t works;
  std::uint32_t channel_states;  ///< These and the signals start zeroed.
  std::uint32_t signals;
  std::uint32_t column_channels;

  static __device__ __forceinline__ std::uint32_t program_of(const Call& call) {
    return std::uint32_t{sizeof(Offsets)} + (8 * words_with_extents(call));
  }

  static __device__ __forceinline__ Offsets of(const Call& call) {
    constexpr std::uint32_t kWorkBytes = 2 * kSchedulers * std::uint32_t{sizeof(TileWork)};
    static_assert(sizeof(PortState) == 16 && kWorkBytes + sizeof(ChannelState) == 192 &&
                      sizeof(OperandState) + (2 * (sizeof(Access) + sizeof(Signal))) + 4 == 164,
                  "these must fit workspace_bytes()");
    const std::uint32_t columns = workspace_columns(call);
    Offsets offsets;
    offsets.program = program_of(call);
    offsets.port_states = (offsets.program + (8 * call.program_words) + 15) & ~15U;
    offsets.operand_states = offsets.port_states + (sizeof(PortState) * call.port_count);
    offsets.accesses = offsets.operand_states + (sizeof(OperandState) * columns);
    offsets.works = offsets.accesses + (2 * sizeof(Access) * columns);
    offsets.channel_states = offsets.works + (kWorkBytes * call.channel_count);
    offsets.signals = offsets.channel_states + (sizeof(ChannelState) * call.channel_count);
    offsets.column_channels = offsets.signals + (2 * sizeof(Signal) * columns);
    return offsets;
  }
};

struct Workspace {
  std::byte* base;

  template <typename T>
  [[nodiscard]] __device__ T* at(std::uint32_t offset) const {
    return reinterpret_cast<T*>(base + offset);
  }
  [[nodiscard]] __device__ const Offsets& offsets() const { return *at<Offsets>(0); }
  [[nodiscard]] __device__ const Call& call() const { return *at<Call>(sizeof(Offsets)); }
  [[nodiscard]] __device__ Extent* extents() const { return at<Extent>(sizeof(Offsets) + sizeof(Call)); }
  [[nodiscard]] __device__ ChannelState* channel_states() const { return at<ChannelState>(offsets().channel_states); }
  [[nodiscard]] __device__ OperandState* operand_states() const { return at<OperandState>(offsets().operand_states); }
  [[nodiscard]] __device__ Access* accesses() const { return at<Access>(offsets().accesses); }
  /// The lists of two rounds of each scheduler, interleaved.
  [[nodiscard]] __device__ TileWork* works() const { return at<TileWork>(offsets().works); }
  static __device__ std::uint32_t work_index(std::uint32_t round, std::uint32_t scheduler, std::uint32_t work) {
    return (work * 2 * kSchedulers) + (round % 2 * kSchedulers) + scheduler;
  }

  template <std::uint32_t kWires>
  [[nodiscard]] __device__ __forceinline__ Lane<kWires> lane(std::uint32_t sequence) const {
    return Lane<kWires>::of(call(), at<std::uint64_t>(offsets().program), extents(),
                            at<PortState>(offsets().port_states), blockIdx.x, sequence);
  }
};

/// With programmatic dependent launch a kernel starts early, and may read only constants until this returns.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Only for a block that no longer waits for one that has yet to start, since the next kernel takes up room.
__device__ __forceinline__ void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Copies the call and the program, which no earlier kernel writes. Three parts of the block each do their own part.
template <bool kAnyWorkspace>
__device__ __forceinline__ void fill_workspace(const std::uint64_t* launched, Workspace& workspace) {
  constexpr std::uint32_t kQuarter = kBlockThreads / 4;
  const std::uint64_t entry = launched[blockIdx.y];
  const std::uint64_t* words = launched + static_cast<std::uint32_t>(entry);
  const auto& call = *reinterpret_cast<const Call*>(words);
  if (kAnyWorkspace && call.workspace != 0)
    workspace.base = at<std::byte>(call.workspace) + (std::size_t{blockIdx.x} * workspace_bytes(call));

  if (threadIdx.x < 2 * kQuarter) {
    const std::uint32_t count = has_inline_program(call) ? 0 : call.program_words;
    auto* program = workspace.at<std::uint64_t>(Offsets::program_of(call));
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < count; i += 2 * kQuarter) {
      const bool pair = i + (2 * kQuarter) < count;
      const std::uint64_t second = pair ? __ldg(&at<std::uint64_t>(call.program)[i + (2 * kQuarter)]) : 0;
      program[i] = __ldg(at<std::uint64_t>(call.program) + i);
      if (pair) program[i += 2 * kQuarter] = second;
    }
  } else if (threadIdx.x < 3 * kQuarter) {
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x % kQuarter; i < entry >> 32U; i += kQuarter)
      workspace.at<std::uint64_t>(sizeof(Offsets))[i] = words[i];
  } else {
    const Offsets offsets = Offsets::of(call);
    if (threadIdx.x == 3 * kQuarter) *workspace.at<Offsets>(0) = offsets;
    const std::uint32_t end = offsets.signals + (2 * sizeof(Signal) * call.column_count);
#pragma unroll 1
    for (std::uint32_t i = offsets.channel_states + (16 * (threadIdx.x % kQuarter)); i < end; i += 16 * kQuarter)
      *workspace.at<uint4>(i) = {};
  }
}

/// A writer names its `credit`, which comes in the same trip, so that its first step need not poll.
__device__ __forceinline__ PortState fetch_port_state(const Call& call, const PortState* state, std::uint64_t credit) {
  const auto kept = __ldcg(reinterpret_cast<const ulonglong2*>(state));
  const std::uint64_t seen = credit != 0 ? load_acquire(credit) : 0;
  return {kept.x, seen != 0 ? seen - call.counter_start : kept.y};
}

/// Fetches the lane's counters. Returns false on one thread if the lane failed in an earlier call.
__device__ __forceinline__ bool load_states(Workspace workspace, BlockState& block) {
  const Call& call = workspace.call();
  if (threadIdx.x == kThreads - 1) {
    const LaneState state = at<LaneState>(call.lane_states)[blockIdx.x];
    const bool counts = blockIdx.x == 0 && (call.flags & kTransfer) == 0;
    block.wanted_round = 0;
    block.long_wait_round = ~0U;
    block.sequence = counts ? static_cast<std::uint32_t>(state.collectives) + 1 : 0;
    return state.failed == 0;
  }
  const Port* ports = workspace.at<Port>(workspace.offsets().program + (8 * call.program_words)) - call.port_count;
#pragma unroll 1
  for (std::uint32_t i = threadIdx.x; i < call.port_count; i += kThreads - 1) {
    const Port& port = ports[i];
    const std::uint64_t queue = port.queues + (std::uint64_t{blockIdx.x} * port.lane_bytes);
    workspace.at<PortState>(workspace.offsets().port_states)[i] =
        fetch_port_state(call, at<PortState>(port.states) + blockIdx.x, port.writes != 0 ? queue : 0);
  }
  return true;
}

/// Returns false if a count exceeds its buffer.
__device__ __noinline__ inline bool load_dynamic_extents(const Call& call, Extent* extents) {
  await_previous_kernel();
  for (std::uint32_t i = threadIdx.x; i < 2 * call.rank_count; i += kBlockThreads)
    extents[i] = read_dynamic_extent(call, i);
  __syncthreads();
  return __syncthreads_and(
             static_cast<int>(threadIdx.x != 0 || settle_dynamic_extents(call, extents, blockIdx.x == 0))) != 0;
}

__device__ __forceinline__ void save_port_states(Workspace workspace) {
  const Call& call = workspace.call();
  const Port* end = workspace.at<Port>(workspace.offsets().program + (8 * call.program_words));
#pragma unroll 1
  for (std::uint32_t i = threadIdx.x; i < call.port_count; i += kThreads) {
    at<PortState>((end - call.port_count)[i].states)[blockIdx.x] =
        workspace.at<PortState>(workspace.offsets().port_states)[i];
  }
}

__device__ __forceinline__ Cursor* kept_cursors(const Call& call) {
  return at<Cursor>(call.resume + (std::uint64_t{8} * call.lanes)) + (std::size_t{blockIdx.x} * call.channel_count);
}

/// Takes up where the last phase stopped. Returns false if the lane ended there.
__device__ __noinline__ inline bool resume_phase(const Call& call, ChannelState* channels) {
  await_previous_kernel();
  for (std::uint32_t i = threadIdx.x; i < call.channel_count; i += kBlockThreads)
    channels[i].cursor = kept_cursors(call)[i];
  const std::uint64_t ended = call.resume + (std::uint64_t{8} * blockIdx.x);
  return __syncthreads_or(static_cast<int>(threadIdx.x == 0 && load_acquire(ended) != 0)) == 0;
}

/// The stream sleeps until the doorbell rings, so ring it unless a peer is bound to.
__device__ __noinline__ inline void end_phase(const Call& call, const ChannelState* channels, bool ended) {
  for (std::uint32_t i = threadIdx.x; !ended && i < call.channel_count; i += kBlockThreads)
    kept_cursors(call)[i] = channels[i].cursor;
  __syncthreads();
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

}  // namespace tutti::kit::detail
// NOLINTEND(modernize-avoid-c-arrays)
