/// @file
/// How a call goes through its rounds.
#pragma once

#include "ways.hpp"

namespace tutti::algos::shared {

template <typename Way>
void send_round(Progress& progress, const tutti_host_run_t& run, const Way& way) {
  Board& board = progress.board;
  const std::uint64_t flag = std::uint64_t{++board.round} << 32U | run.call->device.signature;
  progress.unheard = board.peers;
  way.send([&](std::uint32_t peer, Span given) {
    Cell& cell = board.cell(board.rank, peer);
    cell.bytes = given.bytes;
    cell.longest = progress.longest;
    cell.flag.store(flag, std::memory_order_release);
  });
}

/// Looks at the cells of those not yet heard, all in one pass, so that their cache misses overlap.
template <typename Way>
std::int32_t hear_round(Progress& progress, tutti_host_run_t& run, const Way& way) {
  const Board& board = progress.board;
  for (std::uint64_t rest = progress.unheard; rest != 0; rest &= rest - 1) {
    const auto peer = static_cast<std::uint32_t>(std::countr_zero(rest));
    const Cell& cell = board.cell(peer, board.rank);
    if (progress.step == 0) way.watch(peer);
    const std::uint64_t flag = cell.flag.load(std::memory_order_acquire);
    if (flag >> 32U != board.round) continue;
    progress.unheard &= ~(std::uint64_t{1} << peer);
    if (progress.step != 0) continue;
    const std::uint64_t expected = Spans<Way::kWhich>{*run.call}.taken(peer).bytes;
    const auto signature = static_cast<std::uint32_t>(flag);
    if (signature != run.call->device.signature || cell.bytes != expected) [[unlikely]] {
      run.peer = static_cast<std::int32_t>(peer);
      run.seen_signature = signature;
      run.bytes = expected;
      run.seen_bytes = cell.bytes;
      return signature != run.call->device.signature ? TUTTI_RUN_OTHER_CALL : TUTTI_RUN_OTHER_SIZE;
    }
    progress.longest = std::max(progress.longest, cell.longest);
  }
  run.awaited = progress.unheard;
  return progress.unheard != 0 ? TUTTI_RUN_WAITS : TUTTI_RUN_DONE;
}

template <typename Way>
void start(Progress& progress, tutti_host_run_t& run) {
  const Spans<Way::kWhich> spans{*run.call};
  progress.step = 0;
  progress.longest = spans.given(progress.board.rank).bytes;
  for_each_rank(progress.board.peers,
                [&](std::uint32_t peer) { progress.longest = std::max(progress.longest, spans.given(peer).bytes); });
  send_round(progress, run, Way{progress, run});
  run.bytes = run.call->count * run.call->element_bytes;
}

template <typename Way>
[[gnu::flatten]] std::int32_t advance(Progress& progress, tutti_host_run_t& run) {
  if (run.stage == TUTTI_RUN_STARTS) start<Way>(progress, run);
  Way way{progress, run};
  // A few passes here, since the way back through the library takes longer than a peer's cache line.
  constexpr int kPasses = 16;
  std::int32_t heard = TUTTI_RUN_WAITS;
  for (int pass = 0; pass < kPasses && heard == TUTTI_RUN_WAITS; ++pass) heard = hear_round(progress, run, way);
  if (heard != TUTTI_RUN_DONE) return heard;
  if (const std::int32_t outcome = way.take(); outcome != TUTTI_RUN_DONE || way.is_last()) return outcome;
  ++progress.step;
  send_round(progress, run, way);
  return TUTTI_RUN_PROGRESSED;
}

/// The kernel refuses to read some memory, such as a driver's. The inputs of a call that folds nothing are still whole
/// then, so all ranks start it again, and copy twice.
template <Flow kFlow>
std::int32_t advance_reading(Progress& progress, tutti_host_run_t& run) {
  if (run.stage == TUTTI_RUN_STARTS) progress.misses_bytes = progress.starts_over = false;
  if (progress.starts_over) return advance<TwoCopies<kFlow>>(progress, run);
  const std::int32_t outcome = advance<OneCopy<kFlow>>(progress, run);
  if (outcome != TUTTI_RUN_DONE || !progress.misses_bytes) return outcome;
  progress.starts_over = true;
  start<TwoCopies<kFlow>>(progress, run);
  return TUTTI_RUN_PROGRESSED;
}

}  // namespace tutti::algos::shared
