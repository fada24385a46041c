// The sum of the ranks' packets.
#pragma once

#include <cstdint>
#include <tutti/kit/arithmetic.hpp>

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers.
namespace rmsnorm {

/// A packet's payload.
template <typename Stored>
struct Word {
  static constexpr std::uint32_t kSize = 8 / sizeof(Stored);
  Stored values[kSize];
};

/// Add the words in rank order. It rounds once, as the plans' step does.
template <typename Type>
class Total {
  using Elements = Word<typename Type::Stored>;

 public:
  __device__ __forceinline__ Total() {
    for (float& sum : sums_) sum = -0.0F;
  }
  __device__ __forceinline__ void add(std::uint64_t bits) {
    const auto word = tutti::kit::bits_as<Elements>(bits);
    for (std::uint32_t k = 0; k < Elements::kSize; ++k) sums_[k] += Type::widen(word.values[k]);
  }
  [[nodiscard]] __device__ __forceinline__ std::uint64_t bits() const {
    Elements word;
    for (std::uint32_t k = 0; k < Elements::kSize; ++k) word.values[k] = Type::narrow(sums_[k]);
    return tutti::kit::bits_as<std::uint64_t>(word);
  }

 private:
  float sums_[Elements::kSize];
};

}  // namespace rmsnorm
// NOLINTEND(modernize-avoid-c-arrays)
