// The native variant's kernel: a block sums a row through packets, and normalises it without leaving the chip.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "row.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or shared memory.
namespace rmsnorm {

template <typename Type>
class NativeRows {
  using Stored = typename Type::Stored;
  using Mailbox = tutti::gpu::Mailbox;
  static constexpr std::uint32_t kInWord = 8 / sizeof(Stored);
  struct alignas(8) Word {
    Stored values[kInWord];
  };

 public:
  static __device__ __forceinline__ void run(const Rows& work) {
    __shared__ alignas(kPackBytes) Word row[kMostRowWords];
    __shared__ Word weight[kMostRowWords];
    tutti::gpu::await_stream();
    for (std::uint32_t lane = blockIdx.x; lane < work.lanes; lane += gridDim.x) {
      Mailbox box{work.call, work.mailbox, lane};
      if (work.rows == 0) static_cast<void>(box.barrier<tutti::gpu::Ordering::kArrival>());
      for (std::uint64_t index = lane; index < work.rows; index += work.lanes) {
        const NativeRows one{work, box, index * work.words, row};
        one.send_input(index == blockIdx.x ? weight : nullptr);
        work.part == 0 ? one.sum_pair() : one.sum_parts();
        if (lane + gridDim.x >= work.lanes) tutti::gpu::admit_next_kernel();
        one.normalise(weight);
      }
    }
  }

 private:
  __device__ NativeRows(const Rows& work, Mailbox& box, std::uint64_t first, Word* row)
      : work_{work}, box_{box}, first_{first}, row_{row} {}

  static __device__ Word as_word(std::uint64_t bits) { return tutti::kit::bits_as<Word>(bits); }
  static __device__ std::uint64_t as_bits(Word word) { return tutti::kit::bits_as<std::uint64_t>(word); }
  /// Parts are padded with zeros, so that every rank hears from every other.
  [[nodiscard]] __device__ std::uint32_t padded_words() const {
    return work_.part == 0 ? work_.words : work_.part * work_.call.rank_count;
  }

  [[nodiscard]] __device__ __forceinline__ Word input(std::uint32_t i) const {
    if (i >= work_.words) return {};
    const Stored* from = static_cast<const Stored*>(work_.send) + ((first_ + i) * kInWord);
    if (reinterpret_cast<std::uintptr_t>(from) % 8 == 0) return *reinterpret_cast<const Word*>(from);
    Word word;
    for (std::uint32_t k = 0; k < kInWord; ++k) word.values[k] = from[k];
    return word;
  }

  /// The residual and the weight come in the same trip to memory.
  __device__ __forceinline__ void send_input(Word* weight) const {
    for (std::uint32_t i = threadIdx.x; i < padded_words(); i += kNativeThreads) {
      const bool inside = i < work_.words;
      const std::uint64_t residual = inside ? work_.residual[first_ + i] : 0;
      const std::uint64_t gain = inside && weight != nullptr ? work_.weight[i] : 0;
      const Word own = input(i);
      const auto owner = static_cast<std::int32_t>(work_.part == 0 ? 1 - work_.call.rank : i / work_.part);
      if (owner != work_.call.rank) box_.send(owner, i - (owner * work_.part), as_bits(own));
      if (inside) row_[i] = as_word(residual);
      if (inside && weight != nullptr) weight[i] = as_word(gain);
    }
  }

  /// In rank order and rounded once, as the plans' step does it.
  template <int kAtOnce>
  [[nodiscard]] __device__ __forceinline__ Word sum_of(Word own, std::uint32_t index) const {
    float sums[kInWord];
    for (float& sum : sums) sum = -0.0F;
#pragma unroll 1
    for (std::int32_t first = 0; first < work_.call.rank_count; first += kAtOnce) {
      std::uint64_t words[kAtOnce];
      box_.receive_from_peers(first, index, words);
#pragma unroll
      for (int peer = 0; peer < kAtOnce; ++peer) {
        const Word word = first + peer == work_.call.rank ? own : as_word(words[peer]);
        for (std::uint32_t k = 0; first + peer < work_.call.rank_count && k < kInWord; ++k)
          sums[k] += Type::widen(word.values[k]);
      }
    }
    for (std::uint32_t k = 0; k < kInWord; ++k) own.values[k] = Type::narrow(sums[k]);
    return own;
  }

  __device__ __forceinline__ void add_to_residual(std::uint32_t i, Word sum) const {
    if (i >= work_.words) return;
    const Word old = row_[i];
    for (std::uint32_t k = 0; k < kInWord; ++k)
      sum.values[k] = Type::narrow(Type::widen(sum.values[k]) + Type::widen(old.values[k]));
    row_[i] = sum;
    work_.residual[first_ + i] = as_bits(sum);
  }

  __device__ __forceinline__ void sum_pair() const {
    for (std::uint32_t i = threadIdx.x; i < work_.words; i += kNativeThreads)
      add_to_residual(i, sum_of<2>(input(i), i));
    box_.advance(work_.words);
  }

  __device__ __forceinline__ void sum_parts() const {
    const std::uint32_t results = Mailbox::span_of(work_.part);
    const std::uint32_t own_first = work_.call.rank * work_.part;
    for (std::uint32_t i = threadIdx.x; i < padded_words(); i += kNativeThreads) {
      if (i - own_first >= work_.part) continue;
      const Word sum = sum_of<8>(input(i), i - own_first);
#pragma unroll 1
      for (std::int32_t peer = 0; peer < work_.call.rank_count; ++peer) {
        if (peer != work_.call.rank) box_.send(peer, results + i - own_first, as_bits(sum));
      }
      add_to_residual(i, sum);
    }
    for (std::uint32_t i = threadIdx.x; i < padded_words(); i += kNativeThreads) {
      const auto owner = static_cast<std::int32_t>(i / work_.part);
      if (owner != work_.call.rank) add_to_residual(i, as_word(box_.receive(owner, results + (i % work_.part))));
    }
    box_.advance(2 * results);
  }

  /// One team adds up the squares, in the order of the plan variants, so that all variants give the same bits.
  __device__ __forceinline__ void normalise(const Word* weight) const {
    __shared__ float shared_factor;
    if (threadIdx.x < kTeam) {
      float squares = 0;
      for (std::uint32_t i = threadIdx.x; i < work_.words / 2; i += kTeam) {
        const Pack<Stored> pack = reinterpret_cast<const Pack<Stored>*>(row_)[i];
        for (const Stored value : pack.values) squares += Type::widen(value) * Type::widen(value);
      }
      squares = team_sum(squares);
      if (threadIdx.x == 0) shared_factor = inverse_rms(squares, work_.arguments);
    }
    __syncthreads();
    const float factor = shared_factor;
    for (std::uint32_t i = threadIdx.x; i < work_.words; i += kNativeThreads) {
      Word word = row_[i];
      const Word gain = weight[i];
      for (std::uint32_t k = 0; k < kInWord; ++k)
        word.values[k] = Type::narrow(Type::widen(word.values[k]) * factor * Type::widen(gain.values[k]));
      Stored* to = static_cast<Stored*>(work_.recv) + ((first_ + i) * kInWord);
      if (reinterpret_cast<std::uintptr_t>(to) % 8 == 0) {
        *reinterpret_cast<Word*>(to) = word;
      } else {
        for (std::uint32_t k = 0; k < kInWord; ++k) to[k] = word.values[k];
      }
    }
  }

  const Rows& work_;
  Mailbox& box_;
  std::uint64_t first_;  ///< The row's first word.
  Word* row_;
};

}  // namespace rmsnorm
// NOLINTEND(modernize-avoid-c-arrays)
