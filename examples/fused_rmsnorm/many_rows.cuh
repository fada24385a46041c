// The native variant's two kernels for more rows than lanes: a plain all-reduce through packets, and then the norm.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "row.cuh"
#include "total.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace rmsnorm {

/// A thread has `kWords` words in flight, a block's width apart. Two ranks both sum all of a round's words. With more,
/// a round has a word for each thread and rank, which that rank sums for all.
template <typename Type, int kWords>
class NativeSum {
  using Stored = typename Type::Stored;
  using Mailbox = tutti::gpu::Mailbox;
  using Words = std::uint64_t[kWords];
  using Word = rmsnorm::Word<Stored>;

 public:
  static __device__ __forceinline__ void pair(const Rows& work) {
    for_own_rounds(work, kWords, kWords, [](const NativeSum& round) { round.sum_pair(); });
  }
  /// The ranks are a multiple of kWords.
  static __device__ __forceinline__ void parts(const Rows& work) {
    for_own_rounds(work, work.call.rank_count, 2, [](const NativeSum& round) { round.sum_parts(); });
  }

 private:
  __device__ NativeSum(const Rows& work, Mailbox& box, std::uint64_t first, std::uint64_t end)
      : work_{work},
        box_{box},
        first_{first + threadIdx.x},
        left_{first_ >= end ? 0 : static_cast<std::uint32_t>(end - first_ < UINT32_MAX ? end - first_ : UINT32_MAX)} {}

  /// In a round, each thread has so many `words`, and sends each peer so many `packets`.
  template <typename Run>
  static __device__ __forceinline__ void for_own_rounds(const Rows& work, std::uint32_t words, std::uint32_t packets,
                                                        Run run) {
    const std::uint64_t end = work.rows * work.arguments.hidden / Word::kSize;
    const std::uint64_t round = std::uint64_t{words} * blockDim.x;
    tutti::gpu::await_stream();
#pragma unroll 1
    for (std::uint32_t lane = blockIdx.x; lane < work.lanes && lane * round < end; lane += gridDim.x) {
      Mailbox box{work.call, work.mailbox, lane};
#pragma unroll 1
      for (std::uint64_t first = lane * round; first < end; first += work.lanes * round) {
        run(NativeSum{work, box, first, end});
        box.advance(packets * blockDim.x);
        if (first == lane * round && lane + gridDim.x >= work.lanes) tutti::gpu::admit_next_kernel();
      }
    }
  }

  __device__ __forceinline__ void sum_pair() const {
    const std::int32_t peer = 1 - work_.call.rank;
    Words own;
    Words others;
    load(own, 0);
#pragma unroll
    for (int i = 0; i < kWords; ++i) box_.send(peer, (i * blockDim.x) + threadIdx.x, own[i]);
    box_.receive_each(others, [&](int i) { return Mailbox::From{peer, (i * blockDim.x) + threadIdx.x}; });
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      Total<Type> total;
      total.add(own[i]);
      total.add(others[i]);
      own[i] = total.bits();
    }
    store(own, 0);
  }

  /// It sends to this rank too, which is cheaper than a case for it.
  __device__ __forceinline__ void sum_parts() const {
    Words words;
    Total<Type> total;
    for_groups([&](std::int32_t rank) {
      load(words, rank);
#pragma unroll
      for (int i = 0; i < kWords; ++i) box_.send(rank + i, threadIdx.x, words[i]);
    });
    for_groups([&](std::int32_t rank) {
      box_.receive_each(words, [&](int i) { return Mailbox::From{rank + i, threadIdx.x}; });
#pragma unroll
      for (const std::uint64_t word : words) total.add(word);
    });
    const std::uint64_t sum = total.bits();
    for_groups([&](std::int32_t rank) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) box_.send(rank + i, blockDim.x + threadIdx.x, sum);
    });
    for_groups([&](std::int32_t rank) {
      box_.receive_each(words, [&](int i) { return Mailbox::From{rank + i, blockDim.x + threadIdx.x}; });
      store(words, rank);
    });
  }

  /// Calls `use` with the first of each kWords ranks.
  template <typename Use>
  __device__ __forceinline__ void for_groups(Use use) const {
#pragma unroll 1
    for (std::int32_t rank = 0; rank < work_.call.rank_count; rank += kWords) use(rank);
  }

  /// The thread's words from its `start`-th on. Past the end they are zero.
  __device__ __forceinline__ void load(Words& words, std::uint32_t start) const {
    const auto* const from = static_cast<const Word*>(work_.send) + first_;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const std::uint32_t place = (start + i) * blockDim.x;
      words[i] = place < left_ && work_.aligned ? *reinterpret_cast<const std::uint64_t*>(from + place) : 0;
    }
    if (work_.aligned) [[likely]]
      return;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const std::uint32_t place = (start + i) * blockDim.x;
      if (place < left_) words[i] = tutti::kit::bits_as<std::uint64_t>(Word{from[place]});
    }
  }
  __device__ __forceinline__ void store(const Words& words, std::uint32_t start) const {
    auto* const to = static_cast<Word*>(work_.recv) + first_;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const std::uint32_t place = (start + i) * blockDim.x;
      if (place < left_ && work_.aligned) *reinterpret_cast<std::uint64_t*>(to + place) = words[i];
    }
    if (work_.aligned) [[likely]]
      return;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const std::uint32_t place = (start + i) * blockDim.x;
      if (place < left_) to[place] = tutti::kit::bits_as<Word>(words[i]);
    }
  }

  const Rows& work_;
  Mailbox& box_;
  std::uint64_t first_;  ///< The thread's first word.
  std::uint32_t left_;   ///< Words from there to the end.
};

/// The kernel after NativeSum's, with a team a block. It waits for no peer, so it may have the whole GPU.
template <typename Type>
__device__ __forceinline__ void normalise_sums(const Rows& work) {
  using Stored = typename Type::Stored;
  tutti::gpu::await_stream();
  for (std::uint64_t row = blockIdx.x; row < work.rows; row += gridDim.x) {
    Stored* const sum = static_cast<Stored*>(work.recv) + (row * work.arguments.hidden);
    Stored* const residual = static_cast<Stored*>(work.residual) + (row * work.arguments.hidden);
    const auto* const weight = static_cast<const Stored*>(work.weight);
    work.aligned ? normalise_row<Type, true>(sum, residual, weight, sum, work.arguments)
                 : normalise_row<Type, false>(sum, residual, weight, sum, work.arguments);
  }
}

}  // namespace rmsnorm
// NOLINTEND(modernize-avoid-c-arrays)
