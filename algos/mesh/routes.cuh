/// @file
/// Works out what a lane must move when some buffer cannot be used in place. Its owner then *deposits* an input in its
/// staging memory, and *collects* an output from the peers' inputs or staging memory.
#pragma once

#include "opening.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions.
namespace tutti::algos::mesh {

/// Nothing moves if `to` is 0.
struct Copy {
  Place from;
  Place to;
};

/// What the block's present lane moves, by peer. Its own part goes from `heard.words[kInput]` to `heard.targets`.
struct Routes {
  Copy copies[2][kMostRanks];  ///< Deposits, and collections.
  bool coupled[kMostRanks];    ///< The peer and this rank pass pieces through staging memory.
};
__shared__ Routes routes;  // NOLINT(misc-definitions-in-headers): one source includes this.

/// What every thread knows of those.
struct RouteFacts {
  bool has_copies[2];
  bool stages_result;  ///< Some rank collects this one's own part from its staging memory.
  bool pushes;         ///< It writes some peer's output.
  bool skews_differ;   ///< Its targets are not all aligned alike.
};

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
    const auto seen = [&](Word side, std::int32_t owner, Place own) {
      const std::uint64_t word = call.buffers[side].word;
      return is_own ? (word == kDescribed ? own : word) : heard.words[side][owner];
    };
    const Place input = seen(kInput, peer, send);
    const Place output = seen(kOutput, peer, recv);
    const bool hides_input = seen(kInput, rank, send) == kUnreachable;
    const bool hides_output = seen(kOutput, rank, recv) == kUnreachable;
    const Place outbox = cell_of(call, lane, rank, peer);
    const Place inbox = cell_of(call, lane, peer, rank);
    const Place result = cell_of(call, lane, peer, call.cells - 1);

    if (call.flow == Flow::kPartForEach) {
      const bool copied =
          call.copied_stride != 0 && (is_own || input == call.copied_from + (peer * call.copied_stride));
      const bool sends = call.parts[peer][kInput].bytes != 0 && (!is_own || (send != recv && !copied));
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

/// The whole block fills `routes` from what it has heard, and turns that into sources and targets.
[[nodiscard]] __device__ __forceinline__ RouteFacts find_routes(const Call& call, std::uint32_t lane) {
  const auto peer = static_cast<std::int32_t>(threadIdx.x);
  const std::int32_t rank = call.device.rank;
  const bool routes_one = peer < call.device.rank_count;
  Place source = 0;
  RouteFacts own{};
  if (routes_one) {
    const Route route{call, lane, peer};
    source = route.source;
    heard.targets[peer] = route.target;
    routes.copies[kInput][peer] = route.deposit;
    routes.copies[kOutput][peer] = route.collect;
    routes.coupled[peer] =
        peer != rank && (route.stages_result || is_staged(route.deposit.to | route.collect.from | source));
    const std::uint64_t skew = own_part(call, kOutput) % kVectorBytes;
    own = {{route.deposit.to != 0, route.collect.to != 0},
           route.stages_result,
           peer != rank && (route.target != 0 || (route.deposit.to != 0 && !is_staged(route.deposit.to))),
           (route.target != 0 && route.target % kVectorBytes != skew) || (route.stages_result && skew != 0)};
  }
  const bool stages_result = any_thread(own.stages_result);
  if (routes_one) heard.words[kInput][peer] = source;
  if (peer == 0) heard.targets[call.device.rank_count] = stages_result ? cell_of(call, lane, rank, call.cells - 1) : 0;
  return {{any_thread(own.has_copies[kInput]), any_thread(own.has_copies[kOutput])},
          stages_result,
          any_thread(own.pushes),
          any_thread(own.skews_differ)};
}

}  // namespace tutti::algos::mesh
// NOLINTEND(modernize-avoid-c-arrays)
