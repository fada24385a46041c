// For the plan variants, the kit runs the links and the plain folds, and this file adds only the step that normalises.
#include <tutti/kit/kernels.cuh>

#include "few_rows.cuh"
#include "many_rows.cuh"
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

// With two `blocks` on a multiprocessor, the next call can start early. The sums would spill registers for that.
#define NATIVE_KERNEL(name, blocks, ...)                               \
  extern "C" __global__ void __launch_bounds__(rmsnorm::kCrew, blocks) \
      name(const __grid_constant__ rmsnorm::Rows rows) {               \
    rmsnorm::__VA_ARGS__(rows);                                        \
  }
#define NATIVE_KERNELS(suffix, Type)                                                \
  NATIVE_KERNEL(fused_rmsnorm_fuse_pair_##suffix, 2, NativeRow<Type, true>::fuse)   \
  NATIVE_KERNEL(fused_rmsnorm_fuse_parts_##suffix, 2, NativeRow<Type, false>::fuse) \
  NATIVE_KERNEL(fused_rmsnorm_sum_pair_##suffix, 1, NativeSum<Type, 4>::pair)       \
  NATIVE_KERNEL(fused_rmsnorm_sum_four_##suffix, 1, NativeSum<Type, 4>::parts)      \
  NATIVE_KERNEL(fused_rmsnorm_sum_eights_##suffix, 1, NativeSum<Type, 8>::parts)    \
  NATIVE_KERNEL(fused_rmsnorm_normalise_##suffix, 2, normalise_sums<Type>)
NATIVE_KERNELS(f32, tutti::kit::Float32)
NATIVE_KERNELS(bf16, tutti::kit::Bfloat16)
