// The generic plan kernel: every type, op and wire, and workspaces of any size.
#include <cstdint>

#include "device/kit/arithmetic.hpp"
#include "device/kit/movers.cuh"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace tutti::kit {
namespace {

template <typename Type>
class AnyFold {
  using Stored = typename Type::Stored;
  using Wide = typename Type::Wide;
  template <int kWords>
  static constexpr int kCount = kWords * sizeof(std::uint32_t) / sizeof(Stored);

 public:
  template <int kWords>
  struct Sum {
    Wide values[kCount<kWords>];
  };

  __device__ explicit AnyFold(const Tile& tile)
      : operands_{tile.operands()},
        op_{tile.source_count() == 1 ? TUTTI_SUM : tile.call.op},
        weight_{tile.step().weight},
        ranks_{tile.call.rank_count},
        prescales_{(tile.call.flags & kPrescale) != 0},
        factor_{Type::widen((tile.call.flags & kPrescaleDeferred) != 0 ? *at<Stored>(tile.call.prescale)
                                                                       : bits_as<Stored>(tile.call.prescale))} {}

  template <int kWords>
  __device__ void add(Sum<kWords>& sum, const Pack<kWords>& pack, std::uint32_t source) const {
    Stored stored[kCount<kWords>];
    std::memcpy(stored, &pack, sizeof pack);
    Sum<kWords> next;
    each<kWords>([&](int i) { next.values[i] = Type::widen(stored[i]); });
    if (prescales_ && operands_[source].kind == TUTTI_OPERAND_INPUT) {
      each<kWords>([&](int i) { next.values[i] = prescaled<Type>(next.values[i], factor_); });
    }
    if constexpr (std::is_floating_point_v<Wide>) {
      if (op_ == TUTTI_AVG) {
        const Wide scale = average_divisor(operands_[source].weight) / average_divisor(weight_);
        each<kWords>([&](int i) { next.values[i] *= scale; });
      }
    }
    if (source == 0) {
      sum = next;
      return;
    }
    with_op<Wide>(op_,
                  [&](auto op) { each<kWords>([&](int i) { sum.values[i] = op(sum.values[i], next.values[i]); }); });
  }

  template <int kWords>
  [[nodiscard]] __device__ Pack<kWords> result(Sum<kWords> sum) const {
    if (op_ == TUTTI_AVG && weight_ == ranks_) {
      each<kWords>([&](int i) { sum.values[i] = average(sum.values[i], ranks_); });
    }
    Stored stored[kCount<kWords>];
    each<kWords>([&](int i) { stored[i] = Type::narrow(sum.values[i]); });
    Pack<kWords> pack;
    std::memcpy(&pack, stored, sizeof pack);
    return pack;
  }

 private:
  template <int kWords, typename Body>
  static __device__ __forceinline__ void each(Body&& body) {
#pragma unroll
    for (int i = 0; i < kCount<kWords>; ++i) body(i);
  }
  // Division is long, and unrolling it would double the kernel.
  static __device__ __noinline__ Wide average(Wide sum, std::uint32_t ranks) {
    return finish_average<Type>(sum, ranks);
  }

  const Operand* operands_;
  tutti_op_t op_;
  std::uint32_t weight_;
  std::uint32_t ranks_;
  bool prescales_;
  Wide factor_;
};

template <typename Type>
__device__ __noinline__ bool fold_tile(const Tile& tile, std::uint32_t& turn) {
  const AnyFold<Type> fold{tile};
  std::uint32_t moved = 0;
  if constexpr (sizeof(typename Type::Stored) > 1) {
    if (is_packed<kAllWires>(tile)) {
      move_packs<3, 1>(tile, fold, turn);
      moved = tile.bytes & ~15U;
    }
  }
  return move_rest(tile, fold, moved, turn);
}

struct AnySteps {
  static __device__ bool run(const Tile& tile, std::uint32_t& turn) {
    if (tile.source_count() > 1 || ((tile.call.flags & kPrescale) != 0 && tile.kind(0) == TUTTI_OPERAND_INPUT)) {
      return with_type(tile.call.dtype, [&](auto type) { return fold_tile<decltype(type)>(tile, turn); });
    }
    const bool packed = is_packed<kAllWires>(tile);
    if (packed) move_packs<1, 4>(tile, Copy{}, turn);
    return move_rest(tile, Copy{}, packed ? tile.bytes & ~15U : 0, turn);
  }
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kBlockThreads, kBlocksPerMultiprocessor)
    tutti_generic(const __grid_constant__ Launch launch) {
  run_plan<AnySteps, kAllWires, true>(launch);
}

}  // namespace tutti::kit
// NOLINTEND(modernize-avoid-c-arrays)
