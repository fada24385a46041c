// The native variant's kernel for few rows, in which a crew of threads sums a row through packets and normalises it
// without leaving the chip. A thread has one pack at a time, which keeps the code short. Fetching it is a good part of
// a short call's time.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "row.cuh"
#include "total.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or shared memory.
namespace rmsnorm {

/// With two ranks, both sum the whole row. With more, each sums a part for all.
template <typename Type, bool kPair>
class NativeRow {
  using Stored = typename Type::Stored;
  using Mailbox = tutti::gpu::Mailbox;
  /// The elements of a row in one round.
  static constexpr std::uint32_t kStretch = kCrew * Pack<Stored>::kSize;
  struct alignas(kPackBytes) Words {
    std::uint64_t each[2];
  };

 public:
  /// A lane has one row. In a call of no rows, the first has a round all the same, which checks the call.
  static __device__ __forceinline__ void fuse(const Rows& work) {
    tutti::gpu::await_stream();
#pragma unroll 1
    for (std::uint32_t lane = blockIdx.x; lane < work.lanes; lane += gridDim.x) {
      Mailbox box{work.call, work.mailbox, lane};
      NativeRow{work, box, lane, lane + gridDim.x >= work.lanes}.sum_and_normalise();
    }
  }

 private:
  __device__ NativeRow(const Rows& work, Mailbox& box, std::uint64_t row, bool admits)
      : work_{work},
        box_{box},
        start_{row * work.arguments.hidden},
        size_{row < work.rows ? work.arguments.hidden : 0},
        admits_{admits} {}

  [[nodiscard]] __device__ __forceinline__ Words input(std::uint32_t place) const {
    if (place >= size_) return {};
    return work_.aligned ? *at(work_.send, start_ + place) : load_unaligned(at(work_.send, start_ + place));
  }
  __device__ __forceinline__ void output(std::uint32_t place, Words values) const {
    if (place >= size_) return;
    if (!work_.aligned) return store_unaligned(at(work_.recv, start_ + place), values);
    *at(work_.recv, start_ + place) = values;
  }
  __device__ __forceinline__ void sum_over_ranks(Words& values) const { kPair ? sum_pair(values) : sum_parts(values); }
  __device__ __forceinline__ void end_round() const {
    box_.advance(packets_of_crew(work_.column_bits));
    if (kPair && admits_) tutti::gpu::admit_next_kernel();
  }

  __device__ __forceinline__ void sum_and_normalise() const {
    __shared__ Words stretch[kCrew];
    __shared__ float shared_factor;
    Words values;
    Words gains;
    float squares = 0;
    std::uint32_t place = threadIdx.x * Pack<Stored>::kSize;
#pragma unroll 1
    for (;; place += kStretch) {
      values = input(place);
      const Words residual = place < size_ ? *at(work_.residual, start_ + place) : Words{};
      gains = place < size_ ? *at(work_.weight, place) : Words{};
      sum_over_ranks(values);
      values = combine(values, residual, [](float sum, float old) { return sum + old; });
      if (place < size_) *at(work_.residual, start_ + place) = values;
      stretch[threadIdx.x] = values;
      end_round();
      // One team adds up the squares, in the order of the plan variants, so that all variants give the same bits.
#pragma unroll 1
      for (std::uint32_t i = threadIdx.x; threadIdx.x < kTeam && i < kCrew; i += kTeam) {
        for (const Stored value : tutti::kit::bits_as<Pack<Stored>>(Words{stretch[i]}).values)
          squares += Type::widen(value) * Type::widen(value);
      }
      if (place / kStretch >= (work_.arguments.hidden - 1) / kStretch) break;
      __syncthreads();
    }
    if (threadIdx.x < kTeam) squares = team_sum(squares);
    if (threadIdx.x == 0) shared_factor = inverse_rms(squares, work_.arguments);
    __syncthreads();
    const float factor = shared_factor;
    // Backwards, since the last stretch is still in registers.
#pragma unroll 1
    for (;; place -= kStretch) {
      output(place, combine(values, gains, [&](float value, float gain) { return value * factor * gain; }));
      if (place < kStretch || size_ == 0) return;
      values = *at(work_.residual, start_ + place - kStretch);
      gains = *at(work_.weight, place - kStretch);
    }
  }

  __device__ __forceinline__ void sum_pair(Words& words) const {
    Words others = words;
    trade(others, 1 - work_.call.rank, threadIdx.x, kCrew);
    words = combine(words, others, [](float own, float other) { return own + other; });
  }

  /// A thread trades with one rank: first its input for that rank's part, and then this rank's sums for that rank's.
  __device__ __forceinline__ void sum_parts(Words& words) const {
    __shared__ Words inputs[kCrew];
    const std::uint32_t columns = 1U << work_.column_bits;
    const std::uint32_t column = threadIdx.x & (columns - 1);
    const auto peer = static_cast<std::int32_t>(threadIdx.x >> work_.column_bits);
    const bool is_remote = peer != work_.call.rank;
    if (is_remote) trade(words, peer, column, columns);
    inputs[threadIdx.x] = words;
    box_.sync();
    if (admits_) tutti::gpu::admit_next_kernel();
    if (threadIdx.x < 2 * columns) {
      std::uint64_t* const first = &inputs[threadIdx.x / 2].each[threadIdx.x % 2];
      *first = sum_of(first, 2 * columns);
    }
    __syncthreads();
    words = inputs[column];
    if (is_remote) trade(words, peer, column + (2 * columns), columns);
  }

  /// Swaps the thread's two words for `peer`'s.
  __device__ __forceinline__ void trade(Words& words, std::int32_t peer, std::uint32_t index,
                                        std::uint32_t step) const {
    box_.send(peer, index, words.each[0]);
    box_.send(peer, index + step, words.each[1]);
    box_.receive_each(words.each, [&](int i) { return Mailbox::From{peer, index + (i * step)}; });
  }

  [[nodiscard]] __device__ __forceinline__ std::uint64_t sum_of(const std::uint64_t* first, std::uint32_t step) const {
    Total<Type> total;
#pragma unroll 1
    for (std::int32_t rank = 0; rank < work_.call.rank_count; rank += 4, first += std::size_t{4} * step) {
#pragma unroll
      for (std::size_t i = 0; i < 4; ++i) total.add(first[i * step]);
    }
    return total.bits();
  }

  template <typename Combine>
  [[nodiscard]] static __device__ __forceinline__ Words combine(Words words, Words others, Combine each) {
    auto left = tutti::kit::bits_as<Pack<Stored>>(words);
    const auto right = tutti::kit::bits_as<Pack<Stored>>(others);
#pragma unroll
    for (std::uint32_t k = 0; k < Pack<Stored>::kSize; ++k)
      left.values[k] = Type::narrow(each(Type::widen(left.values[k]), Type::widen(right.values[k])));
    return tutti::kit::bits_as<Words>(left);
  }

  [[nodiscard]] static __device__ const Words* at(const void* buffer, std::uint64_t element) {
    return reinterpret_cast<const Words*>(static_cast<const Stored*>(buffer) + element);
  }
  [[nodiscard]] static __device__ Words* at(void* buffer, std::uint64_t element) {
    return reinterpret_cast<Words*>(static_cast<Stored*>(buffer) + element);
  }
  static __device__ __noinline__ Words load_unaligned(const void* from) {
    return tutti::kit::bits_as<Words>(Pack<Stored>::template load<false>(static_cast<const Stored*>(from)));
  }
  static __device__ __noinline__ void store_unaligned(void* to, Words words) {
    tutti::kit::bits_as<Pack<Stored>>(words).template store<false>(static_cast<Stored*>(to));
  }

  const Rows& work_;
  Mailbox& box_;
  std::uint64_t start_;  ///< The row's first element.
  std::uint32_t size_;   ///< Its elements; 0 in a call of no rows.
  bool admits_;          ///< Once it has heard from all peers, the next kernel may start.
};

}  // namespace rmsnorm
// NOLINTEND(modernize-avoid-c-arrays)
