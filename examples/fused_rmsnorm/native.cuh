// The native variant's kernel: a block sums a row through packets, and normalises it without leaving the chip.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "row.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or shared memory.
namespace rmsnorm {

/// With two ranks, both sum the whole row. With more, each sums a part for all.
template <typename Type, bool kPair>
class NativeRows {
  using Stored = typename Type::Stored;
  using Mailbox = tutti::gpu::Mailbox;
  static constexpr std::uint32_t kInWord = 8 / sizeof(Stored);
  struct alignas(8) Word {
    Stored values[kInWord];
  };

 public:
  static __device__ __forceinline__ void run(const Rows& work) {
    tutti::gpu::await_stream();
    const Word first_gain = threadIdx.x < work.words ? as_word(work.weight[threadIdx.x]) : Word{};
#pragma unroll 1
    for (std::uint32_t lane = blockIdx.x; lane < work.lanes; lane += gridDim.x) {
      Mailbox box{work.call, work.mailbox, lane};
      if (work.rows == 0) static_cast<void>(box.barrier<tutti::gpu::Ordering::kArrival>());
#pragma unroll 1
      for (std::uint64_t index = lane; index < work.rows; index += work.lanes) {
        const NativeRows one{work, box, index * work.words};
        kPair ? one.sum_pair() : one.sum_parts();
        if (lane + gridDim.x >= work.lanes && index + work.lanes >= work.rows) tutti::gpu::admit_next_kernel();
        one.normalise(first_gain);
      }
    }
  }

 private:
  __device__ NativeRows(const Rows& work, Mailbox& box, std::uint64_t first)
      : work_{work},
        box_{box},
        send_{static_cast<const Stored*>(work.send) + (first * kInWord)},
        recv_{static_cast<Stored*>(work.recv) + (first * kInWord)},
        residual_{work.residual + first} {}

  static __device__ Word as_word(std::uint64_t bits) { return tutti::kit::bits_as<Word>(bits); }
  static __device__ std::uint64_t as_bits(Word word) { return tutti::kit::bits_as<std::uint64_t>(word); }

  /// The residual, and later its sum with the ranks' inputs.
  static __device__ Word* row() {
    __shared__ alignas(kPackBytes) Word words[kMostRowWords];
    return words;
  }
  /// Each rank's input to this rank's part.
  static __device__ Word* inputs() {
    __shared__ Word words[kMostRowWords + kMostNativeRanks];
    return words;
  }

  static __device__ __noinline__ Word load_unaligned(const Stored* from) {
    Word word;
    for (std::uint32_t k = 0; k < kInWord; ++k) word.values[k] = from[k];
    return word;
  }
  static __device__ __noinline__ void store_unaligned(Stored* to, Word word) {
    for (std::uint32_t k = 0; k < kInWord; ++k) to[k] = word.values[k];
  }

  /// Sends a word of the input, if `peer` is another rank. The residual comes in the same trip to memory. Parts are
  /// padded with zeros, so that every rank hears from every other.
  [[nodiscard]] __device__ __forceinline__ Word offer(std::uint32_t i, std::int32_t peer, std::uint32_t index) const {
    Word own{};
    if (i < work_.words) {
      const std::uint64_t residual = residual_[i];
      const bool aligned = reinterpret_cast<std::uintptr_t>(work_.send) % 8 == 0;
      own = aligned ? as_word(reinterpret_cast<const std::uint64_t*>(send_)[i]) : load_unaligned(send_ + (i * kInWord));
      row()[i] = as_word(residual);
    }
    if (peer != work_.call.rank) box_.send(peer, index, as_bits(own));
    return own;
  }

  static __device__ __forceinline__ Word add(Word left, Word right) {
    for (std::uint32_t k = 0; k < kInWord; ++k)
      left.values[k] = Type::narrow(Type::widen(left.values[k]) + Type::widen(right.values[k]));
    return left;
  }

  __device__ __forceinline__ void add_to_residual(std::uint32_t i, Word sum) const {
    if (i < work_.words) residual_[i] = as_bits(row()[i] = add(sum, row()[i]));
  }

  __device__ __forceinline__ void sum_pair() const {
    const std::int32_t peer = 1 - work_.call.rank;
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < work_.words; i += kNativeThreads) inputs()[i] = offer(i, peer, i);
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < work_.words; i += kNativeThreads)
      add_to_residual(i, add(inputs()[i], as_word(box_.receive(peer, i))));
    box_.advance(work_.words);
  }

  /// A thread trades with one rank: first its input for that rank's part, and then this rank's sums for that rank's.
  __device__ __forceinline__ void sum_parts() const {
    const auto peer = static_cast<std::int32_t>(threadIdx.x >> work_.column_bits);
    const bool trades = peer != work_.call.rank;
    const std::uint32_t start = peer * work_.part;
    const std::uint32_t results = Mailbox::span_of(work_.part);
    const auto for_own_words = [&](auto use) {
      const std::uint32_t columns = 1U << work_.column_bits;
#pragma unroll 1
      for (std::uint32_t i = threadIdx.x & (columns - 1); peer < work_.call.rank_count && i < work_.part; i += columns)
        use(i);
    };
    if (work_.rows > work_.lanes || work_.lanes > gridDim.x) __syncthreads();  // Other threads read the last row.
    for_own_words([&](std::uint32_t i) {
      const Word own = offer(start + i, peer, i);
      inputs()[start + i] = trades ? as_word(box_.receive(peer, i)) : own;
    });
    box_.sync();
    if (threadIdx.x < work_.part) inputs()[threadIdx.x] = sum_of_inputs(threadIdx.x);
    __syncthreads();
    for_own_words([&](std::uint32_t i) {
      if (trades) box_.send(peer, results + i, as_bits(inputs()[i]));
      add_to_residual(start + i, trades ? as_word(box_.receive(peer, results + i)) : inputs()[i]);
    });
    box_.advance(2 * results);
  }

  /// In rank order and rounded once, as the plans' step does it.
  [[nodiscard]] __device__ __forceinline__ Word sum_of_inputs(std::uint32_t i) const {
    float sums[kInWord];
    for (float& sum : sums) sum = -0.0F;
#pragma unroll 2
    for (std::int32_t rank = 0; rank < work_.call.rank_count; ++rank) {
      const Word word = inputs()[(rank * work_.part) + i];
      for (std::uint32_t k = 0; k < kInWord; ++k) sums[k] += Type::widen(word.values[k]);
    }
    Word word;
    for (std::uint32_t k = 0; k < kInWord; ++k) word.values[k] = Type::narrow(sums[k]);
    return word;
  }

  /// One team adds up the squares, in the order of the plan variants, so that all variants give the same bits.
  __device__ __forceinline__ void normalise(Word first_gain) const {
    __shared__ float shared_factor;
    if (threadIdx.x < kTeam) {
      float squares = 0;
#pragma unroll 2
      for (std::uint32_t i = threadIdx.x; i < work_.words / 2; i += kTeam) {
        const Pack<Stored> pack = reinterpret_cast<const Pack<Stored>*>(row())[i];
        for (const Stored value : pack.values) squares += Type::widen(value) * Type::widen(value);
      }
      squares = team_sum(squares);
      if (threadIdx.x == 0) shared_factor = inverse_rms(squares, work_.arguments);
    }
    __syncthreads();
    const float factor = shared_factor;
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < work_.words; i += kNativeThreads) {
      Word word = row()[i];
      const Word gain = i == threadIdx.x ? first_gain : as_word(work_.weight[i]);
      for (std::uint32_t k = 0; k < kInWord; ++k)
        word.values[k] = Type::narrow(Type::widen(word.values[k]) * factor * Type::widen(gain.values[k]));
      if (reinterpret_cast<std::uintptr_t>(work_.recv) % 8 == 0) {
        reinterpret_cast<std::uint64_t*>(recv_)[i] = as_bits(word);
      } else {
        store_unaligned(recv_ + (i * kInWord), word);
      }
    }
  }

  const Rows& work_;
  Mailbox& box_;
  const Stored* send_;
  Stored* recv_;
  std::uint64_t* residual_;
};

}  // namespace rmsnorm
// NOLINTEND(modernize-avoid-c-arrays)
