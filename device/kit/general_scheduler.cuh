/// @file
/// Schedules any program, and resumes it in phases. A thread stands for one seat after another, and all state is in the
/// workspace.
#pragma once

#include <cstdint>

#include "rounds.cuh"

namespace tutti::kit::detail {

template <std::uint32_t kWires>
class GeneralScheduler {
 public:
  __device__ __forceinline__ explicit GeneralScheduler(Workspace workspace)
      : workspace_{workspace},
        lane_{workspace.lane<kWires>(0)},
        first_seat_{scheduler_index() != 0 ? call().split_seat : 0},
        end_seat_{scheduler_index() != 0 ? call().seat_count : call().split_seat},
        open_channels_{scheduler_index() != 0 ? call().channel_count - call().split_channel : call().split_channel} {
    for_each_seat([&](std::uint32_t i, bool /*own*/) { workspace_.seats()[i].watched = 0; });
  }

  __device__ void start(std::uint32_t sequence) { lane_.sequence = sequence; }
  __device__ void follow(const Round& /*started*/) const {}
  [[nodiscard]] __device__ bool is_finished() const { return open_channels_ == 0; }
  [[nodiscard]] __device__ bool is_waiting() const { return waiting_channels_ != 0; }
  [[nodiscard]] static __device__ std::uint32_t passed() { return 0; }
  static __device__ void show_seats(bool /*sound*/) {}
  [[nodiscard]] __device__ const Call& call() const { return *lane_.call; }

  /// A channel's last seat writes its state, after all the others have read it.
  __device__ __forceinline__ void aim() {
    if (waiting_channels_ == open_channels_) return;
    for_each_seat([&](std::uint32_t i, bool own) {
      const std::uint32_t which = lane_.seat_channels[i];
      const Channel channel = lane_.channels[which];
      ChannelState& state = workspace_.channel_states()[which];
      Cursor cursor = state.cursor;
      const bool aims = own && state.stage == kToAim;
      const std::uint32_t place = i - channel.first_seat;
      const bool leads = aims && place + 1 == channel.seat_count;
      Span span;
      const bool found = aims && lane_.find_step(channel, cursor, span);
      if (found) {
        const Step step = lane_.steps[channel.first_step + cursor.step];
        const Seat seat = place < step.operand_count ? lane_.aim(step, place, span, cursor) : Seat{};
        const bool lends = kLoans && step.lends != 0;
        workspace_.seats()[i] = seat;
        if (!lends && (!kLoans || seat.notice.role < kPulls)) note_alignment(state, seat.access);
        if (leads) {
          state.job = {span.bytes, step.source_count,  channel.first_seat,
                       0,          step.operand_count, channel.first_step + cursor.step,
                       span.first};
          if (kLoans) state.lends = step.lends;
        }
      }
      open_channels_ -= __popc(warp_ballot(leads && !found));
      if (leads) state.cursor = cursor, state.stage = found ? kAimed : kEnded;
    });
    waiting_channels_ = open_channels_;
  }

  [[nodiscard]] __device__ __forceinline__ bool look() {
    bool sound = true;
    ++looks_;
    for_each_seat([&](std::uint32_t i, bool own) {
      Seat& seat = workspace_.seats()[i];
      if (!own || seat.watched == 0) return;
      ChannelState& state = workspace_.channel_states()[lane_.seat_channels[i]];
      const Outcome outcome = lane_.look(seat, seat);
      if (outcome != Outcome::kJob) state.blocked_at = looks_;
      if (outcome == Outcome::kFailed) sound = false;
      if (kLoans && outcome == Outcome::kJob && seat.notice.role >= kPulls) note_alignment(state, seat.access);
    });
    return sound;
  }

  /// Adds each channel whose seats are all ready to the round. Returns whether there was one.
  __device__ __forceinline__ bool take(std::uint32_t round, std::uint32_t& news, bool& sound) {
    const std::uint32_t waited = waiting_channels_;
    for_each_seat([&](std::uint32_t i, bool own) {
      const std::uint32_t which = lane_.seat_channels[i];
      ChannelState& state = workspace_.channel_states()[which];
      const bool ready = own && state.stage == kAimed && state.blocked_at != looks_;
      if (!warp_any(ready)) return;
      const std::uint32_t first_access = round % 2 * call().seat_count;
      const Channel channel = lane_.channels[which];
      const bool lends = kLoans && state.lends != 0;
      const bool leads = ready && i + 1 == channel.first_seat + channel.seat_count;
      if (ready) {
        const Seat seat = workspace_.seats()[i];
        if (!Lane<kWires>::claim(seat)) sound = false;
        workspace_.accesses()[first_access + i] = seat.access;
        notices(round)[i] = lane_.take(seat);
      }
      const bool moves = leads && !lends && state.job.bytes != 0 && !copies_onto_itself(state.job);
      const std::uint32_t movers = warp_ballot(moves);
      if (moves) {
        Job job = state.job;
        job.first_access += first_access;
        job.misalignment = state.misalignment;
        workspace_.jobs()[Workspace::job_index(round, scheduler_index(), (news / kOneJob) + threads_before(movers))] =
            job;
      }
      bool ends = false;
      if (leads) {
        Cursor cursor = state.cursor;
        Lane<kWires>::pass_step(channel, lends, cursor);
        ends = cursor.message == channel.messages;
        state.cursor = cursor, state.stage = ends ? kEnded : kToAim, state.misalignment = 0;
      }
      news = (news + (__popc(movers) * kOneJob)) | (warp_any(leads && !lends) ? kBusy : 0U);
      waiting_channels_ -= __popc(warp_ballot(leads));
      open_channels_ -= __popc(warp_ballot(ends));
    });
    if (waited != waiting_channels_) took_ |= 1U;
    return waited != waiting_channels_;
  }

  /// Posts the early notices of `round`, and the others of the round before.
  __device__ __forceinline__ void post(std::uint32_t round) {
#pragma unroll 1
    for (std::uint32_t age = kWires == kBulk ? 1 : 0; age < 2; ++age) {
      if ((took_ >> age & 1U) == 0) continue;
      Notice* taken = notices(round - age);
      for_each_seat([&](std::uint32_t i, bool own) {
        const Notice notice = taken[i];
        if (!own || notice.role == kNoLink || (age == 0 && !goes_early(notice.role))) return;
        taken[i].role = kNoLink;
        lane_.post(notice, round > 1);
        lane_.wake_peer(notice);
      });
    }
    took_ <<= 1U;
  }

 private:
  static constexpr bool kLoans = Lane<kWires>::kLoans;

  [[nodiscard]] __device__ Notice* notices(std::uint32_t round) const {
    return workspace_.at<Notice>(call().layout.notices) + (round % 2 * call().seat_count);
  }

  /// The whole warp calls `visit` for each row of 32 seats. Threads past the end get the last one, not as their own.
  template <typename Visit>
  __device__ __forceinline__ void for_each_seat(Visit visit) const {
#pragma unroll 1
    for (std::uint32_t row = first_seat_; row < end_seat_; row += kWarpThreads) {
      const std::uint32_t seat = row + (threadIdx.x % kWarpThreads);
      visit(min(seat, end_seat_ - 1), seat < end_seat_);
    }
    __syncwarp();
  }

  static __device__ __forceinline__ void note_alignment(ChannelState& state, const Access& access) {
    if (const auto bits = static_cast<std::uint32_t>(access.address % 16); bits != 0)
      atomicOr(&state.misalignment, bits);
  }

  [[nodiscard]] __device__ __forceinline__ bool copies_onto_itself(const Job& job) const {
    const Seat* seats = workspace_.seats() + job.first_access;
    return job.operand_count == 2 && (call().flags & (kPrescale | kOwnSteps)) == 0 &&
           seats[0].access.address == seats[1].access.address;
  }

  Workspace workspace_;
  Lane<kWires> lane_;
  std::uint32_t first_seat_;
  std::uint32_t end_seat_;
  std::uint32_t open_channels_;
  std::uint32_t waiting_channels_ = 0;
  std::uint32_t looks_ = 0;
  std::uint32_t took_ = 0;  ///< Bit n: it took steps n rounds ago.
};

}  // namespace tutti::kit::detail
