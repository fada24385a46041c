#include "exec/program/ports.hpp"

#include <vector>

namespace tutti::exec {
namespace {

static_assert(kit::header_wire_bytes(kit::header_value(0, Geometry::kLargestTile)) == Geometry::kLargestTile);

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

void Ports::connect(std::span<const PortName> names) {
  std::vector<PortName> missing;
  std::vector<transport::LinkEnd> ends;
  for (const PortName& name : names) {
    if (ports_.contains(name.key())) continue;
    missing.push_back(name);
    const QueueSize size = geometry_.queue(name.family);
    const tutti_wire wire = wire_of_family(name.family);
    // A loan's queue runs from the buffer's owner, which on the push wire is the end that receives.
    ends.push_back({.peer = name.peer,
                    .writes = name.sends != (name.family == Family::kPush),
                    .name = name.link(),
                    .shape = {size.lanes, size.depth, size.payload_bytes + kit::kSlotOverhead,
                              wire == TUTTI_WIRE_FLAGGED ? 1U : 0U}});
  }
  if (missing.empty()) return;
  links_.connect(ends);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    const transport::LinkEnd& end = ends[i];
    ports_.emplace(
        missing[i].key(),
        kit::Port{.states = memory_.allocate(geometry_.lanes() * sizeof(kit::PortState)),
                  .queues = device::address_of(end.memory),
                  .payload_shift = end.gpu_payloads == nullptr
                                       ? 0
                                       : device::address_of(end.gpu_payloads) - device::address_of(end.memory),
                  .doorbell = doorbells_(end.peer, missing[i].family == Family::kTransfer),
                  .lane_bytes = end.shape.lanes == 1 ? 0 : static_cast<std::uint32_t>(end.shape.lane_bytes()),
                  .slot_bytes = end.shape.slot_bytes,
                  .peer = end.peer,
                  .depth = static_cast<std::uint16_t>(end.shape.depth),
                  .wire = static_cast<std::uint8_t>(wire_of_family(missing[i].family)),
                  .writes = static_cast<std::uint8_t>(end.writes)});
  }
}

}  // namespace tutti::exec
