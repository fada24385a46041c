/// @file
/// The general scheduler serves any program, and resumes it in phases. A thread stands for one column after another,
/// and all state is in the workspace.
#pragma once

#include <cstdint>

#include "rounds.cuh"

namespace tutti::kit::detail {

template <std::uint32_t kWires>
class GeneralScheduler {
 public:
  __device__ __forceinline__ explicit GeneralScheduler(Workspace workspace)
      : workspace_{workspace}, lane_{workspace.lane<kWires>(0)} {
    // A warp polls 32 columns at once, and a second scheduler is worth its barriers only past that.
    const std::uint32_t columns = call().column_count;
    const std::uint32_t split =
        columns <= kWarpThreads ? call().channel_count : max(find_channel(max(kWarpThreads, columns / 2)), 1U);
    const std::uint32_t split_column = split < call().channel_count ? lane_.channels[split].first_column : columns;
    const bool second = scheduler_index() != 0;
    first_column_ = second ? split_column : 0;
    end_column_ = second ? columns : split_column;
    open_channels_ = second ? call().channel_count - split : split;
    for_each_column([&](std::uint32_t i, bool /*own*/) {
      workspace_.operand_states()[i].watched = 0;
      channel_of(i) = find_channel(i);
    });
  }

  __device__ void start(std::uint32_t sequence) { lane_.sequence = sequence; }
  __device__ void follow(const Round& /*started*/) const {}
  [[nodiscard]] __device__ bool is_finished() const { return open_channels_ == 0; }
  [[nodiscard]] __device__ bool is_waiting() const { return waiting_channels_ != 0; }
  [[nodiscard]] static __device__ std::uint32_t passed() { return 0; }
  static __device__ void publish_operands(bool /*ok*/) {}
  [[nodiscard]] __device__ const Call& call() const { return *lane_.call; }

  /// A channel's last column writes its state, after all the others have read it.
  __device__ __forceinline__ void prepare() {
    if (waiting_channels_ == open_channels_) return;
    for_each_column([&](std::uint32_t i, bool own) {
      const std::uint32_t which = channel_of(i);
      const Channel channel = lane_.channels[which];
      ChannelState& state = workspace_.channel_states()[which];
      Cursor cursor = state.cursor;
      const bool prepares = own && state.stage == kUnprepared;
      const std::uint32_t place = i - channel.first_column;
      const bool leads = prepares && place + 1 == channel.columns;
      TileSpan span;
      const bool found = prepares && lane_.find_step(channel, cursor, span);
      if (found) {
        const Step step = lane_.steps[channel.first_step + cursor.step];
        const OperandState pending =
            place < step.operand_count ? lane_.prepare(step, place, span, cursor) : OperandState{};
        const bool lends = kLoans && step.lends != 0;
        workspace_.operand_states()[i] = pending;
        if (!lends && (!kLoans || pending.signal.role < kPulls)) note_alignment(state, pending.access);
        if (leads) {
          state.work = {span.bytes, step.source_count,  channel.first_column,
                        0,          step.operand_count, channel.first_step + cursor.step,
                        span.first};
          if (kLoans) state.lends = step.lends;
        }
      }
      open_channels_ -= __popc(warp_ballot(leads && !found));
      if (leads) state.cursor = cursor, state.stage = found ? kPrepared : kEnded;
    });
    waiting_channels_ = open_channels_;
  }

  [[nodiscard]] __device__ __forceinline__ bool poll() {
    bool ok = true;
    ++polls_;
    for_each_column([&](std::uint32_t i, bool own) {
      OperandState& pending = workspace_.operand_states()[i];
      if (!own || pending.watched == 0) return;
      ChannelState& state = workspace_.channel_states()[channel_of(i)];
      const Outcome outcome = lane_.poll(pending, pending);
      if (outcome != Outcome::kProgressed) state.blocked_at = polls_;
      if (outcome == Outcome::kFailed) ok = false;
      if (kLoans && outcome == Outcome::kProgressed && pending.signal.role >= kPulls)
        note_alignment(state, pending.access);
    });
    return ok;
  }

  /// Adds each channel whose operands are all ready to the round. Returns whether there was one.
  __device__ __forceinline__ bool commit(std::uint32_t round, std::uint32_t& flags, bool& ok) {
    const std::uint32_t waited = waiting_channels_;
    for_each_column([&](std::uint32_t i, bool own) {
      const std::uint32_t which = channel_of(i);
      ChannelState& state = workspace_.channel_states()[which];
      const bool ready = own && state.stage == kPrepared && state.blocked_at != polls_;
      if (!warp_any(ready)) return;
      const std::uint32_t first_access = round % 2 * call().column_count;
      const Channel channel = lane_.channels[which];
      const bool lends = kLoans && state.lends != 0;
      const bool leads = ready && i + 1 == channel.first_column + channel.columns;
      if (ready) {
        const OperandState pending = workspace_.operand_states()[i];
        if (!Lane<kWires>::claim(pending)) ok = false;
        workspace_.accesses()[first_access + i] = pending.access;
        signals(round)[i] = lane_.commit(pending);
      }
      const bool moves = leads && !lends && state.work.bytes != 0 && !copies_onto_itself(state.work);
      TileWork& added = add_work(workspace_, round, moves, flags);
      if (moves) {
        TileWork work = state.work;
        work.first_access += first_access;
        work.misalignment = state.misalignment;
        added = work;
      }
      bool ends = false;
      if (leads) {
        Cursor cursor = state.cursor;
        Lane<kWires>::pass_step(channel, lends, cursor);
        ends = cursor.message == channel.messages;
        state.cursor = cursor, state.stage = ends ? kEnded : kUnprepared, state.misalignment = 0;
      }
      flags |= warp_any(leads && !lends) ? kBusy : 0U;
      waiting_channels_ -= __popc(warp_ballot(leads));
      open_channels_ -= __popc(warp_ballot(ends));
    });
    if (waited != waiting_channels_) committed_rounds_ |= 1U;
    return waited != waiting_channels_;
  }

  /// Sends the early signals of `round`, and the others of the round before.
  __device__ __forceinline__ void send(std::uint32_t round) {
#pragma unroll 1
    for (std::uint32_t age = kWires == kBulk ? 1 : 0; age < 2; ++age) {
      if ((committed_rounds_ >> age & 1U) == 0) continue;
      Signal* committed = signals(round - age);
      for_each_column([&](std::uint32_t i, bool own) {
        const Signal signal = committed[i];
        if (!own || signal.role == kNoLink || (age == 0 && !goes_early(signal.role))) return;
        committed[i].role = kNoLink;
        lane_.send(signal, round > 1);
        lane_.wake_peer(signal);
      });
    }
    committed_rounds_ <<= 1U;
  }

 private:
  static constexpr bool kLoans = Lane<kWires>::kLoans;

  [[nodiscard]] __device__ __forceinline__ std::uint32_t find_channel(std::uint32_t column) const {
    std::uint32_t low = 0;
#pragma unroll 1
    for (std::uint32_t high = call().channel_count; high - low > 1;) {
      const std::uint32_t middle = (low + high) / 2;
      const bool below = column < lane_.channels[middle].first_column;
      high = below ? middle : high;
      low = below ? low : middle;
    }
    return low;
  }

  /// Keeps what find_channel() said.
  [[nodiscard]] __device__ std::uint32_t& channel_of(std::uint32_t column) const {
    return workspace_.at<std::uint32_t>(workspace_.offsets().column_channels)[column];
  }

  [[nodiscard]] __device__ Signal* signals(std::uint32_t round) const {
    return workspace_.at<Signal>(workspace_.offsets().signals) + (round % 2 * call().column_count);
  }

  /// The whole warp calls `visit` for each run of 32 columns. Threads past the end get the last one, not as their own.
  template <typename Visit>
  __device__ __forceinline__ void for_each_column(Visit visit) const {
#pragma unroll 1
    for (std::uint32_t row = first_column_; row < end_column_; row += kWarpThreads) {
      const std::uint32_t column = row + (threadIdx.x % kWarpThreads);
      visit(min(column, end_column_ - 1), column < end_column_);
    }
    __syncwarp();
  }

  static __device__ __forceinline__ void note_alignment(ChannelState& state, const Access& access) {
    if (const auto bits = static_cast<std::uint32_t>(access.address % 16); bits != 0)
      atomicOr(&state.misalignment, bits);
  }

  [[nodiscard]] __device__ __forceinline__ bool copies_onto_itself(const TileWork& work) const {
    if (Lane<kWires>::kRuns && lane_.steps[work.step].run != 0) return false;  // Runs may start alike, and then part.
    const OperandState* operand_states = workspace_.operand_states() + work.first_access;
    return is_plain_copy(call(), work.operand_count) &&
           operand_states[0].access.address == operand_states[1].access.address;
  }

  Workspace workspace_;
  Lane<kWires> lane_;
  std::uint32_t first_column_ = 0;
  std::uint32_t end_column_ = 0;
  std::uint32_t open_channels_ = 0;
  std::uint32_t waiting_channels_ = 0;
  std::uint32_t polls_ = 0;
  std::uint32_t committed_rounds_ = 0;  ///< Bit n: it committed steps n rounds ago.
};

}  // namespace tutti::kit::detail
