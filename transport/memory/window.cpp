#include "transport/memory/window.hpp"

#include <algorithm>

#include "transport/memory/peer_access.hpp"

namespace tutti::transport {

namespace {

template <typename T>
std::vector<T> gather_values(ControlPlane& control, const T& own, const GatherLabel& label) {
  std::vector<T> values;
  for (const Bytes& body : control.all_gather(Writer{}.put(own).take(), label)) values.push_back(Reader{body}.get<T>());
  return values;
}

/// Whether the memory is at the rank's home, and the topology lets it reach all other ranks' homes.
bool window_is_mappable(const RankContext& context, const Backing& memory) {
  const tutti_topology_t& view = context.topology->view();
  if (view.island_count > 1 || view.inner_class == TUTTI_LINK_THROUGH_HOST) return false;
  if (context.gpu == nullptr || memory.gpu() == nullptr) return context.gpu == memory.gpu();
  return context.gpu->ordinal() == memory.gpu()->ordinal();
}

}  // namespace

/// What a rank tells the others of its range.
struct Window::Share {
  device::Address origin = 0;  // 0 for a bad range.
  std::uint64_t mapped_bytes = 0;
  std::uint64_t requested_bytes = 0;
  std::uint64_t mappable = 0;
};

void Window::map_rank(const RankContext& context, std::int32_t rank, const Backing& memory) {
  if (view_ == nullptr) view_ = std::make_unique<AddressRange>(context.gpu, stride_ * context.control->size());
  view_->map(rank * stride_, memory);
  if (context.gpu != nullptr) view_->allow(rank * stride_, memory.bytes(), *context.gpu);
}

/// Sends and receives every descriptor whatever fails, so that none is left for the next window.
bool Window::map_all(const RankContext& context, const std::vector<Share>& shares) {
  ControlPlane& control = *context.control;
  PeerAccess access{context};
  bool mapped = true;
  const auto attempt = [&](std::int32_t peer, const auto& action) {
    try {
      if (mapped) action();
    } catch (const Error& error) {
      access.refused(peer, error);
      mapped = false;
    }
  };
  for (std::int32_t peer = 0; peer < control.size() && context.gpu != nullptr && mapped; ++peer) {
    mapped = grants_.emplace_back(access.claim(peer)) != nullptr;
  }
  const auto in_this_process = [&](std::int32_t peer) {
    return control.process_of(peer) == control.process_of(control.rank());
  };
  for (std::int32_t peer = 0; peer < control.size(); ++peer) {
    if (in_this_process(peer)) continue;
    FileDescriptor file;
    attempt(control.rank(), [&] { file = own_->memory.share(); });
    control.send(peer, Topic::kWindows, {}, std::move(file));
  }
  const Deadline deadline{context.settings->timeout_ms};
  for (std::int32_t peer = 0; peer < control.size(); ++peer) {
    if (in_this_process(peer)) {
      const auto other = find_shareable(shares[peer].origin, 0);
      mapped = mapped && other != nullptr;
      attempt(peer, [&] { map_rank(context, peer, other->memory); });
    } else {
      Message message = control.receive(peer, Topic::kWindows, deadline);
      mapped = mapped && message.file;
      attempt(peer, [&] {
        map_rank(context, peer, Backing{context.gpu, shares[peer].mapped_bytes, std::move(message.file)});
      });
    }
  }
  return mapped;
}

Window::Window(const RankContext& context, void* data, std::size_t bytes, const GatherLabel& label)
    : data_{device::address_of(data)}, bytes_{bytes}, own_{find_shareable(data_, bytes)} {
  Share own{.requested_bytes = bytes};
  if (own_ != nullptr) {
    own = {device::address_of(origin()), own_->memory.bytes(), bytes, window_is_mappable(context, own_->memory)};
  }
  const std::vector<Share> shares = gather_values(*context.control, own, label);
  bool mappable = true;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    if (shares[rank].origin == 0) {
      fail(TUTTI_ERROR_INVALID_ARGUMENT,
           "the {} bytes that rank {} gave for the window are not within one allocation from tutti_mem_alloc; "
           "allocate them there",
           shares[rank].requested_bytes, rank);
    }
    mappable = mappable && shares[rank].mappable != 0;
    // The driver maps only whole allocations, so a part of one brings the rest along.
    stride_ = std::max<std::size_t>(stride_, shares[rank].mapped_bytes);
    shortest_part_ = std::min<std::size_t>(shortest_part_, shares[rank].mapped_bytes);
  }
  if (!mappable) return;
  const auto outcomes = gather_values<std::uint8_t>(*context.control, map_all(context, shares) ? 1 : 0, label);
  if (std::ranges::find(outcomes, 0) != outcomes.end()) {
    view_.reset();
    grants_.clear();
  }
}

}  // namespace tutti::transport
