/// @file
/// Multicast addresses. Nothing is mapped at them, so an ordinary access faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::fake {

[[nodiscard]] bool is_multicast(std::uint64_t address);
// These return the driver's results.
[[nodiscard]] int map_multicast(std::uint64_t address, std::uint64_t object);
[[nodiscard]] int allow_multicast(std::uint64_t address, std::size_t bytes, int gpu);
[[nodiscard]] int unmap_multicast(std::uint64_t address, std::size_t bytes);

struct MulticastTargets {
  std::span<std::byte* const> parts;
  std::size_t offset;
};
/// What a kernel's vector at this address stands for. It aborts where a GPU would fault.
[[nodiscard]] MulticastTargets multicast_targets(std::uint64_t address);

}  // namespace tutti::fake
