// The generic plan kernel: every type, op and wire, runs of blocks, and workspaces of any size.
#include <cstdint>

#include "device/kit/movers.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::kit {
namespace {

template <typename Type>
class AnyFold {
  using Value = typename Elements<Type>::Value;

 public:
  template <int kWords>
  using Sum = Elements<Type, kWords>;

  __device__ explicit AnyFold(const Tile& tile)
      : operands_{tile.operands()},
        op_{tile.source_count() == 1 ? TUTTI_SUM : tile.call.op},
        ranks_{tile.call.rank_count},
        // Over a power of two of ranks, the scaled sum of floats is their average already.
        divides_{op_ == TUTTI_AVG && tile.step().weight == ranks_ &&
                 (!std::is_floating_point_v<Value> || (ranks_ & (ranks_ - 1)) != 0)},
        prescales_{(tile.call.flags & kPrescale) != 0},
        scale_{1 / average_divisor(tile.step().weight)},
        factor_{Type::widen((tile.call.flags & kPrescaleDeferred) != 0
                                ? *at<typename Type::Stored>(tile.call.prescale)
                                : bits_as<typename Type::Stored>(tile.call.prescale))} {}

  template <int kWords>
  __device__ void add(Sum<kWords>& sum, const Pack<kWords>& pack, std::uint32_t source) const {
    auto next = Sum<kWords>::of(pack);
    if (prescales_ && operands_[source].kind == TUTTI_OPERAND_INPUT) next.prescale(factor_);
    if constexpr (std::is_floating_point_v<Value>) {
      if (op_ == TUTTI_AVG) {
        const Value scale = average_divisor(operands_[source].weight) * scale_;
#pragma unroll
        for (Value& value : next.values) value *= scale;
      }
    }
    if (source == 0) {
      sum = next;
      return;
    }
    with_op<Value>(op_, [&](auto op) {
#pragma unroll
      for (int i = 0; i < Sum<kWords>::kCount; ++i) sum.values[i] = op(sum.values[i], next.values[i]);
    });
  }

  template <int kWords>
  [[nodiscard]] __device__ Pack<kWords> result(const Sum<kWords>& sum) const {
    return divides_ ? Sum<kWords>::averages(sum, ranks_) : sum.packed();
  }

 private:
  const Operand* operands_;
  tutti_op_t op_;
  std::uint32_t ranks_;
  bool divides_;
  bool prescales_;
  float scale_;
  Value factor_;
};

/// Moves what it can of the tile as packs, and the rest by words.
template <int kSources, int kPacks, typename Fold>
__device__ __forceinline__ bool move_tile(const Tile& tile, const Fold& fold, std::uint32_t& turn) {
  std::uint32_t moved = 0;
  if (is_packed<kAllWires>(tile)) {
    move_packs<kSources, kPacks>(tile, fold, turn);
    moved = tile.bytes & ~15U;
  } else if (is_unflagged<kAllWires>(tile)) {
    moved = move_skewed_packs(tile, fold, turn);
  }
  return move_rest(tile, fold, moved, turn);
}

/// Moves a tile of each block of a run. Blocks are short, so a thread takes 8 bytes of one at a time.
template <typename Fold>
__device__ __forceinline__ bool move_run(const Tile& tile, const Fold& fold, std::uint32_t& turn) {
  const Step& step = tile.step();
  const Operand* operands = tile.operands();
  const std::uint32_t block_words = (tile.bytes + 7) / 8;
  const std::uint32_t words = block_words * step.run;
  const std::uint32_t start = detail::Warps::first_unit((words + 31) / 32, turn) * 32;
#pragma unroll 1
  for (std::uint32_t word = start + (threadIdx.x % 32); word < words; word += kThreads) {
    const std::uint32_t offset = word % block_words * 8;
    const auto address = [&](std::uint32_t which) {
      return tile.accesses[which].address + offset +
             run_offset(tile.call, step, operands, which, word / block_words, tile.bytes);
    };
    typename Fold::template Sum<2> sum{};
#pragma unroll 1
    for (std::uint32_t s = 0; s < tile.source_count(); ++s)
      fold.add(sum, detail::as_pack(detail::load_ragged(address(s), tile.bytes - offset)), s);
    const std::uint64_t result = detail::as_word(fold.template result<2>(sum));
#pragma unroll 1
    for (std::uint32_t d = tile.source_count(); d < tile.operand_count(); ++d)
      detail::store_ragged(address(d), result, tile.bytes - offset);
  }
  return true;
}

/// Not inlined, so that ordinary steps keep their registers.
__device__ __noinline__ bool run_tile(const Tile& tile, bool folds, std::uint32_t& turn) {
  if (!folds) return move_run(tile, Copy{}, turn);
  return with_type(tile.call.dtype, [&](auto type) { return move_run(tile, AnyFold<decltype(type)>{tile}, turn); });
}

template <typename Type>
__device__ __noinline__ bool fold_tile(const Tile& tile, std::uint32_t& turn) {
  return move_tile<3, 1>(tile, AnyFold<Type>{tile}, turn);
}

struct AnySteps {
  static __device__ bool run(const Tile& tile, std::uint32_t& turn) {
    const bool folds =
        tile.source_count() > 1 || ((tile.call.flags & kPrescale) != 0 && tile.kind(0) == TUTTI_OPERAND_INPUT);
    if ((tile.call.flags & kHasRuns) != 0 && tile.step().run != 0) return run_tile(tile, folds, turn);
    if (folds) {
      return with_type(tile.call.dtype, [&](auto type) { return fold_tile<decltype(type)>(tile, turn); });
    }
    return move_tile<1, 4>(tile, Copy{}, turn);
  }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    tutti_generic(const __grid_constant__ Launch launch) {
  run_plan<AnySteps, kAllWires | kMovesRuns, true>(launch);
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
