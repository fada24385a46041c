#pragma once

#include <cstddef>
#include <memory>

#include "transport/memory/links.hpp"

namespace tutti::transport {

/// Memory that other processes can map: on `gpu`, or on the host if that is null. Process-wide and thread-safe.
[[nodiscard]] void* allocate_shareable(const std::shared_ptr<device::Gpu>& gpu, std::size_t bytes);
/// The memory goes with the result, and with the last window on it. Unmapping it waits for the GPU's kernels.
std::shared_ptr<const void> free_shareable(void* data);

/// All ranks' registered ranges, mapped side by side for this rank's home.
class Window {
 public:
  /// Collective and blocking. A bad range on one rank is an error on all, and leaves the communicator usable.
  Window(const RankContext& context, void* data, std::size_t bytes, const GatherLabel& label = {});
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  /// Needs no other rank, and touches nothing of the site but the GPU.
  ~Window();

  [[nodiscard]] bool contains(const void* data, std::size_t bytes) const;
  /// Whether every rank mapped every other; the same on all ranks. The rest holds only then.
  [[nodiscard]] bool zero_copy() const;
  /// This rank's address `p` is `view() + rank * stride() + (p - origin())` to every rank, with that rank's view().
  [[nodiscard]] const std::byte* origin() const;
  [[nodiscard]] std::byte* view() const;
  [[nodiscard]] std::size_t stride() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tutti::transport
