/// @file
/// The parts of a round: send a stretch of each piece, and then copy or fold what the peers sent.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "parameters.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::packet {

using gpu::Mailbox;

/// The words of each piece that a round has, and where they lie in that round.
struct Stretch {
  std::uint32_t first;
  std::uint32_t count;
  std::uint32_t index;
};

/// A thread's place among those that serve a call. Rows take different peers, and columns different words.
struct Team {
  std::uint32_t column;
  std::uint32_t columns;
  std::int32_t row;
  std::int32_t rows;
  std::int32_t rank;
  std::int32_t ranks;

  /// The same threads in one row.
  [[nodiscard]] __device__ Team in_line() const {
    return {column + (columns * row), columns * rows, 0, 1, rank, ranks};
  }
  /// Counts the ranks, but for this one.
  [[nodiscard]] __device__ std::int32_t peer(std::int32_t other) const { return other + (other >= rank ? 1 : 0); }
};

__device__ __noinline__ inline std::uint64_t load_bytes(const std::byte* from, std::int32_t count) {
  std::uint64_t word = 0;
#pragma unroll
  for (std::int32_t i = 0; i < std::int32_t{kWordBytes}; ++i)
    word |= i < count ? static_cast<std::uint64_t>(from[i]) << (8 * i) : 0;
  return word;
}

__device__ __noinline__ inline void store_bytes(std::byte* to, std::int32_t count, std::uint64_t word) {
#pragma unroll
  for (std::int32_t i = 0; i < std::int32_t{kWordBytes}; ++i) {
    if (i < count) to[i] = static_cast<std::byte>(word >> (8 * i));
  }
}

/// A piece of a buffer as words. It may start anywhere and end anywhere; words past its end read as zero.
template <typename Byte>
class Piece {
 public:
  __device__ __forceinline__ Piece(const Call& call, Byte* buffer, std::int32_t start)
      : data_{buffer + start},
        bytes_{call.limit - start < call.piece_bytes ? call.limit - start : call.piece_bytes},
        whole_words_{reinterpret_cast<std::uintptr_t>(data_) % kWordBytes == 0 ? bytes_ >> 3 : 0} {}

  [[nodiscard]] __device__ __forceinline__ std::uint64_t load(std::uint32_t word) const {
    if (static_cast<std::int32_t>(word) < whole_words_) return *reinterpret_cast<const std::uint64_t*>(at(word));
    return load_bytes(at(word), left(word));
  }
  __device__ __forceinline__ void store(std::uint32_t word, std::uint64_t value) const {
    if (static_cast<std::int32_t>(word) >= whole_words_) return store_bytes(at(word), left(word), value);
    *reinterpret_cast<std::uint64_t*>(at(word)) = value;
  }

 private:
  [[nodiscard]] __device__ Byte* at(std::uint32_t word) const { return data_ + (std::size_t{word} * kWordBytes); }
  [[nodiscard]] __device__ std::int32_t left(std::uint32_t word) const {
    return bytes_ - static_cast<std::int32_t>(word * kWordBytes);
  }

  Byte* data_;
  std::int32_t bytes_;
  std::int32_t whole_words_;
};

/// A thread has this many loads in flight, once it has that many words.
inline constexpr std::uint32_t kInFlight = 4;

/// Hands `use` each word of the stretch that is this thread's, with its place in the stretch.
template <typename Use>
__device__ __forceinline__ void read_words(const Piece<const std::byte>& piece, const Stretch& stretch,
                                           const Team& team, Use use) {
  std::uint32_t i = team.column;
#pragma unroll 1
  for (; i + team.columns < stretch.count; i += kInFlight * team.columns) {
    std::uint64_t words[kInFlight]{};
#pragma unroll
    for (std::uint32_t k = 0; k < kInFlight; ++k) {
      if (i + (k * team.columns) < stretch.count) words[k] = piece.load(stretch.first + i + (k * team.columns));
    }
#pragma unroll
    for (std::uint32_t k = 0; k < kInFlight; ++k) {
      if (i + (k * team.columns) < stretch.count) use(i + (k * team.columns), words[k]);
    }
  }
  if (i < stretch.count) use(i, piece.load(stretch.first + i));
}

__device__ __forceinline__ void send_pieces(const Mailbox& box, const Call& call, const Stretch& stretch,
                                            const Team& team) {
#pragma unroll 1
  for (std::int32_t other = team.row; other < team.ranks - 1; other += team.rows) {
    const std::int32_t peer = team.peer(other);
    read_words({call, call.send, peer * call.stride}, stretch, team,
               [&](std::uint32_t i, std::uint64_t word) { box.send(peer, stretch.index + i, word); });
  }
}

/// Writes what `peer` sent to a piece of the output.
__device__ __forceinline__ void receive_piece(Mailbox& box, std::int32_t peer, const Piece<std::byte>& piece,
                                              const Stretch& stretch, const Team& team) {
  std::uint32_t i = team.column;
#pragma unroll 1
  for (; i + team.columns < stretch.count; i += kInFlight * team.columns) {
    std::uint64_t words[kInFlight];
    box.receive_each(words, [&](int k) {
      return Mailbox::From{peer, stretch.index + i + (k * team.columns), i + (k * team.columns) < stretch.count};
    });
#pragma unroll
    for (std::uint32_t k = 0; k < kInFlight; ++k) {
      if (i + (k * team.columns) < stretch.count) piece.store(stretch.first + i + (k * team.columns), words[k]);
    }
  }
  if (i < stretch.count) piece.store(stretch.first + i, box.receive(peer, stretch.index + i));
}

__device__ __forceinline__ void receive_pieces(Mailbox& box, const Call& call, const Stretch& stretch,
                                               const Team& team) {
#pragma unroll 1
  for (std::int32_t other = team.row; other < team.ranks - 1; other += team.rows)
    receive_piece(box, team.peer(other), {call, call.recv, team.peer(other) * call.piece_bytes}, stretch, team);
}

/// Hands `use` the fold of each word. A thread waits for `kAtOnce` ranks at a time.
template <typename Fold, int kAtOnce, typename Use>
__device__ __forceinline__ void fold_pieces(Mailbox& box, const Call& call, const Stretch& stretch, const Team& team,
                                            Use use) {
  const Piece own_piece{call, call.send, team.rank * call.stride};
#pragma unroll 1
  for (std::uint32_t i = team.column; i < stretch.count; i += team.columns) {
    const std::uint64_t own = own_piece.load(stretch.first + i);
    Fold fold{call, team.ranks};
#pragma unroll 1
    for (std::int32_t first = 0; first < team.ranks; first += kAtOnce) {
      std::uint64_t words[kAtOnce];
      box.receive_from_peers(first, stretch.index + i, words);
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k) {
        if (first + k < team.ranks) fold.add(first + k == team.rank ? own : words[k]);
      }
    }
    use(i, fold.result());
  }
}

/// The first half of a round that only copies. Ranks that have no input still send one packet to each peer.
__device__ __forceinline__ void start_copies(const Mailbox& box, const Call& call, const Stretch& stretch,
                                             const Team& team) {
  if (call.root < 0 || call.root == team.rank) return send_pieces(box, call, stretch, team);
#pragma unroll 1
  for (std::int32_t other = team.row; team.column == 0 && other < team.ranks - 1; other += team.rows)
    box.send(team.peer(other), stretch.index, 0);
}

__device__ __forceinline__ void finish_copies(Mailbox& box, const Call& call, const Stretch& stretch,
                                              const Team& team) {
  const Team line = team.in_line();
  const std::int32_t own_start = call.root < 0 ? team.rank * call.piece_bytes : 0;
  const Piece own{call, call.recv, own_start};
  if ((call.root < 0 || call.root == team.rank) && call.recv + own_start != call.send + (team.rank * call.stride)) {
    // From the last thread down, since the first ones have the most to receive.
    const Team reversed{line.columns - 1 - line.column, line.columns};
    read_words({call, call.send, team.rank * call.stride}, stretch, reversed,
               [&](std::uint32_t i, std::uint64_t word) { own.store(stretch.first + i, word); });
  }
  if (call.root < 0) return receive_pieces(box, call, stretch, team);
  if (call.root != team.rank) receive_piece(box, call.root, own, stretch, line);
#pragma unroll 1
  for (auto other = static_cast<std::int32_t>(line.columns - 1 - line.column); other < team.ranks - 1;
       other += static_cast<std::int32_t>(line.columns))
    static_cast<void>(box.receive(team.peer(other), stretch.index));
}

template <typename Fold, int kAtOnce>
__device__ __forceinline__ void finish_folds(Mailbox& box, const Call& call, const Stretch& stretch, const Team& team) {
  const Piece result{call, call.recv, 0};
  fold_pieces<Fold, kAtOnce>(box, call, stretch, team.in_line(),
                             [&](std::uint32_t i, std::uint64_t word) { result.store(stretch.first + i, word); });
}

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)
