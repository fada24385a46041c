/// @file
/// Ordered accesses to memory that another rank shares. All are at system scope: a peer may be another GPU or a CPU.
#pragma once

#include <cstdint>

#include "../abi/layout.hpp"

namespace tutti::kit {

#ifdef __CUDA_ARCH__

inline constexpr bool kOnGpu = true;

__device__ __forceinline__ std::uint64_t load_acquire(std::uint64_t address) {
  std::uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
  return value;
}
__device__ __forceinline__ void store_release(std::uint64_t address, std::uint64_t value) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}
/// For a store that publishes nothing but itself. It skips the wait for earlier stores.
__device__ __forceinline__ void store_alone(std::uint64_t address, std::uint64_t value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}
/// Atomic between GPUs only over NVLink; PCIe has no peer atomics. Only the handling of failures rests on it.
__device__ __forceinline__ std::uint64_t exchange(std::uint64_t address, std::uint64_t value) {
  std::uint64_t old;
  asm volatile("atom.relaxed.sys.global.exch.b64 %0, [%1], %2;" : "=l"(old) : "l"(address), "l"(value) : "memory");
  return old;
}
/// Atomic only among a rank's own lanes. The status page is host memory, and PCIe has no atomics that go further.
__device__ __forceinline__ std::uint64_t exchange_at_home(std::uint64_t address, std::uint64_t value) {
  return atomicExch(at<unsigned long long>(address), value);
}
__device__ __forceinline__ void ring(std::uint64_t doorbell) {
  asm volatile("st.release.sys.global.u32 [%0], 1;" ::"l"(doorbell) : "memory");
}

// In PTX a b128 access is one atom, which a vector of two u64 is not. That it stays one on its way to another GPU or to
// host memory is assumed; it has been seen only within one GPU, and between that and its host.
#define TUTTI_LOAD_LINE(order)                                                               \
  Line line;                                                                                 \
  asm volatile("{.reg .b128 l; ld." order ".sys.global.b128 l, [%2]; mov.b128 {%0, %1}, l;}" \
               : "=l"(line.value), "=l"(line.flag)                                           \
               : "l"(address)                                                                \
               : "memory");                                                                  \
  return line
#define TUTTI_STORE_LINE(order)                                                                              \
  asm volatile("{.reg .b128 l; mov.b128 l, {%1, %2}; st." order ".sys.global.b128 [%0], l;}" ::"l"(address), \
               "l"(line.value), "l"(line.flag)                                                               \
               : "memory")
__device__ __forceinline__ Line load_line(std::uint64_t address) { TUTTI_LOAD_LINE("relaxed"); }
__device__ __forceinline__ Line load_line_acquire(std::uint64_t address) { TUTTI_LOAD_LINE("acquire"); }
__device__ __forceinline__ void store_line(std::uint64_t address, Line line) { TUTTI_STORE_LINE("relaxed"); }
__device__ __forceinline__ void store_line_release(std::uint64_t address, Line line) { TUTTI_STORE_LINE("release"); }
#undef TUTTI_LOAD_LINE
#undef TUTTI_STORE_LINE

#else

inline constexpr bool kOnGpu = false;

TUTTI_HOST_DEVICE std::uint64_t load_acquire(std::uint64_t address) {
  return __atomic_load_n(at<std::uint64_t>(address), __ATOMIC_ACQUIRE);
}
TUTTI_HOST_DEVICE void store_release(std::uint64_t address, std::uint64_t value) {
  __atomic_store_n(at<std::uint64_t>(address), value, __ATOMIC_RELEASE);
}
TUTTI_HOST_DEVICE void store_alone(std::uint64_t address, std::uint64_t value) { store_release(address, value); }
TUTTI_HOST_DEVICE std::uint64_t exchange(std::uint64_t address, std::uint64_t value) {
  return __atomic_exchange_n(at<std::uint64_t>(address), value, __ATOMIC_ACQ_REL);
}
TUTTI_HOST_DEVICE std::uint64_t exchange_at_home(std::uint64_t address, std::uint64_t value) {
  return exchange(address, value);
}
TUTTI_HOST_DEVICE void ring(std::uint64_t doorbell) {
  __atomic_store_n(at<std::uint32_t>(doorbell), 1, __ATOMIC_RELEASE);
}

// A CPU orders a line's halves instead: the flag is written last and read first.
TUTTI_HOST_DEVICE Line load_line(std::uint64_t address) {
  const std::uint64_t flag = load_acquire(address + 8);
  return {__atomic_load_n(at<std::uint64_t>(address), __ATOMIC_RELAXED), flag};
}
TUTTI_HOST_DEVICE Line load_line_acquire(std::uint64_t address) { return load_line(address); }
TUTTI_HOST_DEVICE void store_line(std::uint64_t address, Line line) {
  __atomic_store_n(at<std::uint64_t>(address), line.value, __ATOMIC_RELAXED);
  store_release(address + 8, line.flag);
}
TUTTI_HOST_DEVICE void store_line_release(std::uint64_t address, Line line) { store_line(address, line); }

#endif

}  // namespace tutti::kit
