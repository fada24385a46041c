/// @file
/// Works out what a lane must move when some buffer cannot be used in place. Its owner then *deposits* an input in its
/// staging memory, and *collects* an output from the peers' inputs or staging memory.
#pragma once

#include "copies.cuh"
#include "opening.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::algos::mesh {

/// Nothing moves if `to` is 0.
struct Copy {
  Place from;
  Place to;
};

/// The copy of a span.
struct Move {
  Copy copy;
  std::uint64_t bytes;
  std::uint32_t piece;
  std::uint32_t first_chunk;  ///< Its place among a step's chunks, which the workers take in turn.
};

/// What holds for a lane's routes as a whole.
enum RouteFact : std::uint8_t {
  kDeposits = 1,
  kCollects = 2,
  kStagesResult = 4,  ///< Some rank collects this one's own part from its staging memory.
  kPushes = 8,        ///< It writes some peer's output.
  kIsRagged = 16,     ///< Its own part is, as in Access.
};

/// What the block's present lane moves. Its own part goes from `heard.words[kInput]` to `heard.targets`.
struct Routes {
  /// The deposits, and then the collections. Each begins with this rank, so no peer's link is everybody's at once.
  Move moves[2 * kMostRanks];
  /// In a piece of each move: of those that have several pieces, and of the rest, which thus upset only one step.
  std::uint32_t chunks[2];
  std::uint32_t facts;
  bool coupled[kMostRanks];  ///< The peer and this rank pass pieces through staging memory.
};
__shared__ Routes routes;  // NOLINT(misc-definitions-in-headers): one source includes this.

/// Cell i holds what its owner has for rank i, and the last one its own part.
[[nodiscard]] __device__ __forceinline__ Place cell_of(const Call& call, std::uint32_t lane, std::int32_t owner,
                                                       std::uint32_t index) {
  const std::uint32_t offset = ((lane * call.cells) + index) * kSlots * call.slot_bytes;
  return (reinterpret_cast<std::uint64_t>(gpu::peer_pointer(call.area, owner)) + kCounterBytes + offset) | kStaged;
}

/// What this rank moves to and from one peer, which may be itself.
struct Route {
  Copy deposit{};
  Copy collect{};
  Place source = 0;
  Place target = 0;
  bool stages_result = false;

  __device__ __forceinline__ Route(const Call& call, std::uint32_t lane, std::int32_t peer) {
    const std::int32_t rank = call.device.rank;
    const bool is_own = peer == rank;
    const Place send = call.buffers[kInput].address + call.parts[peer][kInput].offset;
    const Place recv = call.buffers[kOutput].address + call.parts[peer][kOutput].offset;
    // A rank can use its own buffer even if its peers cannot.
    const auto seen = [&](Word side, Place own) {
      return is_own ? (call.buffers[side].is_unused ? kUnused : own) : heard.words[side][peer];
    };
    const Place input = seen(kInput, send);
    const Place output = seen(kOutput, recv);
    const bool hides_input = !is_own && heard.hides[kInput];
    const bool hides_output = !is_own && heard.hides[kOutput];
    const Place outbox = cell_of(call, lane, rank, peer);
    const Place inbox = cell_of(call, lane, peer, rank);
    const Place result = cell_of(call, lane, peer, call.cells - 1);

    if (call.flow == Flow::kPartForEach) {
      const bool copied =
          call.copied_stride != 0 && (is_own || input == call.copied_from + (peer * call.copied_stride));
      const bool sends = call.parts[peer][kInput].bytes != 0 && !is_own;
      if (is_own && send != recv && !copied) collect = {send, recv};
      if (sends && (output != kUnreachable || hides_input)) deposit = {send, output != kUnreachable ? output : outbox};
      if (call.parts[peer][kOutput].bytes != 0 && hides_output && !copied)
        collect = {input != kUnreachable ? input : inbox, recv};
    } else if (call.flow == Flow::kInputToAll) {
      source = send;
      target = is_own && send == recv ? 0 : output;
      stages_result = output == kUnreachable && hides_input;
      if (hides_output) collect = {input != kUnreachable ? input : result, recv};
    } else {
      if (hides_input) deposit = {send, outbox};
      source = input != kUnreachable ? input : inbox;
      if (call.flow == Flow::kFold && !is_own) return;
      target = output != kUnused ? output : 0;
      stages_result = output == kUnreachable;
      if (hides_output) collect = {result, recv};
    }
  }
};

__device__ __forceinline__ void list_move(const Call& call, Word side, std::int32_t peer, Copy copy) {
  const std::int32_t ranks = call.device.rank_count;
  const Span& span = call.parts[peer][side];
  const auto piece = static_cast<std::uint32_t>(span.piece);
  const std::uint32_t chunks = copy.to != 0 ? (piece + kCopyChunkBytes - 1) / kCopyChunkBytes : 0;
  const std::int32_t distance = peer - call.device.rank + (peer < call.device.rank ? ranks : 0);
  routes.moves[(side * ranks) + distance] = {
      copy, copy.to != 0 ? span.bytes : 0, piece,
      atomicAdd(&routes.chunks[span.bytes > span.piece * call.lanes ? 0 : 1], chunks)};
}

/// One thread calls this, and the block meets, before find_route().
__device__ __forceinline__ void clear_routes(const Call& call) {
  routes.chunks[0] = routes.chunks[1] = routes.facts = 0;
  heard.targets[call.device.rank_count] = 0;
}

/// Adds a peer to `routes`, and turns what was heard from it into a source and a target.
__device__ __forceinline__ void find_route(const Call& call, std::uint32_t lane, std::int32_t peer) {
  const std::int32_t rank = call.device.rank;
  const Route route{call, lane, peer};
  heard.words[kInput][peer] = route.source;
  heard.targets[peer] = route.target;
  if (route.stages_result) heard.targets[call.device.rank_count] = cell_of(call, lane, rank, call.cells - 1);
  routes.coupled[peer] =
      peer != rank && (route.stages_result || is_staged(route.deposit.to | route.collect.from | route.source));
  list_move(call, kInput, peer, route.deposit);
  list_move(call, kOutput, peer, route.collect);

  const std::uint64_t skew = own_part(call, kOutput) % kVectorBytes;
  const bool pushes = peer != rank && (route.target != 0 || (route.deposit.to != 0 && !is_staged(route.deposit.to)));
  const bool is_ragged = call.flow <= Flow::kFoldToAll ? (route.source | route.target) % kVectorBytes != 0
                                                       : (route.target != 0 && route.target % kVectorBytes != skew) ||
                                                             (route.stages_result && skew != 0);
  atomicOr(&routes.facts, (route.deposit.to != 0 ? kDeposits : 0) | (route.collect.to != 0 ? kCollects : 0) |
                              (route.stages_result ? kStagesResult : 0) | (pushes ? kPushes : 0) |
                              (is_ragged ? kIsRagged : 0));
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
