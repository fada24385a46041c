// For the plan variants, the kit runs the links and the plain folds, and this file adds only the step that normalises.
#include <tutti/kit/kernels.cuh>

#include "native.cuh"
#include "row.cuh"

namespace rmsnorm {
namespace kit = tutti::kit;

inline constexpr std::uint32_t kWires = kit::kBulk | kit::kZeroCopy;

template <typename Type>
struct Steps {
  using Stored = typename Type::Stored;
  using Teams = kit::Teams<kTeam>;

  static __device__ bool run(const kit::Tile& tile, std::uint32_t& turn) {
    if (!normalises(tile.source_count(), tile.kind(tile.source_count()))) {
      return kit::HotSteps<kit::HotSum<Type>, kWires>::run(tile, turn);
    }
    const auto arguments = tile.arguments<Arguments>();
    const std::uint32_t rows = tile.bytes / tile.call.granule_bytes;
    const Stored* weight = tile.extra<Stored>(kWeight);
    const bool aligned = tile.is_aligned(kPackBytes);
    for (std::uint32_t row = Teams::first_unit(rows, turn); row < rows; row += Teams::kTeams) {
      const std::uint32_t first = row * arguments.hidden;
      const Stored* sum = tile.data<Stored>(0) + first;
      Stored* residual = tile.extra<Stored>(kResidual) + (tile.first_byte() / sizeof(Stored)) + first;
      Stored* out = tile.data<Stored>(1) + first;
      if (aligned) {
        normalise_row<Type, true>(sum, residual, weight, out, arguments);
      } else {
        normalise_row<Type, false>(sum, residual, weight, out, arguments);
      }
    }
    return true;
  }
};

}  // namespace rmsnorm

TUTTI_KERNEL(fused_rmsnorm_f32, rmsnorm::kWires, rmsnorm::Steps<tutti::kit::Float32>)
TUTTI_KERNEL(fused_rmsnorm_bf16, rmsnorm::kWires, rmsnorm::Steps<tutti::kit::Bfloat16>)

#define NATIVE_KERNEL(name, ...)                                                       \
  extern "C" __global__ void __launch_bounds__(rmsnorm::kMostCrews* rmsnorm::kCrew, 1) \
      name(const __grid_constant__ rmsnorm::Rows rows) {                               \
    __VA_ARGS__(rows);                                                                 \
  }
NATIVE_KERNEL(fused_rmsnorm_fuse_pair_f32, rmsnorm::NativeRow<tutti::kit::Float32, true>::fuse)
NATIVE_KERNEL(fused_rmsnorm_fuse_pair_bf16, rmsnorm::NativeRow<tutti::kit::Bfloat16, true>::fuse)
NATIVE_KERNEL(fused_rmsnorm_fuse_parts_f32, rmsnorm::NativeRow<tutti::kit::Float32, false>::fuse)
NATIVE_KERNEL(fused_rmsnorm_fuse_parts_bf16, rmsnorm::NativeRow<tutti::kit::Bfloat16, false>::fuse)
NATIVE_KERNEL(fused_rmsnorm_sum_pair_f32, rmsnorm::NativeRow<tutti::kit::Float32, true>::sum)
NATIVE_KERNEL(fused_rmsnorm_sum_pair_bf16, rmsnorm::NativeRow<tutti::kit::Bfloat16, true>::sum)
NATIVE_KERNEL(fused_rmsnorm_sum_parts_f32, rmsnorm::NativeRow<tutti::kit::Float32, false>::sum)
NATIVE_KERNEL(fused_rmsnorm_sum_parts_bf16, rmsnorm::NativeRow<tutti::kit::Bfloat16, false>::sum)
NATIVE_KERNEL(fused_rmsnorm_normalise_f32, rmsnorm::normalise_sums<tutti::kit::Float32>)
NATIVE_KERNEL(fused_rmsnorm_normalise_bf16, rmsnorm::normalise_sums<tutti::kit::Bfloat16>)
