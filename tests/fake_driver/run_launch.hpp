#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "exec/host_worker.hpp"

namespace tutti::test {

/// Does on the calling thread what a kernel does with its one parameter. `calls` is the grid's height.
inline void run_launch(const kit::Launch& launch, std::uint32_t calls) {
  struct Rank {
    const kit::Call* call = nullptr;
    exec::HostWorker worker;
    kit::Outcome outcome = kit::Outcome::kJob;
    [[nodiscard]] bool ended() const { return outcome == kit::Outcome::kDone || outcome == kit::Outcome::kFailed; }
    [[nodiscard]] std::uint64_t* kept() const { return kit::at<std::uint64_t>(call->resume); }
  };
  const std::uint64_t* words = launch.spill != 0 ? kit::at<std::uint64_t>(launch.spill) : launch.words;
  std::vector<Rank> ranks(calls);
  for (std::uint32_t y = 0; y < calls; ++y) {
    Rank& rank = ranks[y];
    const std::uint64_t* first = words + static_cast<std::uint32_t>(words[y]);
    rank.call = reinterpret_cast<const kit::Call*>(first);
    const std::uint64_t* inline_program = first + (words[y] >> 32U) - rank.call->program_words;
    rank.worker.start(*rank.call, reinterpret_cast<const kit::Extent*>(first + kit::kCallWords),
                      rank.call->program != 0 ? kit::at<std::uint64_t>(rank.call->program) : inline_program);
    if ((launch.phase & kit::kResumes) == 0) continue;
    if (rank.kept()[0] != 0) rank.outcome = kit::Outcome::kDone;
    std::memcpy(rank.worker.cursors().data(), rank.kept() + rank.call->lanes, rank.worker.cursors().size_bytes());
  }

  const bool yields = (launch.phase & kit::kYields) != 0;
  exec::Backoff backoff{true};
  while (!std::all_of(ranks.begin(), ranks.end(), [](const Rank& rank) { return rank.ended(); })) {
    bool progressed = false;
    for (Rank& rank : ranks) {
      if (rank.ended()) continue;
      rank.outcome = rank.worker.poll();
      progressed = progressed || rank.outcome != kit::Outcome::kBlocked;
    }
    if (!progressed && yields && !kit::aborted(*ranks[0].call)) break;
    progressed ? backoff.reset() : backoff.pause();
  }

  for (Rank& rank : ranks) {
    if (!yields) continue;
    std::memcpy(rank.kept() + rank.call->lanes, rank.worker.cursors().data(), rank.worker.cursors().size_bytes());
    std::fill_n(rank.kept(), rank.call->lanes, rank.ended() ? 1 : 0);
    if (rank.call->doorbell != 0 && (rank.ended() || (rank.call->flags & kit::kWakesItself) != 0))
      kit::ring(rank.call->doorbell);
  }
}

}  // namespace tutti::test
