// The native variant's kernel: a team of threads sums a row through packets, and normalises it in registers.
#pragma once

#include <cstdint>
#include <tutti/device.cuh>

#include "row.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace rmsnorm {

/// A row is taken in stretches, each a round, of which a thread has kThreadWords. They are the packs that it has in the
/// plan variants, and it adds them up in the same order, so all variants give the same bits.
template <typename Type, int kRanks>
class NativeRow {
  using Stored = typename Type::Stored;
  using Mailbox = tutti::gpu::Mailbox;
  static constexpr int kPacks = kThreadWords / 2;
  static constexpr std::uint32_t kInWord = 8 / sizeof(Stored);
  static constexpr std::uint32_t kStretch = kTeam * kThreadWords * kInWord;
  using Words = std::uint64_t[kThreadWords];
  struct Word {
    Stored values[kInWord];
  };

 public:
  static __device__ __forceinline__ void run(const Rows& work) {
    tutti::gpu::await_stream();
#pragma unroll 1
    for (std::uint32_t lane = blockIdx.x; lane < work.lanes; lane += gridDim.x) {
      Mailbox box{work.call, work.mailbox, lane};
      // Even a call of no rows has a round, which checks it.
#pragma unroll 1
      for (std::uint64_t first = lane; first < work.rows || first == 0; first += work.lanes * (blockDim.x / kTeam))
        NativeRow{work, box, first + (threadIdx.x / kTeam * work.lanes)}.take(lane + gridDim.x >= work.lanes);
    }
  }

 private:
  __device__ NativeRow(const Rows& work, Mailbox& box, std::uint64_t row)
      : work_{work},
        box_{box},
        start_{row * work.arguments.hidden},
        size_{row < work.rows ? work.arguments.hidden : 0} {}

  __device__ __forceinline__ void take(bool last_lane) const {
    Words values{};
    Words gains{};
    float squares = 0;
    std::uint32_t first = 0;
#pragma unroll 1
    for (;; first += kStretch) {
      if (size_ != 0 || threadIdx.x < kTeam) {
        Words residual;
        load(work_.aligned, work_.send, start_, first, values);
        load(true, work_.residual, start_, first, residual);
        sum_over_ranks(values, last_lane, [&] { load(true, work_.weight, 0, first, gains); });
        combine(values, residual, [&](float sum, float old) {
          const Stored value = Type::narrow(sum + old);
          squares += Type::widen(value) * Type::widen(value);
          return value;
        });
        store(true, work_.residual, first, values);
      }
      box_.advance(blockDim.x * packets_of_thread(kRanks));
      if (first + kStretch >= work_.arguments.hidden) break;
    }
    if (size_ == 0) return;
    const float factor = inverse_rms(team_sum(squares), work_.arguments);
    // Backwards, since the last stretch is still in registers.
#pragma unroll 1
    for (;; first -= kStretch) {
      combine(values, gains, [&](float value, float gain) { return Type::narrow(value * factor * gain); });
      store(work_.aligned, work_.recv, first, values);
      if (first == 0) return;
      load(true, work_.residual, start_, first - kStretch, values);
      load(true, work_.weight, 0, first - kStretch, gains);
    }
  }

  /// Two ranks both sum everything. Of more, each sums some of every thread's words, and sends the results to all.
  template <typename Meanwhile>
  __device__ __forceinline__ void sum_over_ranks(Words& words, bool last_lane, Meanwhile meanwhile) const {
    constexpr int kOwn = kThreadWords / kRanks;
    Words others;
    trade(words, others, 0, meanwhile);
    if (last_lane) tutti::gpu::admit_next_kernel();
    if constexpr (kRanks == 2) {
      combine(words, others, [](float own, float other) { return Type::narrow(own + other); });
    } else {
#pragma unroll
      for (int own = 0; own < kOwn; ++own) {
        float sums[kInWord];
#pragma unroll
        for (int rank = 0; rank < kRanks; ++rank) {
          const auto word = tutti::kit::bits_as<Word>(others[(own * kRanks) + rank]);
          for (std::uint32_t k = 0; k < kInWord; ++k)
            sums[k] = (rank == 0 ? -0.0F : sums[k]) + Type::widen(word.values[k]);
        }
        Word sum;
        for (std::uint32_t k = 0; k < kInWord; ++k) sum.values[k] = Type::narrow(sums[k]);
        for (int rank = 0; rank < kRanks; ++rank)
          others[(own * kRanks) + rank] = tutti::kit::bits_as<std::uint64_t>(sum);
      }
      trade(others, words, kOwn, [] {});
    }
  }

  /// Word i goes to rank i % kRanks and comes from it, be that this rank; or of two ranks, to and from the other.
  template <typename Meanwhile>
  __device__ __forceinline__ void trade(const Words& sent, Words& received, int start, Meanwhile meanwhile) const {
    const auto route = [&](int i) {
      const int place = start + (kRanks == 2 ? i : i / kRanks);
      return Mailbox::From{kRanks == 2 ? 1 - work_.call.rank : i % kRanks, (place * blockDim.x) + threadIdx.x};
    };
#pragma unroll
    for (int i = 0; i < kThreadWords; ++i) box_.send(route(i).peer, route(i).index, sent[i]);
    meanwhile();
    box_.receive_each(received, route);
  }

  template <typename Combine>
  static __device__ __forceinline__ void combine(Words& words, const Words& others, Combine each) {
#pragma unroll
    for (int i = 0; i < kThreadWords; ++i) {
      auto left = tutti::kit::bits_as<Word>(words[i]);
      const auto right = tutti::kit::bits_as<Word>(others[i]);
#pragma unroll
      for (std::uint32_t k = 0; k < kInWord; ++k)
        left.values[k] = each(Type::widen(left.values[k]), Type::widen(right.values[k]));
      words[i] = tutti::kit::bits_as<std::uint64_t>(left);
    }
  }

  struct Pair {
    std::uint64_t low, high;
  };
  static __device__ __noinline__ Pair load_unaligned(const Stored* from) {
    return tutti::kit::bits_as<Pair>(Pack<Stored>::template load<false>(from));
  }
  static __device__ __noinline__ void store_unaligned(Stored* to, Pair pair) {
    tutti::kit::bits_as<Pack<Stored>>(pair).template store<false>(to);
  }
  [[nodiscard]] static __device__ std::uint32_t place_of(int pack, std::uint32_t first) {
    return first + (((pack * kTeam) + (threadIdx.x % kTeam)) * Pack<Stored>::kSize);
  }

  /// Past the row's end, words are zero.
  __device__ __forceinline__ void load(bool aligned, const void* buffer, std::uint64_t start, std::uint32_t first,
                                       Words& words) const {
    const auto each = [&](auto load_pack) {
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        Pair pair{};
        if (place_of(pack, first) < size_)
          pair = load_pack(static_cast<const Stored*>(buffer) + start + place_of(pack, first));
        words[2 * pack] = pair.low;
        words[(2 * pack) + 1] = pair.high;
      }
    };
    if (!aligned) [[unlikely]]
      return each(load_unaligned);
    each([](const Stored* from) { return tutti::kit::bits_as<Pair>(*reinterpret_cast<const uint4*>(from)); });
  }

  __device__ __forceinline__ void store(bool aligned, void* buffer, std::uint32_t first, const Words& words) const {
    const auto each = [&](auto store_pack) {
#pragma unroll
      for (int pack = 0; pack < kPacks; ++pack) {
        if (place_of(pack, first) < size_)
          store_pack(static_cast<Stored*>(buffer) + start_ + place_of(pack, first),
                     Pair{words[2 * pack], words[(2 * pack) + 1]});
      }
    };
    if (!aligned) [[unlikely]]
      return each(store_unaligned);
    each([](Stored* to, Pair pair) { *reinterpret_cast<uint4*>(to) = tutti::kit::bits_as<uint4>(pair); });
  }

  const Rows& work_;
  Mailbox& box_;
  std::uint64_t start_;  ///< The row's first element.
  std::uint32_t size_;   ///< Its elements; 0 for a team that has no row.
};

}  // namespace rmsnorm
// NOLINTEND(modernize-avoid-c-arrays)
