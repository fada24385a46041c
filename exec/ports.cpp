#include "exec/ports.hpp"

#include <algorithm>
#include <vector>

namespace tutti::exec {
namespace {

tutti_wire wire_of_family(Family family) {
  switch (family) {
    case Family::kFlagged:
    case Family::kCheck:
      return TUTTI_WIRE_FLAGGED;
    case Family::kPull:
      return TUTTI_WIRE_PULL;
    case Family::kPush:
      return TUTTI_WIRE_PUSH;
    default:
      return TUTTI_WIRE_BULK;
  }
}

}  // namespace

Ports::Ports(const transport::RankContext& context, const Geometry& geometry, transport::Links& links,
             HomeMemory& memory)
    : topology_{*context.topology},
      rank_{context.control->rank()},
      geometry_{geometry},
      links_{links},
      memory_{memory} {}

bool Ports::rings(std::int32_t peer) const {
  const auto mates = topology_.ranks_on_gpu(rank_);
  return peer != rank_ && topology_.sharing(rank_) == TUTTI_SHARING_PHASES &&
         std::binary_search(mates.begin(), mates.end(), peer);
}

bool Ports::spins_on_gpu() const {
  return topology_.place(rank_).on_gpu && topology_.sharing(rank_) != TUTTI_SHARING_PHASES;
}

void Ports::connect(std::span<const PortName> names) {
  std::vector<PortName> missing;
  std::vector<transport::LinkEnd> ends;
  for (const PortName& name : names) {
    if (ports_.contains(name.key())) continue;
    missing.push_back(name);
    // A loan's queue runs from the buffer's owner, which on the push wire is the end that receives.
    ends.push_back({.peer = name.peer,
                    .writes = name.sends != (name.family == Family::kPush),
                    .name = name.link(),
                    .shape = geometry_.queue(name.family)});
  }
  if (missing.empty()) return;
  links_.connect(ends);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const transport::LinkEnd& end = ends[i];
    const std::uint32_t bell = missing[i].family == Family::kTransfer ? 1 : 0;
    ports_.emplace(
        missing[i].key(),
        kit::Port{.states = memory_.allocate(geometry_.lanes() * sizeof(kit::PortState)),
                  .queues = device::address_of(end.memory),
                  .payload_shift = end.gpu_payloads == nullptr
                                       ? 0
                                       : device::address_of(end.gpu_payloads) - device::address_of(end.memory),
                  .doorbell = rings(end.peer) ? device::address_of(links_.doorbell(end.peer, bell)) : 0,
                  .lane_bytes = end.shape.lanes == 1 ? 0 : static_cast<std::uint32_t>(end.shape.lane_bytes()),
                  .slot_bytes = end.shape.slot_bytes,
                  .peer = end.peer,
                  .depth = static_cast<std::uint16_t>(end.shape.depth),
                  .wire = static_cast<std::uint8_t>(wire_of_family(missing[i].family)),
                  .writes = static_cast<std::uint8_t>(end.writes)});
  }
}

}  // namespace tutti::exec
