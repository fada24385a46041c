/// @file
/// Opens a lane: the ranks tell each other where their buffers are, and each works out what it must move.
///
/// Peers read an input and write an output where those lie, if they can reach them. Otherwise the owner *deposits* its
/// input in its staging memory, and *collects* its output from the peers' inputs or staging memory.
#pragma once

#include <tutti/device.cuh>

#include "elements.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::algos::mesh {

/// Nothing moves if `to` is 0.
struct Copy {
  Place from;
  Place to;
};

/// What the block's present lane moves.
struct Routes {
  std::uint64_t heard[kMostRanks][kOpeningWords];
  Copy deposits[kMostRanks];
  Copy collects[kMostRanks];
  // The rank's own part goes from these sources to these targets. The last target is its staging memory.
  Place sources[kMostRanks];
  Place targets[kMostRanks + 1];
  bool keeps_pace[kMostRanks];  ///< The peer and this rank pass pieces through staging memory.
  std::uint32_t a_peer;
  Arithmetic arithmetic;
};
__shared__ Routes routes;  // NOLINT(misc-definitions-in-headers): one source includes this.

/// The opening's words, by index.
enum Word : std::uint8_t { kInput, kOutput, kSentBytes, kExpectedBytes, kFactor = kSentBytes };
/// As kOutput: nobody need write it.
inline constexpr std::uint64_t kNoOutput = 1;

/// What one thread knows about its lane, once open.
struct Lane {
  bool is_staged;     ///< Some piece passes through staging memory, so the lane works in steps.
  bool pushes;        ///< It writes some peer's output.
  bool skews_differ;  ///< Its targets are not all aligned alike.
};

[[nodiscard]] __device__ __forceinline__ std::uint64_t factor_of(const Call& call) {
  if (call.deferred_prescale == nullptr) return call.prescale;
  std::uint64_t bits = 0;
#pragma unroll 1
  for (std::uint32_t i = 0; i < call.element_bytes; ++i)
    bits |= std::uint64_t{static_cast<const std::uint8_t*>(call.deferred_prescale)[i]} << (8 * i);
  return bits;
}

[[nodiscard]] __device__ __forceinline__ std::uint64_t word_for(const Call& call, std::int32_t peer,
                                                                std::uint32_t word) {
  const Part& part = call.parts[peer];
  if (word == kInput) return call.misaligned_send ? 0 : gpu::describe(call.peer_send, peer, part.send.offset);
  if (word == kOutput && call.has_result) return kNoOutput;
  if (word == kOutput) return call.misaligned_recv ? 0 : gpu::describe(call.peer_recv, peer, part.recv.offset);
  if (word == kExpectedBytes) return part.recv.bytes;
  return call.prescales ? factor_of(call) : part.send.bytes;
}

/// Works out what this rank moves to and from one peer, which may be itself.
class Router {
 public:
  __device__ __forceinline__ Router(const Call& call, std::uint32_t lane, std::int32_t peer)
      : call_{call},
        lane_{lane},
        rank_{call.device.rank},
        peer_{peer},
        send_{call.send + call.parts[peer].send.offset},
        recv_{call.recv + call.parts[peer].recv.offset},
        // A rank hears from itself too.
        lends_send_{peer == rank_ ? !call.misaligned_send : routes.heard[rank_][kInput] != 0},
        lends_recv_{peer == rank_ ? !call.misaligned_recv : routes.heard[rank_][kOutput] != 0},
        input_{peer == rank_ ? (lends_send_ ? send_ : 0) : locate(call.peer_send, kInput)},
        output_{peer == rank_ ? (lends_recv_ ? recv_ : 0) : locate(call.peer_recv, kOutput)} {
    if (call.flow == Flow::kPartForEach) {
      exchange();
    } else if (call.flow == Flow::kInputToAll) {
      gather();
    } else {
      serve_own_part();
    }
  }

  Copy deposit{};
  Copy collect{};
  Place source = 0;
  Place target = 0;
  bool needs_staged_result = false;  ///< The peer collects this rank's own part from its staging memory.

  /// Cell i holds what its owner has for rank i, and the last one its own part.
  [[nodiscard]] static __device__ __forceinline__ Place cell(const Call& call, std::uint32_t lane, std::int32_t owner,
                                                             std::uint32_t index) {
    const std::uint64_t offset = std::uint64_t{(lane * call.cells) + index} * kSlots * call.slot_bytes;
    return (reinterpret_cast<std::uint64_t>(gpu::peer_pointer(call.area, owner)) + kCounterBytes + offset) | kStaged;
  }

 private:
  [[nodiscard]] __device__ Place locate(const tutti_peer_buffer_t& own, Word word) const {
    return reinterpret_cast<Place>(gpu::locate(own, peer_, routes.heard[peer_][word]));
  }
  [[nodiscard]] __device__ Place cell(std::int32_t owner, std::uint32_t index) const {
    return cell(call_, lane_, owner, index);
  }

  __device__ __forceinline__ void exchange() {
    if (peer_ == rank_) {
      if (send_ != recv_ && call_.copied_stride == 0) deposit = {send_, recv_};
      return;
    }
    const Part& part = call_.parts[peer_];
    if (part.send.bytes != 0 && (output_ != 0 || !lends_send_))
      deposit = {send_, output_ != 0 ? output_ : cell(rank_, peer_)};
    const bool is_copied = call_.copied_stride != 0 && input_ == call_.copied_from + (peer_ * call_.copied_stride);
    if (part.recv.bytes != 0 && !lends_recv_ && !is_copied)
      collect = {input_ != 0 ? input_ : cell(peer_, rank_), recv_};
  }

  __device__ __forceinline__ void gather() {
    source = send_;
    target = peer_ == rank_ && send_ == recv_ ? 0 : output_;
    needs_staged_result = output_ == 0 && !lends_send_;
    if (!lends_recv_) collect = {input_ != 0 ? input_ : cell(peer_, call_.cells - 1), recv_};
  }

  __device__ __forceinline__ void serve_own_part() {
    const bool relays = call_.flow == Flow::kRelayToAll;
    if (!lends_send_ && (!relays || rank_ == call_.root)) deposit = {send_, cell(rank_, peer_)};
    if (!relays || peer_ == call_.root) source = input_ != 0 ? input_ : cell(peer_, rank_);
    if (call_.flow == Flow::kFold && peer_ != rank_) return;
    if (routes.heard[peer_][kOutput] != kNoOutput) target = output_, needs_staged_result = output_ == 0;
    if (!lends_recv_) collect = {cell(peer_, call_.cells - 1), recv_};
  }

  const Call& call_;
  std::uint32_t lane_;
  std::int32_t rank_;
  std::int32_t peer_;
  Place send_;
  Place recv_;
  bool lends_send_;
  bool lends_recv_;
  Place input_;  ///< The peer's, or 0 if this rank cannot use it where it lies.
  Place output_;
};

/// Whether the ranks agree on the lengths of an all-to-all-v. Otherwise it reports the fault.
[[nodiscard]] __device__ __forceinline__ bool sizes_agree(const Call& call, std::int32_t peer) {
  const Part& part = call.parts[peer];
  return gpu::check_bytes(call.device, peer, false, part.recv.bytes, routes.heard[peer][kSentBytes]) &&
         gpu::check_bytes(call.device, peer, true, part.send.bytes, routes.heard[peer][kExpectedBytes]);
}

[[nodiscard]] __device__ __forceinline__ bool any_thread(bool value) {
  return __syncthreads_or(static_cast<int>(value)) != 0;
}

/// The whole block fills `routes` from what it has heard.
[[nodiscard]] __device__ __forceinline__ Lane find_routes(const Call& call, std::uint32_t lane) {
  const auto peer = static_cast<std::int32_t>(threadIdx.x);
  const std::int32_t rank = call.device.rank;
  const std::uint64_t own_recv = call.recv + call.parts[rank].recv.offset;
  Lane own{};
  bool stages_result = false;
  if (peer < call.device.rank_count) {
    const Router router{call, lane, peer};
    routes.deposits[peer] = router.deposit;
    routes.collects[peer] = router.collect;
    routes.sources[peer] = router.source;
    routes.targets[peer] = router.target;
    routes.arithmetic.factors[peer] = routes.heard[peer][kFactor];
    stages_result = router.needs_staged_result;
    own.is_staged = stages_result || is_staged(router.deposit.to | router.collect.from | router.source);
    own.pushes = peer != rank && (router.target | router.deposit.to) != 0;
    own.skews_differ = (router.target != 0 && (router.target ^ own_recv) % kVectorBytes != 0) ||
                       (stages_result && own_recv % kVectorBytes != 0);
    routes.keeps_pace[peer] = own.is_staged && peer != rank;
  }
  stages_result = any_thread(stages_result);
  if (peer == 0) {
    const auto ranks = static_cast<std::uint32_t>(call.device.rank_count);
    routes.targets[ranks] = stages_result ? Router::cell(call, lane, rank, call.cells - 1) : 0;
    routes.a_peer = rank == 0 ? 1 : 0;
    routes.arithmetic.dtype = call.dtype;
    routes.arithmetic.averages = call.op == TUTTI_AVG;
    routes.arithmetic.ranks = ranks;
  }
  return {any_thread(own.is_staged), any_thread(own.pushes), any_thread(own.skews_differ)};
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
