/// @file
/// The shortest calls: a block is a lane, a thread has one word of each piece, and there is one round. They send the
/// packets that rounds.cuh would, so each rank chooses by its own pointers. With no loop and no unaligned path, a
/// kernel is a few cache lines of straight code, and at these sizes that is most of its time.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "parameters.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::packet {

/// A thread's part in a call of at most `kRanks` ranks, whose pieces start and end at multiples of four bytes.
template <int kRanks>
class WordThread {
 public:
  using Words = std::uint64_t[kRanks];

  /// Runs `body` on the threads that have a word. A round has `kShots` packets for each.
  template <std::uint32_t kShots, typename Body>
  static __device__ __forceinline__ void run(const Lone& lone, Body body) {
    const std::uint32_t first = blockIdx.x * lone.call.share;
    const std::uint32_t count = lone.call.words - first < lone.call.share ? lone.call.words - first : lone.call.share;
    gpu::await_stream();
    gpu::Mailbox box{lone.device, lone.mailbox, blockIdx.x};
    const std::uint32_t span = gpu::Mailbox::span_of(count);
    if (threadIdx.x < count) body(WordThread{lone, box, first + threadIdx.x, span});
    box.advance(kShots * span);
  }

  /// Sends every peer the same word, and returns the fold.
  template <typename Fold>
  [[nodiscard]] __device__ __forceinline__ std::uint64_t fold_whole() const {
    const std::uint64_t own = load(0);
    send_to_peers(threadIdx.x, own);
    return fold<Fold>(own);
  }

  /// Sends each peer the word of its own piece, and returns the fold of this rank's.
  template <typename Fold>
  [[nodiscard]] __device__ __forceinline__ std::uint64_t fold_own_piece() const {
    return fold<Fold>(scatter());
  }

  /// The second shot.
  __device__ __forceinline__ void gather(std::uint64_t result) const {
    send_to_peers(span_ + threadIdx.x, result);
    Words words;
    box_.receive_from_peers(0, span_ + threadIdx.x, words);
    store_pieces(words, result);
  }

  __device__ __forceinline__ void exchange() const {
    const std::uint64_t own = scatter();
    store_pieces(hear_from_peers().words, own);
  }

  /// The lane's first thread also trades an empty packet with each rank that is not the root.
  __device__ __forceinline__ void broadcast() const {
    const std::int32_t root = call_.root;
    std::uint64_t word = root == rank_ ? load(0) : 0;
    if (root == rank_ || threadIdx.x == 0) send_to_peers(threadIdx.x, word);
    Words words;
    box_.receive_each(words, [&](int peer) {
      return gpu::Mailbox::From{peer, threadIdx.x, is_peer(peer) && (peer == root || threadIdx.x == 0)};
    });
    if (threadIdx.x == 0) gpu::admit_next_kernel();
#pragma unroll
    for (const std::uint64_t each : words) word |= each;
    store(0, word);
  }

  __device__ __forceinline__ void store(std::int32_t start, std::uint64_t word) const {
    auto* halves = reinterpret_cast<std::uint32_t*>(call_.recv + start + offset_);
    if (left(start) > 0) halves[0] = static_cast<std::uint32_t>(word);
    if (left(start) > 4) halves[1] = static_cast<std::uint32_t>(word >> 32U);
  }

 private:
  struct Heard {
    Words words;
  };

  __device__ WordThread(const Lone& lone, gpu::Mailbox& box, std::uint32_t word, std::uint32_t span)
      : call_{lone.call},
        box_{box},
        rank_{lone.device.rank},
        ranks_{kRanks == 2 ? 2 : lone.device.rank_count},
        offset_{static_cast<std::int32_t>(word * kWordBytes)},
        span_{span} {}

  [[nodiscard]] __device__ bool is_peer(std::int32_t rank) const { return rank < ranks_ && rank != rank_; }
  /// Bytes from this thread's word to the end of the piece at `start`.
  [[nodiscard]] __device__ std::int32_t left(std::int32_t start) const {
    return (call_.limit - start < call_.piece_bytes ? call_.limit - start : call_.piece_bytes) - offset_;
  }

  [[nodiscard]] __device__ __forceinline__ std::uint64_t load(std::int32_t start) const {
    const auto* halves = reinterpret_cast<const std::uint32_t*>(call_.send + start + offset_);
    const std::uint64_t low = left(start) > 0 ? halves[0] : 0;
    const std::uint64_t high = left(start) > 4 ? halves[1] : 0;
    return low | high << 32U;
  }

  __device__ __forceinline__ void send_to_peers(std::uint32_t index, std::uint64_t word) const {
#pragma unroll
    for (int peer = 0; peer < kRanks; ++peer) {
      if (is_peer(peer)) box_.send(peer, index, word);
    }
  }

  /// Returns the word that stays here.
  [[nodiscard]] __device__ __forceinline__ std::uint64_t scatter() const {
    Words words;
#pragma unroll
    for (int peer = 0; peer < kRanks; ++peer) words[peer] = is_peer(peer) ? load(peer * call_.stride) : 0;
    const std::uint64_t own = load(rank_ * call_.stride);
#pragma unroll
    for (int peer = 0; peer < kRanks; ++peer) {
      if (is_peer(peer)) box_.send(peer, threadIdx.x, words[peer]);
    }
    return own;
  }

  [[nodiscard]] __device__ __forceinline__ Heard hear_from_peers() const {
    Heard heard;
    box_.receive_from_peers(0, threadIdx.x, heard.words);
    gpu::admit_next_kernel();
    return heard;
  }

  template <typename Fold>
  [[nodiscard]] __device__ __forceinline__ std::uint64_t fold(std::uint64_t own) const {
    Fold fold{call_, ranks_};
    const Heard heard = hear_from_peers();
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      if (rank < ranks_) fold.add(rank == rank_ ? own : heard.words[rank]);
    }
    return fold.result();
  }

  __device__ __forceinline__ void store_pieces(const Words& words, std::uint64_t own) const {
#pragma unroll
    for (int rank = 0; rank < kRanks; ++rank) {
      if (rank < ranks_) store(rank * call_.piece_bytes, rank == rank_ ? own : words[rank]);
    }
  }

  const Call& call_;
  gpu::Mailbox& box_;
  std::int32_t rank_;
  std::int32_t ranks_;
  std::int32_t offset_;
  std::uint32_t span_;
};

template <typename Fold>
__device__ __forceinline__ void run_word_pair(const Lone& lone) {
  WordThread<2>::run<1>(lone, [](const auto& own) { own.store(0, own.template fold_own_piece<Fold>()); });
}

template <typename Fold>
__device__ __forceinline__ void run_word_one_shot(const Lone& lone) {
  WordThread<kRanksAtOnce>::run<1>(lone, [](const auto& own) { own.store(0, own.template fold_whole<Fold>()); });
}

template <typename Fold>
__device__ __forceinline__ void run_word_scatter(const Lone& lone) {
  WordThread<kRanksAtOnce>::run<1>(lone, [](const auto& own) { own.store(0, own.template fold_own_piece<Fold>()); });
}

template <typename Fold>
__device__ __forceinline__ void run_word_two_shot(const Lone& lone) {
  WordThread<kRanksAtOnce>::run<2>(lone, [](const auto& own) { own.gather(own.template fold_own_piece<Fold>()); });
}

template <int kRanks>
__device__ __forceinline__ void run_word_exchange(const Lone& lone) {
  WordThread<kRanks>::template run<1>(lone, [](const auto& own) { own.exchange(); });
}

template <int kRanks>
__device__ __forceinline__ void run_word_broadcast(const Lone& lone) {
  WordThread<kRanks>::template run<1>(lone, [](const auto& own) { own.broadcast(); });
}

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)
