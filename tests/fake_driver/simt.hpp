/// @file
/// Runs a native kernel's own source on the CPU. A block is a thread, and its threads are fibers, which take turns at
/// barriers and in long waits. That shows faults of logic, but none of the GPU's memory ordering. A warp's
/// threads meet only for votes and shuffles.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace tutti::fake {

struct Dim {
  unsigned x, y, z;
};
struct ThreadPlace {
  Dim thread, block, block_size, grid_size;
};

[[nodiscard]] const ThreadPlace& thread_place();
/// Returns how many of the threads that have not ended gave true.
unsigned meet_block(bool value);
/// All 32 threads of a warp give a value, and get those of all. They last until the next meeting but one.
std::span<const std::uint64_t> meet_warp(std::uint64_t value);
void yield_to_block();

/// Copies a launch's parameter, and gives what each thread runs. Empty if the parameter is too long.
using NativeKernel = std::function<void()> (*)(std::span<const std::byte> parameter);
/// Null if the entry is no native kernel.
[[nodiscard]] NativeKernel find_native_kernel(std::string_view entry);
void run_grid(const std::array<unsigned, 3>& grid, const std::array<unsigned, 3>& block,
              const std::function<void()>& body);

template <typename Parameter, void (*kKernel)(Parameter)>
std::function<void()> bind_parameter(std::span<const std::byte> bytes) {
  if (bytes.size() > sizeof(Parameter)) return {};
  auto parameter = std::make_shared<Parameter>();
  std::memcpy(parameter.get(), bytes.data(), bytes.size());
  return [parameter] { kKernel(*parameter); };
}

}  // namespace tutti::fake
