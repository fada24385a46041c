/// @file
/// The two ways in which a call's bytes travel.
#pragma once

#include <cstring>
#include <utility>

#include "spans.hpp"

namespace tutti::algos::shared {

/// A rank's state.
struct Progress {
  Board board;
  std::uint64_t step = 0;     ///< The call's round.
  std::uint64_t longest = 0;  ///< The most bytes that any rank gives to another, as far as is known.
  std::uint64_t unheard = 0;  ///< A bit for each peer.
  bool misses_bytes = false;  ///< A rank could not read another's buffer, as far as is known.
  bool starts_over = false;   ///< So the call is copied twice after all.
};

inline void copy(Span to, const std::byte* from) {
  if (to.bytes != 0 && to.data != from) std::memcpy(to.data, from, to.bytes);
}

/// Each byte is copied to shared memory by its owner, a round's worth at a time, and from there by those that get it.
template <Flow kFlow>
class TwoCopies {
 public:
  static constexpr Flow kWhich = kFlow;

  TwoCopies(const Progress& progress, tutti_host_run_t& run)
      : board_{progress.board},
        progress_{progress},
        run_{run},
        spans_{*run.call},
        piece_{piece_bytes(board_.ranks, kIsCommon)} {}

  /// Writes the round's data, and calls `post(peer, bytes)` for each peer as soon as its part is there.
  template <typename Post>
  void send(Post post) const {
    bool is_written = false;
    for_each_rank(board_.peers, [&](std::uint32_t peer) {
      const Span given = spans_.given(peer);
      const Span piece = given.piece(progress_.step * piece_, piece_);
      const bool is_shared = kIsCommon && !fits_cell(given.bytes);
      if (!is_shared || !std::exchange(is_written, true))
        copy({place(board_.rank, peer, given.bytes), piece.bytes}, piece.data);
      post(peer, given);
    });
    // While those travel.
    if (!kFlow.folds) copy(own_piece(spans_.taken(board_.rank)), own_piece(spans_.given(board_.rank)).data);
  }

  void watch(std::uint32_t peer) const {
    board_.watch(peer, spans_.taken(peer).bytes, kIsCommon ? 0 : board_.rank * piece_);
  }

  [[nodiscard]] std::int32_t take() const {
    if (!kFlow.shares_results) reclaim();
    if constexpr (kFlow.folds) {
      fold();
    } else {
      for_each_rank(board_.peers, [&](std::uint32_t peer) {
        const Span taken = spans_.taken(peer);
        copy(own_piece(taken), place(peer, board_.rank, taken.bytes));
      });
    }
    if (kFlow.shares_results && progress_.step != 0) {
      for_each_rank(board_.peers, [&](std::uint32_t peer) {
        copy(spans_.output(peer).piece((progress_.step - 1) * piece_, piece_), board_.data(peer) + (peer * piece_));
      });
    }
    return TUTTI_RUN_DONE;
  }

  [[nodiscard]] bool is_last() const {
    return (progress_.step + (kFlow.shares_results ? 0 : 1)) * piece_ >= progress_.longest;
  }

 private:
  /// All peers get the same bytes, so one copy serves them.
  static constexpr bool kIsCommon = kFlow.given == Parts::kWhole;

  [[nodiscard]] Span own_piece(Span span) const { return span.piece(progress_.step * piece_, piece_); }
  [[nodiscard]] std::byte* place(std::uint32_t sender, std::uint32_t receiver, std::uint64_t bytes) const {
    return board_.place(sender, receiver, bytes, kIsCommon ? 0 : receiver * piece_);
  }

  void reclaim() const {
    if (fits_cell(progress_.longest)) return;
    if (kIsCommon) return board_.reclaim(spans_.given(std::countr_zero(board_.peers)).bytes, 0);
    for_each_rank(board_.peers, [&](std::uint32_t peer) { board_.reclaim(spans_.given(peer).bytes, peer * piece_); });
  }

  void fold() const {
    const Span taken = spans_.taken(board_.rank);
    const Span piece = own_piece(taken);
    if (piece.bytes == 0) return;
    std::array<const void*, kMostRanks>
        sources;  // NOLINT(cppcoreguidelines-pro-type-member-init): filled as far as used.
    for_each_rank(board_.peers, [&](std::uint32_t peer) { sources[peer] = place(peer, board_.rank, taken.bytes); });
    sources[board_.rank] = own_piece(spans_.given(board_.rank)).data;
    void* const destination = piece.data;
    run_.fold(&run_, sources.data(), board_.ranks, &destination, 1, piece.bytes);
    // A rank gives itself nothing through its data, so that place is free for the next round's results.
    if (kFlow.shares_results) copy({board_.data(board_.rank, 1) + (board_.rank * piece_), piece.bytes}, piece.data);
  }

  const Board& board_;
  const Progress& progress_;
  tutti_host_run_t& run_;
  Spans<kFlow> spans_;
  std::uint64_t piece_;
};

/// Up to here, two copies take less time than a system call and the round that ends a read.
inline constexpr std::uint64_t kLongestCopiedBlock = 8192;
static_assert(kMostRanks * kLongestCopiedBlock <= kRoundBytes);

/// A rank reads what it gets from its owner's buffer, through the kernel. The first round tells it where. Another may
/// tell of the results, and the last says that all have finished reading. An all-to-all copies its short blocks twice
/// all the same, since selection does not see the lengths of uneven ones.
template <Flow kFlow>
class OneCopy {
 public:
  static constexpr Flow kWhich = kFlow;

  OneCopy(Progress& progress, tutti_host_run_t& run)
      : board_{progress.board}, progress_{progress}, run_{run}, spans_{*run.call} {}

  template <typename Post>
  void send(Post post) const {
    for_each_rank(board_.peers, [&](std::uint32_t peer) {
      const Span offered = progress_.step == 0 ? spans_.given(peer) : spans_.taken(board_.rank);
      board_.cell(board_.rank, peer).address = progress_.step != kLastStep
                                                   ? reinterpret_cast<std::uint64_t>(offered.data)
                                                   : (progress_.misses_bytes ? kUnread : 0);
      if (progress_.step == 0 && is_short(offered.bytes))
        copy({short_place(board_.rank, peer, offered.bytes), offered.bytes}, offered.data);
      post(peer, offered);
    });
    if (!kFlow.folds && progress_.step == 0) copy(spans_.taken(board_.rank), spans_.given(board_.rank).data);
  }

  void watch(std::uint32_t peer) const {
    if (const std::uint64_t bytes = spans_.taken(peer).bytes; is_short(bytes))
      board_.watch(peer, bytes, board_.rank * kLongestCopiedBlock);
  }

  [[nodiscard]] std::int32_t take() {
    if (progress_.step == kLastStep) {
      for_each_rank(board_.peers, [&](std::uint32_t peer) {
        progress_.misses_bytes = progress_.misses_bytes || board_.cell(peer, board_.rank).address == kUnread;
      });
      return TUTTI_RUN_DONE;
    }
    if (kFlow.folds && progress_.step == 0) {
      fold();
    } else {
      // Each rank starts with another peer.
      for (std::uint32_t distance = 1; distance < board_.ranks; ++distance) {
        const std::uint32_t peer = (board_.rank + distance) % board_.ranks;
        const Span to = progress_.step == 0 ? spans_.taken(peer) : spans_.output(peer);
        is_short(to.bytes) ? copy(to, short_place(peer, board_.rank, to.bytes)) : read(peer, to, 0);
      }
    }
    if (is_last()) {
      reclaim_short_places();
      return TUTTI_RUN_DONE;
    }
    if (!kFlow.folds && outcome_ == TUTTI_RUN_FAILED) progress_.misses_bytes = true, outcome_ = TUTTI_RUN_DONE;
    // What was read after a peer gave up may be anything. The library then ends this call too.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    std::uint64_t withdrawn = 0;
    for_each_rank(board_.peers, [&](std::uint32_t peer) { withdrawn |= board_.withdrawal(peer) << peer; });
    if (withdrawn == 0) return outcome_;
    run_.awaited = withdrawn;
    return TUTTI_RUN_WAITS;
  }

  [[nodiscard]] bool is_last() const { return progress_.step == kLastStep || is_short(progress_.longest); }

 private:
  static constexpr std::uint64_t kLastStep = kFlow.shares_results ? 2 : 1;

  [[nodiscard]] bool is_short(std::uint64_t bytes) const {
    return kFlow.given == Parts::kBlocks && !kFlow.folds && bytes <= kLongestCopiedBlock;
  }
  [[nodiscard]] std::byte* short_place(std::uint32_t sender, std::uint32_t receiver, std::uint64_t bytes) const {
    return board_.place(sender, receiver, bytes, receiver * kLongestCopiedBlock);
  }
  void reclaim_short_places() const {
    for_each_rank(board_.peers,
                  [&](std::uint32_t peer) { board_.reclaim(spans_.given(peer).bytes, peer * kLongestCopiedBlock); });
  }

  void read(std::uint32_t peer, Span to, std::uint64_t offset) {
    if (outcome_ != TUTTI_RUN_DONE) return;
    run_.awaited = std::uint64_t{1} << peer;
    outcome_ = run_.read(&run_, static_cast<std::int32_t>(peer), to.data,
                         board_.cell(peer, board_.rank).address + offset, to.bytes);
  }

  /// A piece at a time, so that it is folded while it is in the cache.
  void fold() {
    const std::uint64_t length = piece_bytes(board_.ranks, false);
    const Span taken = spans_.taken(board_.rank);
    std::array<const void*, kMostRanks> sources{};
    for (std::uint64_t first = 0; first < taken.bytes && outcome_ == TUTTI_RUN_DONE; first += length) {
      const Span piece = taken.piece(first, length);
      std::byte* next = board_.data(board_.rank);
      for_each_rank(board_.peers, [&](std::uint32_t peer) {
        read(peer, {next, piece.bytes}, first);
        sources[peer] = std::exchange(next, next + length);
      });
      sources[board_.rank] = spans_.given(board_.rank).data + first;
      void* const destination = piece.data;
      if (outcome_ == TUTTI_RUN_DONE) run_.fold(&run_, sources.data(), board_.ranks, &destination, 1, piece.bytes);
    }
  }

  const Board& board_;
  Progress& progress_;
  tutti_host_run_t& run_;
  Spans<kFlow> spans_;
  std::int32_t outcome_ = TUTTI_RUN_DONE;
};

}  // namespace tutti::algos::shared
