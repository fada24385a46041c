#pragma once

#include <tutti/device.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "transport/memory/shareable.hpp"
#include "transport/rank_context.hpp"

namespace tutti::transport {

/// All ranks' registered ranges, mapped side by side for this rank's home.
class Window {
 public:
  /// Collective and blocking. A bad range on one rank is an error on all, and leaves the communicator usable.
  Window(const RankContext& context, void* data, std::size_t bytes, const GatherLabel& label = {});
  /// Needs no other rank, and touches nothing of the context but the GPU.
  ~Window() = default;

  [[nodiscard]] bool contains(const void* data, std::size_t bytes) const {
    return range_holds(data_, bytes_, device::address_of(data), bytes);
  }
  /// Whether every rank mapped every other; the same on all ranks. The rest holds only then.
  [[nodiscard]] bool zero_copy() const { return view_ != nullptr; }
  /// This rank's address `p` is `view() + rank * stride() + (p - origin())` to every rank, with that rank's view().
  [[nodiscard]] const std::byte* origin() const { return own_->addresses.base(); }
  [[nodiscard]] std::byte* view() const { return zero_copy() ? view_->base() : nullptr; }
  [[nodiscard]] std::size_t stride() const { return stride_; }
  [[nodiscard]] tutti_peer_buffer_t peer_buffer(device::Address data) const {
    return {view(), stride_, data - device::address_of(origin()), nullptr, shortest_part_};
  }

 private:
  struct Share;

  [[nodiscard]] bool map_all(const RankContext& context, const std::vector<Share>& shares);
  void map_rank(const RankContext& context, std::int32_t rank, const Backing& memory);

  device::Address data_;
  std::size_t bytes_;
  std::size_t stride_ = 0;
  std::size_t shortest_part_ = SIZE_MAX;
  std::shared_ptr<Shareable> own_;
  std::vector<std::shared_ptr<void>> grants_;  // Before the view, so that slots go back after the driver's do.
  std::unique_ptr<AddressRange> view_;
};

}  // namespace tutti::transport
