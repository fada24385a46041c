#include "transport/memory/peer_access.hpp"

#include "base/log.hpp"

namespace tutti::transport {

std::shared_ptr<void> PeerAccess::claim(std::int32_t peer) {
  const Topology& topology = *context_.topology;
  const std::int32_t rank = context_.control->rank();
  const Place& own = topology.place(rank);
  const Place& other = topology.place(peer);
  if (!own.on_gpu || !other.on_gpu || own.machine != other.machine || refused_.contains(peer)) return nullptr;
  if (peer != rank && !own.peer_access) return nullptr;
  const bool planned = topology.link_class(rank, peer) != TUTTI_LINK_THROUGH_HOST;
  if (own.gpu == other.gpu) return planned ? std::make_shared<char>() : nullptr;
  if (topology.peer_link(rank, peer) == TUTTI_LINK_THROUGH_HOST) return nullptr;
  if (context_.grants == nullptr || (own.nvswitch && other.nvswitch)) return std::make_shared<char>();
  if (planned) return context_.grants->acquire(own.gpu, other.gpu);

  // A link that leaves the island must not take a slot that the island will need.
  std::erase_if(outside_island_, [](const auto& entry) { return entry.second.expired(); });
  if (!outside_island_.contains(other.gpu) && outside_island_.size() >= topology.spare_slots(rank)) return nullptr;
  std::shared_ptr<void> grant = context_.grants->acquire(own.gpu, other.gpu);
  outside_island_[other.gpu] = grant;
  return grant;
}

void PeerAccess::refused(std::int32_t peer, const Error& reason) {
  const std::int32_t rank = context_.control->rank();
  log(TUTTI_LOG_WARN, rank, "data shared with rank {} goes through host memory: {}", peer, reason.what());
  if (reason.status() != TUTTI_ERROR_DEVICE) return;  // A lack of memory or descriptors may pass.
  refused_.insert(peer);
  const device::Uuid& own = context_.topology->place(rank).gpu;
  const device::Uuid& other = context_.topology->place(peer).gpu;
  if (context_.grants != nullptr && own != other) context_.grants->refused(own, other);
}

tutti_link_class PeerAccess::carrier(std::int32_t peer, bool on_gpu) const {
  const Topology& topology = *context_.topology;
  const std::int32_t rank = context_.control->rank();
  const Place& own = topology.place(rank);
  const Place& other = topology.place(peer);
  if (on_gpu && own.gpu != other.gpu) return topology.peer_link(rank, peer);
  if (!on_gpu && own.on_gpu && own.machine == other.machine) return TUTTI_LINK_THROUGH_HOST;
  return topology.link_class(rank, peer);
}

}  // namespace tutti::transport
