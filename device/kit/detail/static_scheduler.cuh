/// @file
/// The static scheduler serves a small program. Each operand of each step has a thread of its own, which keeps its
/// state in registers, so that a hop takes a fraction of the instructions that it does in the general scheduler.
#pragma once

#include <cstdint>

#include "rounds.cuh"

namespace tutti::kit::detail {

/// Which operand a scheduler thread stands for.
struct Assignment {
  bool has_operand;
  bool is_first_step;  ///< Of its channel.
  bool is_only_step;
  std::uint32_t step;
  std::uint32_t place;  ///< Among the step's operands.
  std::uint32_t after;  ///< A thread of the step that precedes this one in its channel; the last precedes the first.
};

/// Deals the operands to the two scheduler warps in order, with each step's in one warp. Both warps call it, and both
/// learn whether the program suits. Here thread t first looks at step t and at channel t.
template <std::uint32_t kWires>
__device__ __forceinline__ bool assign_operands(const Lane<kWires>& lane, Assignment& own) {
  const Call& call = *lane.call;
  if (!is_small(call) || call.step_count > kWarpThreads) return false;
  if (Lane<kWires>::kRuns && (call.flags & kHasRuns) != 0) return false;
  // A channel's steps go through their tiles together, which needs them to be about as long as each other.
  if (call.step_count != call.channel_count && (call.flags & kUneven) != 0) return false;

  const std::uint32_t t = threadIdx.x % kWarpThreads;
  const bool is_step = t < call.step_count;
  const bool is_channel = t < call.channel_count;
  const std::uint32_t first = is_step ? lane.steps[t].first_operand : 0;
  const bool in_first_warp = is_step && first + lane.steps[t].operand_count <= kWarpThreads;
  const std::uint32_t first_steps = warp_or(is_channel ? 1U << lane.channels[t].first_step : 0);
  const std::uint32_t split_step = __popc(warp_ballot(in_first_warp));
  const std::uint32_t next_operand = __shfl_sync(~0U, first, static_cast<int>(split_step));
  const std::uint32_t split = split_step == call.step_count ? call.operand_count : next_operand;
  if (call.operand_count - split > kWarpThreads || warp_any(is_channel && lane.channels[t].messages != 1)) return false;

  const bool second = scheduler_index() != 0;
  const std::uint32_t first_thread = in_first_warp ? first : first - split + kWarpThreads;
  const std::uint32_t leaders = warp_or(is_step && in_first_warp != second ? 1U << (first_thread % kWarpThreads) : 0);
  own.has_operand = t < (second ? call.operand_count - split : split);
  own.step = own.has_operand ? (second ? split_step : 0) + __popc(leaders << (kWarpThreads - 1 - t)) - 1 : 0;
  own.place = threadIdx.x - kThreads - __shfl_sync(~0U, first_thread, static_cast<int>(own.step));
  own.is_first_step = (first_steps >> own.step & 1U) != 0;
  const std::uint32_t later = first_steps >> own.step >> 1U;
  const std::uint32_t last = later != 0 ? own.step + __ffs(static_cast<int>(later)) - 1 : call.step_count - 1;
  own.is_only_step = own.is_first_step && last == own.step;
  own.after = __shfl_sync(~0U, first_thread, static_cast<int>(own.is_first_step ? last : own.step - 1));
  return true;
}

/// What a thread works out once. Its size keeps neighbours in different banks of shared memory.
struct alignas(16) StaticOperand {
  TileRange range;
  LinkEnd end;
  std::uint64_t base;  ///< Of a buffer's block, or the offer for that.
  std::uint64_t channel_length;
  std::uint16_t source_count;
  std::uint16_t operand_count;
  std::uint32_t step;
};
static_assert(sizeof(StaticOperand) * kSchedulerThreads <= 2 * sizeof(Signal) * workspace_columns(Call{}),
              "they lie where the general scheduler has its signals");

template <std::uint32_t kWires>
class StaticScheduler {
 public:
  /// Works out all that does not depend on an earlier kernel.
  __device__ __forceinline__ StaticScheduler(Workspace workspace, const Assignment& own)
      : workspace_{workspace}, lane_{workspace.lane<kWires>(0)} {
    published().watched = 0;
    if (!own.has_operand) return;
    const Step step = lane_.steps[own.step];
    const Operand operand = lane_.operands[step.first_operand + own.place];
    StaticOperand made{.range = lane_.range_of(step, 0),
                       .source_count = static_cast<std::uint16_t>(step.source_count),
                       .operand_count = static_cast<std::uint16_t>(step.operand_count),
                       .step = own.step};
    // A step with no tile left still takes its turn while others of its channel may have one.
    made.channel_length = own.is_only_step ? made.range.length : call().part_bytes;
    if (operand.kind != TUTTI_OPERAND_LINK) {
      made.base = lane_.locate(operand, 0);
    } else {
      made.end = end_of(lane_.ports[operand.index], operand.index, blockIdx.x);
      if (kLoans && step.lends != 0) made.base = lane_.offer_of(step, 0);
    }
    *fixed_ = made;

    offset_ = std::uint64_t{blockIdx.x} * made.range.tile_bytes;
    step_threads_ = (~0U >> (kWarpThreads - step.operand_count)) << ((threadIdx.x % kWarpThreads) - own.place);
    traits_ = own.after | (own.place == 0 ? kLeads : 0U) | (operand.kind == TUTTI_OPERAND_SCRATCH ? kScratch : 0U) |
              (step.lends != 0 ? kLending : 0U) | (is_plain_copy(call(), step.operand_count) ? kPlainCopy : 0U);
    if (offset_ == 0 || offset_ < made.channel_length) state_ = own.is_first_step ? kDue : kAsleep;
  }

  __device__ __forceinline__ void start(std::uint32_t sequence) {
    lane_.sequence = sequence;
    finished_ = !warp_any(state_ != kOver);
  }
  [[nodiscard]] __device__ const Call& call() const { return *lane_.call; }
  [[nodiscard]] __device__ bool is_finished() const { return finished_; }
  [[nodiscard]] __device__ bool is_waiting() const { return waiting_ != 0; }
  [[nodiscard]] __device__ std::uint32_t passed() const { return passed_; }

  __device__ __forceinline__ void follow(const Round& started) {
    const std::uint32_t passed = (traits_ & kWarpThreads) == 0 ? started.passed[0] : started.passed[1];
    if (state_ == kAsleep && (passed >> (traits_ % kWarpThreads) & 1U) != 0) state_ = kDue;
  }

  __device__ __forceinline__ void prepare() {
    passed_ = 0;
    if (state_ == kDue || (kLoans && state_ == kLent)) {
      const StaticOperand own = *fixed_;
      TileSpan span;
      const bool live = Lane<kWires>::cut(own.range, offset_, span);
      bytes_ = span.bytes;
      if (live && own.end.role != kNoLink) {
        pending_ = lane_.prepare_link(own.end, span);
        if (kLoans && own.end.role == kLends) pending_.access.address = own.base + (2 * span.first);
        if (kLoans && state_ == kLent) pending_.signal.role = kAwaitsReturn;
      } else {
        pending_.signal.role = kNoLink;
        pending_.access = {own.base + ((traits_ & kScratch) != 0 ? 0 : span.first), 0};
      }
      state_ = kLoans && live && state_ == kDue && (traits_ & kLending) != 0 ? kToLend : kToPass;
    }
    waiting_ = warp_ballot(state_ >= kToPass);
  }

  [[nodiscard]] __device__ __forceinline__ bool poll() {
    return pending_.watched == 0 || lane_.poll(pending_, published()) != Outcome::kFailed;
  }

  /// Adds each step whose threads are all ready to the round. Returns whether there was one.
  __device__ __forceinline__ bool commit(std::uint32_t round, std::uint32_t& flags, bool& ok) {
    const std::uint32_t unready = warp_ballot(pending_.watched != 0) | ~waiting_;
    const bool ready = (unready & step_threads_) == 0;
    const std::uint32_t committed = warp_ballot(ready);
    if (committed == 0) return false;

    const StaticOperand& own = *fixed_;
    const std::uint64_t address = pending_.access.address;
    const std::uint32_t misalignment = misalignment_of(address, step_threads_);
    const bool in_place = __shfl_down_sync(~0U, address, 1) == address && (traits_ & kPlainCopy) != 0;
    const bool works = ready && (!kLoans || (traits_ & kLending) == 0);
    const bool moves = works && (traits_ & kLeads) != 0 && bytes_ != 0 && !in_place;
    TileWork& added = add_work(workspace_, round, moves, flags);
    const std::uint32_t first_access = (round % 2 * kSchedulerThreads) + (threadIdx.x - kThreads);
    if (moves)
      added = {bytes_,   own.source_count,         first_access, misalignment, own.operand_count,
               own.step, own.range.start + offset_};
    passed_ |= kLoans ? warp_ballot(ready && state_ == kToPass) : committed;
    if (ready) {
      if (!Lane<kWires>::claim(pending_)) ok = false;
      workspace_.accesses()[first_access] = pending_.access;
      pending_.signal = lane_.commit(pending_);
      committed_ = true;
      if (kLoans && state_ == kToLend) {
        state_ = kLent;
      } else {
        offset_ += own.range.pass_bytes;
        state_ = offset_ < own.channel_length ? kAsleep : kOver;
      }
    }
    flags |= !kLoans || warp_any(works) ? kBusy : 0U;
    waiting_ &= ~committed;
    finished_ = !warp_any(state_ != kOver);
    return true;
  }

  /// Sends the early signals of `round`, and the others of the round before.
  __device__ __forceinline__ void send(std::uint32_t round) {
    const bool early = kWires != kBulk && goes_early(pending_.signal.role);
    if (committed_ && early) lane_.send(pending_.signal, round > 1);
    if (held_.role != kNoLink) lane_.send(held_, true);
    held_ = pending_.signal;
    if (!committed_ || early) held_.role = kNoLink;
    committed_ = false;
  }

  __device__ __forceinline__ void publish_operands(bool ok) const {
    published().signal = pending_.signal;
    if (ok) published().watched = pending_.watched;
  }

 private:
  static constexpr bool kLoans = Lane<kWires>::kLoans;

  /// A step is asleep until the one before it has passed, then due, then prepared: to pass, or first to lend.
  enum State : std::uint32_t { kOver, kAsleep, kDue, kLent, kToPass, kToLend };
  /// The bits below these hold Assignment::after.
  enum Trait : std::uint32_t { kLeads = 256, kScratch = 512, kLending = 1024, kPlainCopy = 2048 };

  [[nodiscard]] __device__ OperandState& published() const {
    return workspace_.operand_states()[threadIdx.x - kThreads];
  }

  Workspace workspace_;
  Lane<kWires> lane_;
  StaticOperand* fixed_ = workspace_.at<StaticOperand>(workspace_.offsets().signals) + (threadIdx.x - kThreads);
  std::uint32_t traits_ = 0;
  std::uint32_t step_threads_ = 1U << (threadIdx.x % kWarpThreads);

  State state_ = kOver;
  std::uint64_t offset_ = 0;
  std::uint32_t bytes_ = 0;
  OperandState pending_{};
  Signal held_{};  ///< Until its round has ended.
  bool committed_ = false;

  std::uint32_t waiting_ = 0;  ///< These two have a bit for each thread of the warp.
  std::uint32_t passed_ = 0;
  bool finished_ = false;
};

}  // namespace tutti::kit::detail
