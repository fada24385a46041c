// A step on a GPU: a warp takes a group at a time, and each of its threads four neighbouring floats.
#include <tutti/kit/block.cuh>

#include "codec.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace int8 {

struct Steps {
  static constexpr std::uint32_t kWarp = 32;
  static constexpr std::uint32_t kShare = kGroup / kWarp;
  using Warps = tutti::kit::Teams<kWarp>;

  static __device__ bool run(const tutti::kit::Tile& tile, std::uint32_t& turn) {
    const std::uint32_t count = tile.bytes / sizeof(float);
    const std::uint32_t groups = (count + kGroup - 1) / kGroup;
    for (std::uint32_t group = Warps::first_unit(groups, turn); group < groups; group += Warps::kTeams) {
      run_group(tile, group, count);
    }
    return true;
  }

 private:
  static __device__ void run_group(const tutti::kit::Tile& tile, std::uint32_t group, std::uint32_t count) {
    const std::uint32_t offset = threadIdx.x % kWarp * kShare;
    const std::uint32_t first = (group * kGroup) + offset;
    float values[kShare]{};
    for (std::uint32_t source = 0; source < tile.source_count(); ++source) {
      if (tile.kind(source) == TUTTI_OPERAND_LINK) {
        // Another GPU may have rewritten the slot, so go past this multiprocessor's cache.
        const Packet& packet = tile.data<Packet>(source)[group];
        const std::uint32_t word = __ldcg(reinterpret_cast<const std::uint32_t*>(packet.levels + offset));
        const float scale = __ldcg(&packet.scale);
        for (std::uint32_t i = 0; i < kShare; ++i)
          values[i] += decode(static_cast<std::int8_t>(word >> (8 * i)), scale);
      } else {
        for (std::uint32_t i = 0; i < kShare; ++i)
          values[i] += first + i < count ? tile.data<float>(source)[first + i] : 0;
      }
    }

    float scale = 0;
    std::uint32_t word = 0;
    if (tile.kind(tile.source_count()) == TUTTI_OPERAND_LINK) {
      for (const float value : values) scale = fmaxf(scale, magnitude(value));
      for (int mask = 1; mask < int{kWarp}; mask *= 2) scale = fmaxf(scale, __shfl_xor_sync(~0U, scale, mask));
      scale /= kLevels;
      const std::uint64_t element = (tile.first_byte() / sizeof(float)) + first;
      for (std::uint32_t i = 0; i < kShare; ++i) {
        const std::int8_t level = encode(values[i], scale, rounding_offset(tile.arguments<Arguments>(), element + i));
        word |= std::uint32_t{static_cast<std::uint8_t>(level)} << (8 * i);
        values[i] = decode(level, scale);
      }
    }

    for (std::uint32_t target = tile.source_count(); target < tile.operand_count(); ++target) {
      if (tile.kind(target) == TUTTI_OPERAND_LINK) {
        Packet& packet = tile.data<Packet>(target)[group];
        *reinterpret_cast<std::uint32_t*>(packet.levels + offset) = word;
        if (offset == 0) packet.scale = scale;
      } else {
        for (std::uint32_t i = 0; i < kShare; ++i) {
          if (first + i < count) tile.data<float>(target)[first + i] = values[i];
        }
      }
    }
  }
};

}  // namespace int8
// NOLINTEND(modernize-avoid-c-arrays)

TUTTI_KERNEL(int8_all_reduce_f32, tutti::kit::kBulk, int8::Steps)
