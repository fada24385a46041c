/// @file
/// The rounds of a lone call. A block has a row of threads for each rank, which trades that rank's piece, and a column
/// for each word. A short call's time is mostly the instructions that one thread runs, and this way they do not grow
/// with the ranks.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "piece.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or shared memory.
namespace tutti::algos::packet {

/// A thread's part in one round, in which it has up to `kWords` words of a piece.
template <std::uint32_t kWords>
class Round {
 public:
  /// The round has `count` words of each piece, from `first` on. After the block's `last`, it waits for no one new.
  __device__ Round(const Lone& lone, gpu::Mailbox& box, std::uint32_t first, std::uint32_t count, bool last)
      : call_{lone.call}, device_{lone.device}, box_{box}, first_{first}, count_{count}, last_{last} {}

  __device__ __forceinline__ void exchange() {
    load(row() * call_.stride);
    trade(0);
    end();
    store(row() * call_.piece_bytes);
  }

  /// Its block has one row. Ranks that have no input still send an empty packet to each peer.
  __device__ __forceinline__ void broadcast() {
    const auto other = static_cast<std::int32_t>(threadIdx.x);
    const bool greets = other < device_.rank_count && other != device_.rank;
    if (device_.rank == call_.root) {
      load(0);
#pragma unroll 1
      for (std::int32_t peer = 0; peer < device_.rank_count; ++peer) {
        if (peer != device_.rank) send(peer, 0);
      }
    } else {
      if (greets) box_.send(other, 0, 0);
      receive(call_.root, 0);
    }
    if (greets && other != call_.root) static_cast<void>(box_.receive(other, 0));
    end();
    store(0);
  }

  /// In place, a result replaces its word after all rows have read that.
  template <typename Fold>
  __device__ __forceinline__ void fold() {
    load(row() * call_.stride);
    trade(0);
    if (kWords > 1) __syncthreads();  // The round before may still be folding.
    table();
    end();
    fold_columns<Fold>(
        [&](std::uint32_t i, std::uint64_t word) { Piece{call_, call_.recv, 0}.store(first_ + i, word); });
  }

  /// An all-reduce in which each rank folds one piece, and sends the result to all others.
  template <typename Fold>
  __device__ __forceinline__ void fold_and_gather() {
    load(row() * call_.stride);
    trade(0);
    table();
    box_.sync();
    if (last_) gpu::admit_next_kernel();
    fold_columns<Fold>([&](std::uint32_t i, std::uint64_t word) { cell(0, i) = word; });
    __syncthreads();
    for_own([&](std::uint32_t k) { words_[k] = cell(0, column(k)); });
    trade(gpu::Mailbox::span_of(count_));
    store(row() * call_.piece_bytes);
    box_.advance(2 * gpu::Mailbox::span_of(count_));
  }

  /// A broadcast in which the root sends each rank one piece, which that rank sends to all others.
  __device__ __forceinline__ void relay() {
    if (device_.rank == call_.root) {
      load(row() * call_.stride);
      if (row() != device_.rank) send(row(), 0);
      load(device_.rank * call_.stride);
    } else {
      receive(call_.root, 0);
    }
    trade(gpu::Mailbox::span_of(count_));
    store(row() * call_.piece_bytes);
    box_.advance(2 * gpu::Mailbox::span_of(count_));
    if (last_) gpu::admit_next_kernel();
  }

 private:
  [[nodiscard]] static __device__ std::int32_t row() { return static_cast<std::int32_t>(threadIdx.y); }
  [[nodiscard]] static __device__ std::uint32_t column(std::uint32_t k) { return threadIdx.x + (k * blockDim.x); }
  [[nodiscard]] static __device__ std::uint64_t& cell(std::int32_t rank, std::uint32_t i) {
    __shared__ std::uint64_t cells[kWords * kMostThreads];
    return cells[(rank * kWords * blockDim.x) + i];
  }

  template <typename Use>
  __device__ __forceinline__ void for_own(Use use) const {
#pragma unroll
    for (std::uint32_t k = 0; k < kWords; ++k) {
      if (column(k) < count_) use(k);
    }
  }

  __device__ __forceinline__ void load(std::int32_t start) {
    const Piece piece{call_, call_.send, start};
    for_own([&](std::uint32_t k) { words_[k] = piece.load(first_ + column(k)); });
  }
  __device__ __forceinline__ void store(std::int32_t start) const {
    const Piece piece{call_, call_.recv, start};
    for_own([&](std::uint32_t k) { piece.store(first_ + column(k), words_[k]); });
  }
  __device__ __forceinline__ void table() const {
    for_own([&](std::uint32_t k) { cell(row(), column(k)) = words_[k]; });
  }

  __device__ __forceinline__ void send(std::int32_t peer, std::uint32_t index) const {
    for_own([&](std::uint32_t k) { box_.send(peer, index + column(k), words_[k]); });
  }
  __device__ __forceinline__ void receive(std::int32_t peer, std::uint32_t index) {
    if (column(0) >= count_) return;
    box_.receive_each(words_,
                      [&](int k) { return gpu::Mailbox::From{peer, index + column(column(k) < count_ ? k : 0)}; });
  }
  /// Swaps this thread's words for those of its row's rank.
  __device__ __forceinline__ void trade(std::uint32_t index) {
    if (row() == device_.rank || column(0) >= count_) return;
    send(row(), index);
    receive(row(), index);
  }

  __device__ __forceinline__ void end() const {
    box_.advance(count_);
    if (last_) gpu::admit_next_kernel();
  }

  /// Hands `use` the fold of each column of the table.
  template <typename Fold, typename Use>
  __device__ __forceinline__ void fold_columns(Use use) const {
#pragma unroll 1
    for (std::uint32_t i = column(threadIdx.y); i < count_; i += blockDim.x * blockDim.y) {
      Fold fold{call_, device_.rank_count};
      // Two ranks at a time, so that the second's word is on its way while the first's is added.
#pragma unroll 1
      for (std::int32_t rank = 0; rank < device_.rank_count; rank += 2) {
        const bool both = rank + 1 < device_.rank_count;
        const std::uint64_t second = cell(both ? rank + 1 : rank, i);
        fold.add(cell(rank, i));
        if (both) fold.add(second);
      }
      use(i, fold.result());
      if (kWords == 1) return;
    }
  }

  const Call& call_;
  const tutti_device_call_t& device_;
  gpu::Mailbox& box_;
  std::uint32_t first_;
  std::uint32_t count_;
  bool last_;
  std::uint64_t words_[kWords]{};
};

}  // namespace tutti::algos::packet
// NOLINTEND(modernize-avoid-c-arrays)
