/// @file
/// The rounds of a lone call among 2, 4 or 8 ranks, whose pieces are whole and aligned words. A thread has one word of
/// every piece. With all that known to the compiler, a packet costs about four instructions.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "folds.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::algos::packet {

/// The pieces of a rank's input: one for all, one for each rank, or that on the root alone.
enum Input : std::uint8_t { kShared, kScattered, kScatteredByRoot };

template <int kRanks>
class WordRound {
 public:
  /// Runs `finish` for each word of the block's lane. A round has `kShots` packets for each word.
  template <Input kInput, std::uint32_t kShots, typename Finish>
  static __device__ __forceinline__ void run(const Lone& lone, Finish finish) {
    std::uint32_t first = blockIdx.x * lone.call.share;
    const std::uint32_t end = first + lone.call.share < lone.call.words ? first + lone.call.share : lone.call.words;
    constexpr bool kScatters = kInput != kShared;
    constexpr int kPieces = kScatters ? kRanks : 1;
    Words words;
    const auto load = [&] {
      if (first + threadIdx.x >= end || (kInput == kScatteredByRoot && lone.device.rank != lone.call.root)) return;
      const std::byte* const own = lone.call.send + ((first + threadIdx.x) * std::size_t{kWordBytes});
#pragma unroll
      for (int i = 0; i < kPieces; ++i)
        words[i] = *reinterpret_cast<const std::uint64_t*>(own + (kScatters ? rank_of(lone, i) * lone.call.stride : 0));
    };
    gpu::await_stream();
    load();
    gpu::Mailbox box{lone.device, lone.mailbox, blockIdx.x};
#pragma unroll 1
    for (bool more = true; more; more = first < end) {
      const std::uint32_t count = end - first < lone.round ? end - first : lone.round;
      const std::uint32_t span = gpu::Mailbox::span_of(count);
#pragma unroll
      for (int i = kPieces; i < kRanks; ++i) words[i] = words[0];
      if (threadIdx.x < count) finish(WordRound{lone, box, words, first + threadIdx.x, span});
      first += count;
      load();
      box.advance(kShots * span);
    }
  }

  template <typename Fold>
  __device__ __forceinline__ void fold() const {
    output(0) = trade_and_fold<Fold>();
  }

  template <typename Fold>
  __device__ __forceinline__ void fold_and_gather() const {
    const std::uint64_t result = trade_and_fold<Fold>();
    for (std::uint64_t& word : words_) word = result;
    trade(span_);
    store_pieces();
  }

  __device__ __forceinline__ void exchange() const {
    trade(0);
    if (in_first_round()) gpu::admit_next_kernel();
    store_pieces();
  }

  __device__ __forceinline__ void relay() const {
    if (lone_.device.rank == lone_.call.root) {
#pragma unroll
      for (int i = 0; i < kRanks; ++i) box_.send(rank_of(lone_, i), threadIdx.x, words_[i]);
    }
    const std::uint64_t own = box_.receive(lone_.call.root, threadIdx.x);
    for (std::uint64_t& word : words_) word = own;
    trade(span_);
    if (in_first_round()) gpu::admit_next_kernel();
    store_pieces();
  }

 private:
  /// One for each rank; of two ranks, this one's and then the other's.
  using Words = std::uint64_t[kRanks];

  __device__ WordRound(const Lone& lone, gpu::Mailbox& box, Words& words, std::uint32_t word, std::uint32_t span)
      : lone_{lone}, box_{box}, words_{words}, word_{word}, span_{span} {}

  [[nodiscard]] static __device__ std::uint32_t rank_of(const Lone& lone, int i) {
    return kRanks == 2 ? lone.device.rank ^ i : i;
  }
  [[nodiscard]] __device__ bool in_first_round() const {
    return word_ == (blockIdx.x * lone_.call.share) + threadIdx.x;
  }
  [[nodiscard]] __device__ std::uint64_t& output(std::uint32_t piece) const {
    return *reinterpret_cast<std::uint64_t*>(lone_.call.recv +
                                             ((piece * lone_.call.piece_bytes) + (word_ * kWordBytes)));
  }
  __device__ __forceinline__ void store_pieces() const {
#pragma unroll
    for (int i = 0; i < kRanks; ++i) output(rank_of(lone_, i)) = words_[i];
  }

  /// Swaps each word for that of its rank. Among more than two, a packet to oneself is cheaper than a case for it.
  __device__ __forceinline__ void trade(std::uint32_t start) const {
    const std::uint32_t index = start + threadIdx.x;
    if constexpr (kRanks == 2) {
      box_.send(lone_.device.rank ^ 1, index, words_[1]);
      words_[1] = box_.receive(lone_.device.rank ^ 1, index);
    } else {
#pragma unroll
      for (int i = 0; i < kRanks; ++i) box_.send(i, index, words_[i]);
      box_.receive_each(words_, [&](int i) { return gpu::Mailbox::From{i, index}; });
    }
  }

  template <typename Fold>
  [[nodiscard]] __device__ __forceinline__ std::uint64_t trade_and_fold() const {
    Fold fold{lone_.call, kRanks};
    trade(0);
    if (in_first_round()) gpu::admit_next_kernel();
    // A sum of two is the same in either order.
#pragma unroll
    for (const std::uint64_t word : words_) fold.add(word);
    return fold.result();
  }

  const Lone& lone_;
  gpu::Mailbox& box_;
  Words& words_;
  std::uint32_t word_;
  std::uint32_t span_;
};

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)
