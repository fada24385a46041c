#include <cuda_runtime.h>

#include "floor_kernel.hpp"

namespace tutti::tools {
namespace {

constexpr std::uint32_t kLoadsInFlight = 8;
static_assert(sizeof(float4) == kFloorPackBytes);

__device__ float4 sum_at(const FloorBuffers& buffers, std::size_t pack) {
  float4 sum{};
  for (std::uint32_t first = 0; first < buffers.ranks; first += kLoadsInFlight) {
    // All loads are issued before the first is needed.
    float4 values[kLoadsInFlight]{};
#pragma unroll
    for (std::uint32_t i = 0; i < kLoadsInFlight; ++i) {
      if (first + i < buffers.ranks) values[i] = static_cast<const float4*>(buffers.inputs[first + i])[pack];
    }
    for (const float4& value : values) sum = {sum.x + value.x, sum.y + value.y, sum.z + value.z, sum.w + value.w};
  }
  return sum;
}

__global__ void __launch_bounds__(1024, 1) sum_to_all(const __grid_constant__ FloorBuffers buffers) {
  const std::size_t packs = buffers.bytes / kFloorPackBytes;
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t pack = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x; pack < packs; pack += stride) {
    const float4 sum = sum_at(buffers, pack);
    for (std::uint32_t rank = 0; rank < buffers.ranks; ++rank) static_cast<float4*>(buffers.outputs[rank])[pack] = sum;
  }
}

}  // namespace

const char* launch_floor(const FloorBuffers& buffers, FloorGrid grid, void* stream) {
  const std::size_t block_bytes = kFloorPackBytes * grid.threads * grid.packs_per_thread;
  const auto blocks = static_cast<unsigned>((buffers.bytes + block_bytes - 1) / block_bytes);
  sum_to_all<<<blocks, grid.threads, 0, static_cast<cudaStream_t>(stream)>>>(buffers);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace tutti::tools
