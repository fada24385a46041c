/// @file
/// Schedules a small program. Each operand of each step has a thread of its own, which keeps its state in registers, so
/// that a hop takes a fraction of the instructions that it does in general.
#pragma once

#include <cstdint>

#include "rounds.cuh"

namespace tutti::kit::detail {

template <std::uint32_t kWires>
class DutyScheduler {
 public:
  /// Works out all that does not depend on an earlier kernel.
  __device__ __forceinline__ explicit DutyScheduler(Workspace workspace)
      : workspace_{workspace}, lane_{workspace.lane<kWires>(0)} {
    const Duty duty = (reinterpret_cast<const Duty*>(lane_.ports) - kDuties)[threadIdx.x - kThreads];
    shown().watched = 0;
    if (duty.flags == 0) return;
    const Step step = lane_.steps[duty.step];
    const Operand operand = lane_.operands[step.first_operand + duty.place];
    Brief made{.stretch = lane_.stretch_of(step, 0),
               .source_count = static_cast<std::uint16_t>(step.source_count),
               .operand_count = static_cast<std::uint16_t>(step.operand_count),
               .step = duty.step};
    // A step with no tile left still takes its turn while others of its channel may have one.
    made.channel_length = (duty.flags & kOnlyStep) != 0 ? made.stretch.length : call().part_bytes;
    if (operand.kind != TUTTI_OPERAND_LINK) {
      made.base = lane_.locate(operand, 0);
    } else {
      made.end = end_of(lane_.ports[operand.index], operand.index, blockIdx.x);
      if (kLoans && step.lends != 0) made.base = lane_.offer_of(step, 0);
    }
    *brief_ = made;

    offset_ = std::uint64_t{blockIdx.x} * made.stretch.tile_bytes;
    step_threads_ = (~0U >> (kWarpThreads - step.operand_count)) << ((threadIdx.x % kWarpThreads) - duty.place);
    const bool may_skip = step.operand_count == 2 && (call().flags & (kPrescale | kOwnSteps)) == 0;
    traits_ = duty.after | (duty.place == 0 ? kLeads : 0U) | (operand.kind == TUTTI_OPERAND_SCRATCH ? kScratch : 0U) |
              (step.lends != 0 ? kLending : 0U) | (may_skip ? kPlainCopy : 0U);
    if (offset_ == 0 || offset_ < made.channel_length) state_ = (duty.flags & kFirstStep) != 0 ? kDue : kAsleep;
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

  __device__ __forceinline__ void aim() {
    passed_ = 0;
    if (state_ == kDue || (kLoans && state_ == kLent)) {
      const Brief own = *brief_;
      Span span;
      const bool live = Lane<kWires>::cut(own.stretch, offset_, span);
      bytes_ = span.bytes;
      if (live && own.end.role != kNoLink) {
        seat_ = lane_.aim_at(own.end, span);
        if (kLoans && own.end.role == kLends) seat_.access.address = own.base + (2 * span.first);
        if (kLoans && state_ == kLent) seat_.notice.role = kAwaitsReturn;
      } else {
        seat_.notice.role = kNoLink;
        seat_.access = {own.base + ((traits_ & kScratch) != 0 ? 0 : span.first), 0};
      }
      state_ = kLoans && live && state_ == kDue && (traits_ & kLending) != 0 ? kToLend : kToPass;
    }
    waiting_ = warp_ballot(state_ >= kToPass);
  }

  [[nodiscard]] __device__ __forceinline__ bool look() {
    return seat_.watched == 0 || lane_.look(seat_, shown()) != Outcome::kFailed;
  }

  /// Adds each step whose threads are all ready to the round. Returns whether there was one.
  __device__ __forceinline__ bool take(std::uint32_t round, std::uint32_t& news, bool& sound) {
    const std::uint32_t unready = warp_ballot(seat_.watched != 0) | ~waiting_;
    const bool ready = (unready & step_threads_) == 0;
    const std::uint32_t taken = warp_ballot(ready);
    if (taken == 0) return false;

    const Brief& own = *brief_;
    const std::uint64_t address = seat_.access.address;
    const std::uint32_t misalignment = misalignment_of(address, step_threads_);
    const bool in_place = __shfl_down_sync(~0U, address, 1) == address && (traits_ & kPlainCopy) != 0;
    const bool works = ready && (!kLoans || (traits_ & kLending) == 0);
    const bool moves = works && (traits_ & kLeads) != 0 && bytes_ != 0 && !in_place;
    const std::uint32_t movers = warp_ballot(moves);
    const std::uint32_t first_access = (round % 2 * kDuties) + (threadIdx.x - kThreads);
    if (moves) {
      workspace_.jobs()[Workspace::job_index(round, scheduler_index(), (news / kOneJob) + threads_before(movers))] = {
          bytes_,   own.source_count,           first_access, misalignment, own.operand_count,
          own.step, own.stretch.start + offset_};
    }
    passed_ |= kLoans ? warp_ballot(ready && state_ == kToPass) : taken;
    if (ready) {
      if (!Lane<kWires>::claim(seat_)) sound = false;
      workspace_.accesses()[first_access] = seat_.access;
      seat_.notice = lane_.take(seat_);
      taken_ = true;
      if (kLoans && state_ == kToLend) {
        state_ = kLent;
      } else {
        offset_ += own.stretch.pass_bytes;
        state_ = offset_ < own.channel_length ? kAsleep : kOver;
      }
    }
    news = (news + (__popc(movers) * kOneJob)) | (!kLoans || warp_any(works) ? kBusy : 0U);
    waiting_ &= ~taken;
    finished_ = !warp_any(state_ != kOver);
    return true;
  }

  /// Posts the early notices of `round`, and the others of the round before.
  __device__ __forceinline__ void post(std::uint32_t round) {
    const bool early = kWires != kBulk && goes_early(seat_.notice.role);
    if (taken_ && early) lane_.post(seat_.notice, round > 1);
    if (held_.role != kNoLink) lane_.post(held_, true);
    held_ = seat_.notice;
    if (!taken_ || early) held_.role = kNoLink;
    taken_ = false;
  }

  __device__ __forceinline__ void show_seats(bool sound) const {
    shown().notice = seat_.notice;
    if (sound) shown().watched = seat_.watched;
  }

 private:
  static constexpr bool kLoans = Lane<kWires>::kLoans;

  /// A step is asleep until the one before it has passed, then due, then aimed: to pass, or first to lend.
  enum State : std::uint32_t { kOver, kAsleep, kDue, kLent, kToPass, kToLend };
  /// The bits below these hold Duty::after.
  enum Trait : std::uint32_t { kLeads = 256, kScratch = 512, kLending = 1024, kPlainCopy = 2048 };

  [[nodiscard]] __device__ Seat& shown() const { return workspace_.seats()[threadIdx.x - kThreads]; }

  Workspace workspace_;
  Lane<kWires> lane_;
  Brief* brief_ = workspace_.at<Brief>(call().layout.briefs) + (threadIdx.x - kThreads);
  std::uint32_t traits_ = 0;
  std::uint32_t step_threads_ = 1U << (threadIdx.x % kWarpThreads);

  State state_ = kOver;
  std::uint64_t offset_ = 0;
  std::uint32_t bytes_ = 0;
  Seat seat_{};
  Notice held_{};  ///< Until its round has ended.
  bool taken_ = false;

  std::uint32_t waiting_ = 0;  ///< These two have a bit for each thread of the warp.
  std::uint32_t passed_ = 0;
  bool finished_ = false;
};

}  // namespace tutti::kit::detail
