#include <cuda_runtime.h>

#include <tutti/device.cuh>
#include <tutti/kit/arithmetic.hpp>

#include "kernels.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays): these arrays are registers or shared memory.
namespace tutti::tools {
namespace {

using kit::Bfloat16;
constexpr std::uint32_t kWarp = 32;
constexpr std::uint32_t kInPack = 8;
constexpr std::uint32_t kNormThreads = kHidden / kInPack;
constexpr std::uint32_t kRowsInBlock = 8;

struct alignas(16) Pack {
  Bfloat16::Stored values[kInPack];
};

__device__ float warp_sum(float value) {
  for (int mask = 1; mask < int{kWarp}; mask *= 2) value += __shfl_xor_sync(~0U, value, mask);
  return value;
}

__global__ void multiply(const Product product) {
  const std::uint32_t row = (blockIdx.x * kRowsInBlock) + threadIdx.y;
  const std::uint32_t packs = product.columns / kInPack;
  float sum = 0;
#pragma unroll 4
  for (std::uint32_t i = threadIdx.x; i < packs; i += kWarp) {
    const Pack left = static_cast<const Pack*>(product.matrix)[(row * packs) + i];
    const Pack right = static_cast<const Pack*>(product.vector)[i];
    for (std::uint32_t k = 0; k < kInPack; ++k)
      sum += Bfloat16::widen(left.values[k]) * Bfloat16::widen(right.values[k]);
  }
  sum = warp_sum(sum);
  if (threadIdx.x == 0) static_cast<Bfloat16::Stored*>(product.result)[row] = Bfloat16::narrow(sum);
}

/// A block keeps its row in registers, so it makes one trip to memory.
__global__ void __launch_bounds__(kNormThreads) normalise(const Norm norm) {
  __shared__ float warp_sums[kNormThreads / kWarp];
  gpu::await_stream();
  const std::uint32_t i = (blockIdx.x * kNormThreads) + threadIdx.x;
  const Pack added = static_cast<const Pack*>(norm.values)[i];
  const Pack weight = static_cast<const Pack*>(norm.weight)[threadIdx.x];
  Pack pack = static_cast<const Pack*>(norm.residual)[i];
  float squares = 0;
  for (std::uint32_t k = 0; k < kInPack; ++k) {
    pack.values[k] = Bfloat16::narrow(Bfloat16::widen(added.values[k]) + Bfloat16::widen(pack.values[k]));
    squares += Bfloat16::widen(pack.values[k]) * Bfloat16::widen(pack.values[k]);
  }
  static_cast<Pack*>(norm.residual)[i] = pack;
  squares = warp_sum(squares);
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = squares;
  __syncthreads();
  squares = warp_sum(threadIdx.x % kWarp < kNormThreads / kWarp ? warp_sums[threadIdx.x % kWarp] : 0);
  const float factor = 1 / sqrtf((squares / kHidden) + 1e-6F);
  for (std::uint32_t k = 0; k < kInPack; ++k)
    pack.values[k] = Bfloat16::narrow(Bfloat16::widen(pack.values[k]) * factor * Bfloat16::widen(weight.values[k]));
  static_cast<Pack*>(norm.result)[i] = pack;
}

const char* text_of(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

}  // namespace

const char* launch_product(const Product& product, void* stream) {
  const cudaLaunchConfig_t config{kHidden / kRowsInBlock, {kWarp, kRowsInBlock}, 0, static_cast<cudaStream_t>(stream)};
  return text_of(cudaLaunchKernelEx(&config, multiply, product));
}

const char* launch_norm(const Norm& norm, void* stream, bool early) {
  cudaLaunchAttribute attribute{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = early ? 1 : 0;
  const cudaLaunchConfig_t config{norm.rows, kNormThreads, 0, static_cast<cudaStream_t>(stream), &attribute, 1};
  return text_of(cudaLaunchKernelEx(&config, normalise, norm));
}

}  // namespace tutti::tools
// NOLINTEND(modernize-avoid-c-arrays)
