// The kernels for sends and receives. All three speak one protocol, so the two ends of a transfer may run different
// ones.
#include "device/kit/kernels.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::kit {
namespace {

using detail::kWarpThreads;

struct MixedTransfers {
  static __device__ __forceinline__ bool run(const Tile& tile, std::uint32_t& turn) {
    if ((tile.accesses[0].flag | tile.accesses[1].flag) == 0) return HotSteps<Copy, kBulk>::run(tile, turn);
    return HotSteps<Copy, kFlagged>::run(tile, turn);
  }
};

// What a short transfer seldom needs is out of line, since fetching its code is a good part of its time.
__device__ __noinline__ std::uint64_t load_odd(std::uint64_t address, std::uint32_t bytes) {
  return detail::load_ragged(address, bytes);
}
__device__ __noinline__ void store_odd(std::uint64_t address, std::uint64_t word, std::uint32_t bytes) {
  detail::store_ragged(address, word, bytes);
}

/// A warp's wait for its peer.
struct Wait {
  std::uint64_t since = 0;
  std::uint64_t abort_due = 0;
  std::uint32_t quiet_until = 0;  ///< As in kit::WaitState.
  std::uint32_t lasts = 1;
};

__device__ __noinline__ Wait look_up(Wait wait, const Call& call, std::uint64_t peer, std::uint64_t sends,
                                     std::uint64_t bytes) {
  const std::uint64_t now = nanoseconds();
  if (wait.since == 0) return {now, now + kAbortNanoseconds};
  const std::uint64_t idle = now - wait.since;
  if (const auto units = static_cast<std::uint32_t>(idle / kNoteNanoseconds);
      static_cast<std::int32_t>(units - wait.quiet_until) > 0) {
    wait.quiet_until = units + note_interval(units) - 1;
    write_note(wait_note_of(call), {now, kWaitNote, call.id, 0, peer, sends, bytes, 0, 0, idle});
  }
  if (now < wait.abort_due) return wait;
  wait.abort_due = now + kAbortNanoseconds;
  wait.lasts = aborted(call) ? 0 : 1;
  return wait;
}

/// One warp's transfer of at most kLongestFlaggedTransfer bytes, which is all in lane 0.
class ShortTransfer {
 public:
  __device__ __forceinline__ ShortTransfer(const Call& call, const Port& port, const Extent& extent)
      : call_{call},
        port_{port},
        data_{extent.offset},
        bytes_{static_cast<std::uint32_t>(extent.bytes)},
        whole_words_{data_ % 8 == 0 ? bytes_ / 8 : 0} {}

  /// Each returns false if it gave up.
  __device__ __forceinline__ bool send() {
    const std::uint64_t first_word = load(thread());  // It travels while the counters do.
    if (!start()) return false;
    for (std::uint32_t polls = 1; static_cast<std::uint32_t>(state_.count - state_.credit) >= port_.depth; ++polls) {
      if (!keeps_waiting(polls)) return false;
      state_ = fetch_state();
    }
    if (thread() == 0) store_line(slot(), header());
    if (thread() < words()) store_line(line(thread()), {first_word, number()});
#pragma unroll 4
    for (std::uint32_t i = thread() + kWarpThreads; i < words(); i += kWarpThreads)
      store_line(line(i), {load(i), number()});
    return finish();
  }

  __device__ __forceinline__ bool receive() {
    if (!start()) return false;
    std::uint32_t first = thread();
    for (std::uint32_t polls = 1; first == thread() || first - thread() < words(); ++polls) {
      const Line seen = load_line(slot());
      Line lines[kInFlight];
      bool whole = header_is(seen.flag, number());
#pragma unroll
      for (std::uint32_t k = 0; k < kInFlight; ++k) {
        const std::uint32_t i = first + (k * kWarpThreads);
        lines[k] = i < words() ? load_line(line(i)) : Line{0, number()};
      }
      if (detail::warp_any(whole && seen.value != header().value)) return refuse();
#pragma unroll
      for (const Line& each : lines) whole = whole && each.flag == number();
      if (detail::warp_any(!whole)) {
        if (!keeps_waiting(polls)) return false;
        continue;
      }
#pragma unroll
      for (std::uint32_t k = 0; k < kInFlight; ++k) store(first + (k * kWarpThreads), lines[k].value);
      first += kInFlight * kWarpThreads;
    }
    if (thread() == 0) store_line(port_.queues, {number(), 0});
    return finish();
  }

  /// For a send to this rank itself.
  static __device__ __forceinline__ void copy(const Extent& from, const Extent& to) {
#pragma unroll 1
    for (std::uint32_t offset = 8 * thread(); offset < from.bytes; offset += 8 * kWarpThreads) {
      const auto left = static_cast<std::uint32_t>(from.bytes - offset);
      store_odd(to.offset + offset, load_odd(from.offset + offset, left), left);
    }
  }

 private:
  static constexpr std::uint32_t kInFlight = 4;
  static constexpr std::uint32_t kPollsBetweenLooks = 256;

  static __device__ std::uint32_t thread() { return threadIdx.x % kWarpThreads; }
  [[nodiscard]] __device__ std::uint32_t words() const { return (bytes_ + 7) / 8; }
  [[nodiscard]] __device__ std::uint64_t number() const { return call_.counter_start + state_.count + 1; }
  [[nodiscard]] __device__ Line header() const {
    return {header_value(bytes_, flagged_bytes(bytes_)), header_flag(number(), call_.stamp)};
  }
  [[nodiscard]] __device__ std::uint64_t slot() const {
    return port_.queues + kControlBytes + ((state_.count & (port_.depth - 1U)) * port_.slot_bytes);
  }
  [[nodiscard]] __device__ std::uint64_t line(std::uint32_t i) const {
    return slot() + port_.slot_bytes - kFlaggedTransferRoom + (i * sizeof(Line));
  }
  [[nodiscard]] __device__ std::uint64_t load(std::uint32_t i) const {
    if (i < whole_words_) return at<std::uint64_t>(data_)[i];
    return i < words() ? load_odd(data_ + (8 * std::uint64_t{i}), bytes_ - (8 * i)) : 0;
  }
  __device__ void store(std::uint32_t i, std::uint64_t word) const {
    if (i < whole_words_) return void(at<std::uint64_t>(data_)[i] = word);
    if (i < words()) store_odd(data_ + (8 * std::uint64_t{i}), word, bytes_ - (8 * i));
  }

  /// The same on all threads of the warp.
  [[nodiscard]] __device__ __forceinline__ PortState fetch_state() const {
    const auto kept = __ldcg(at<ulonglong2>(port_.states));
    const std::uint64_t seen = port_.writes != 0 ? __shfl_sync(~0U, load_line(port_.queues).value, 0) : 0;
    return {kept.x, seen != 0 ? seen - call_.counter_start : kept.y};
  }

  [[nodiscard]] __device__ __forceinline__ bool start() {
    const std::uint64_t failed = __ldcg(at<ulonglong2>(call_.lane_states)).y;
    state_ = fetch_state();
    return !detail::warp_any(failed != 0);
  }

  [[nodiscard]] __device__ __forceinline__ bool finish() const {
    __syncwarp();
    if (thread() == 0) *at<PortState>(port_.states) = {state_.count + 1, state_.credit};
    return true;
  }

  [[nodiscard]] __device__ bool refuse() const {
    if (thread() == 0)
      report_fault(call_.status, call_.id, kMismatchNote, 0, port_.peer, 0, bytes_,
                   header_part_bytes(load_line(slot()).value), 0);
    return false;
  }

  [[nodiscard]] __device__ __forceinline__ bool keeps_waiting(std::uint32_t polls) {
    if (polls % kPollsBetweenLooks != 0) return true;
    if (thread() == 0) wait_ = look_up(wait_, call_, port_.peer, port_.writes, bytes_);
    return !detail::warp_any(wait_.lasts == 0);
  }

  const Call& call_;
  const Port& port_;
  std::uint64_t data_;
  std::uint32_t bytes_;
  std::uint32_t whole_words_;
  PortState state_{};
  Wait wait_;
};

}  // namespace

/// For a group whose channels each have one short transfer, and whose launch holds its program. It gives each channel a
/// warp, and so needs no scheduler.
extern "C" __global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    tutti_short_transfers(const __grid_constant__ Launch launch) {
  const std::uint64_t* words = launch.words + static_cast<std::uint32_t>(launch.words[0]);
  const auto& call = *reinterpret_cast<const Call*>(words);
  const std::uint32_t channel = ((blockIdx.x * kBlockThreads) + threadIdx.x) / kWarpThreads;
  if (channel >= call.channel_count) return;
  const auto* extents = reinterpret_cast<const Extent*>(words + kCallWords);
  const auto lane = Lane<kBulk>::of(call, words + words_with_extents(call), extents);
  // Each channel is one step with two operands, and has at most one port.
  const Operand from = lane.operands[2 * std::size_t{channel}];
  const Operand to = lane.operands[(2 * std::size_t{channel}) + 1];
  const bool sends = to.kind == TUTTI_OPERAND_LINK;
  const bool receives = from.kind == TUTTI_OPERAND_LINK;
  const Extent input = extents[receives ? 0 : from.index];
  const Extent output = extents[sends ? 0 : call.extent_counts[0] + to.index];
  const Port port = sends || receives ? lane.ports[sends ? to.index : from.index] : Port{};
  ShortTransfer transfer{call, port, sends ? input : output};
  detail::await_previous_kernel();
  if (!sends && !receives) return ShortTransfer::copy(input, output);
  if ((sends ? transfer.send() : transfer.receive()) || threadIdx.x % kWarpThreads != 0) return;
  at<LaneState>(call.lane_states)->failed = 1;
  *at<std::uint64_t>(failed_word_of(call.lane_states)) = 1;
  report_stop(call);
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)

TUTTI_KERNEL(tutti_transfers, tutti::kit::kBulk, tutti::kit::HotSteps<tutti::kit::Copy, tutti::kit::kBulk>)
TUTTI_KERNEL(tutti_mixed_transfers, tutti::kit::kBulk | tutti::kit::kFlagged, tutti::kit::MixedTransfers)
