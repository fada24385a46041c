/// @file
/// Moves a lane's pieces when some are staged. Each step deposits one piece, serves the one that was deposited kLag
/// steps ago, and collects the one that was served kLag steps ago. A rank *serves* its own part, by folding or relaying
/// it.
#pragma once

#include "copies.cuh"
#include "routes.cuh"

namespace tutti::algos::mesh {

/// A step's moves are cut into *items*, one for each warp of a move's team, and the warps take those in turn. So short
/// moves run side by side, and no warp looks at a move that it has no part in.
template <typename Folds>
class Pipeline {
 public:
  __device__ __forceinline__ Pipeline(const Call& call, std::uint32_t lane)
      : call_{call},
        lane_{lane},
        facts_{find_routes(call, lane)},
        copy_team_{team_for(kCopyChunkBytes)},
        serve_team_{call.flow == Flow::kPartForEach ? 0 : team_for(Folds::kFolds ? 2 * kRowBytes : kShortChunkBytes)},
        serve_lag_{call.flow < Flow::kInputToAll ? kLag : 0} {}

  /// Returns false if the call has failed.
  [[nodiscard]] __device__ __forceinline__ bool run(const Pace& pace) const {
    const std::uint32_t steps = call_.pieces + serve_lag_ + (facts_.has_copies[kOutput] ? kLag : 0);
#pragma unroll 1
    for (std::uint32_t step = 0; step < steps; ++step) {
      bool ok = true;
      if (!keeps_pace()) {
        work(step);
      } else if (step != 0 && step + 1 != steps && (call_.pieces > 1 || step % kLag == kLag - 1)) {
        ok = pace.trade(step, static_cast<const bool*>(routes.coupled));  // For the next step.
      }
      if (!all_threads(ok)) return false;
    }
    return true;
  }

  /// Whether peers need writes that no step has published.
  [[nodiscard]] __device__ bool has_unpublished_writes() const {
    const bool stages_last = facts_.stages_result || (serve_lag_ == 0 && facts_.has_copies[kInput]);
    return facts_.pushes || (stages_last && !facts_.has_copies[kOutput]);
  }

 private:
  static constexpr std::uint32_t kWorkers = kWarps - 1;
  static constexpr std::uint32_t kShortChunkBytes = kCopyChunkBytes / kFanOut;

  [[nodiscard]] __device__ std::uint32_t team_for(std::uint32_t chunk_bytes) const {
    const std::uint32_t chunks = (call_.piece_bytes + chunk_bytes - 1) / chunk_bytes;
    return chunks < kWorkers ? chunks : kWorkers;
  }

  __device__ __forceinline__ void work(std::uint32_t step) const {
    const auto items_of = [&](std::uint32_t number, std::uint32_t items) { return number < call_.pieces ? items : 0; };
    const std::uint32_t served = step - serve_lag_;
    const std::uint32_t collected = served - kLag;
    const std::uint32_t copy_items = call_.device.rank_count * copy_team_;
    const std::uint32_t deposits = facts_.has_copies[kInput] ? items_of(step, copy_items) : 0;
    const std::uint32_t copies = deposits + (facts_.has_copies[kOutput] ? items_of(collected, copy_items) : 0);
    const std::uint32_t end = copies + items_of(served, serve_team_);
#pragma unroll 1
    for (std::uint32_t item = threadIdx.x / kWarp; item < end; item += kWorkers) {
      if (item >= copies) {
        serve(served, item - copies);
      } else {
        const bool deposit = item < deposits;
        copy_item(deposit ? kInput : kOutput, deposit ? step : collected, deposit ? item : item - deposits);
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ Piece piece_of(const Span& span, std::uint32_t number) const {
    const std::uint64_t offset = ((std::uint64_t{number} * call_.lanes) + lane_) * span.piece;
    const std::uint64_t left = offset < span.bytes ? span.bytes - offset : 0;
    return {offset, left < span.piece ? left : span.piece, number % kSlots * call_.slot_bytes};
  }

  /// Ranks start with different peers, so that no peer's link is everybody's at once.
  __device__ __forceinline__ void copy_item(Word side, std::uint32_t number, std::uint32_t item) const {
    const auto ranks = static_cast<std::uint32_t>(call_.device.rank_count);
    const std::uint32_t distance = copy_team_ == 1 ? item : item / copy_team_;
    const std::uint32_t unwrapped = call_.device.rank + distance;
    const std::uint32_t peer = unwrapped < ranks ? unwrapped : unwrapped - ranks;
    const Copy& route = routes.copies[side][peer];
    if (route.to == 0) return;
    Piece piece = piece_of(call_.parts[peer][side], number);
    // A piece that is too short for the whole team falls to other warps than the last peer's did.
    const auto chunks = static_cast<std::uint32_t>((piece.bytes + kCopyChunkBytes - 1) / kCopyChunkBytes);
    piece.first_chunk = copy_team_ == 1 ? 0 : (item + (distance * chunks)) % copy_team_;
    piece.team = copy_team_;
    piece.source_streams = call_.streams && !is_staged(route.from);
    piece.targets_stream = call_.streams && !is_staged(route.to);
    copy(piece, route.from, {&route.to, 1}, route.to % kVectorBytes);
  }

  __device__ __forceinline__ void serve(std::uint32_t number, std::uint32_t item) const {
    const auto ranks = static_cast<std::uint32_t>(call_.device.rank_count);
    const auto* const all = static_cast<const Place*>(heard.targets);
    const Place source = heard.words[kInput][Folds::kFolds ? ranks - 1 : call_.root];
    Piece piece = piece_of(call_.parts[call_.device.rank][kOutput], number);
    piece.first_chunk = item;
    piece.team = serve_team_;
    piece.source_streams = call_.streams && !is_staged(source);
    piece.targets_stream = call_.streams && !facts_.stages_result;
    // Unless it writes to peers, it has at most its own output and its staging memory.
    Targets targets{all, ranks + 1};
    if (!facts_.pushes) targets = {all + call_.device.rank, facts_.stages_result ? ranks + 1 - call_.device.rank : 1};
    if constexpr (Folds::kFolds) {
      Folds::run(piece, call_, targets);
    } else if (!facts_.skews_differ) {
      const bool is_short = piece.bytes <= std::uint64_t{kWorkers} * kShortChunkBytes;
      copy(piece, source, targets, own_part(call_, kOutput) % kVectorBytes,
           is_short || (facts_.pushes && ranks >= kFanOut));
    } else {
#pragma unroll 1
      for (const Place* target = all; target != all + ranks + 1; ++target) {
        if (*target != 0) copy(piece, source, {target, 1}, *target % kVectorBytes);
      }
    }
  }

  const Call& call_;
  std::uint32_t lane_;
  RouteFacts facts_;
  std::uint32_t copy_team_;
  std::uint32_t serve_team_;
  std::uint32_t serve_lag_;
};

}  // namespace tutti::algos::mesh
