// The native kernels that the fake driver can run, and the part of CUDA's language that they use.
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <map>

#include "tests/fake_driver/simt.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names.
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define threadIdx tutti::fake::thread_place().thread
#define blockIdx tutti::fake::thread_place().block
#define blockDim tutti::fake::thread_place().block_size
#define gridDim tutti::fake::thread_place().grid_size

namespace {

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

void __syncthreads() { tutti::fake::meet_block(true); }
int __syncthreads_count(int value) { return static_cast<int>(tutti::fake::meet_block(value != 0)); }
int __syncthreads_and(int value) { return tutti::fake::meet_block(value == 0) == 0 ? 1 : 0; }
int __syncthreads_or(int value) { return __syncthreads_count(value) != 0 ? 1 : 0; }
void __syncwarp() {}
[[noreturn]] void __trap() { std::abort(); }
void __nanosleep(unsigned /*nanoseconds*/) {}
void __threadfence_system() { std::atomic_thread_fence(std::memory_order_seq_cst); }
void atomicAdd(unsigned long long* word, unsigned long long value) { std::atomic_ref{* word} += value; }
unsigned long long atomicCAS(unsigned long long* word, unsigned long long expected, unsigned long long value) {
  std::atomic_ref{*word}.compare_exchange_strong(expected, value);
  return expected;
}

/// Each long wait asks for the time, so this is where it lets the block's other threads run.
std::uint64_t nanoseconds() {
  tutti::fake::yield_to_block();
  return std::chrono::nanoseconds{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

}  // namespace

#define __noinline__
// NOLINTEND(bugprone-reserved-identifier)

#include "algos/mesh/kernels.cu"
#include "algos/packet/kernels.cu"
#include "tests/native/kernels.cu"

namespace tutti::fake {

NativeKernel find_native_kernel(std::string_view entry) {
  using namespace algos::packet;
  using namespace test::native;
#define TUTTI_FAKE_KERNEL(name, Parameter, ...) {#name, bind_parameter<Parameter, name>},
#define TUTTI_FAKE_MESH_KERNEL(name, ...) {#name, bind_parameter<algos::mesh::Call, algos::mesh::name>},
  static const auto* const kernels = new std::map<std::string_view, NativeKernel>{
      TUTTI_MESH_KERNELS(TUTTI_FAKE_MESH_KERNEL){"tutti_mesh_open",
                                                 bind_parameter<algos::mesh::Opening, algos::mesh::tutti_mesh_open>},
      TUTTI_PACKET_KERNELS(TUTTI_FAKE_KERNEL) TUTTI_TEST_KERNELS(TUTTI_FAKE_KERNEL)};
  const auto found = kernels->find(entry);
  return found != kernels->end() ? found->second : nullptr;
}

}  // namespace tutti::fake
