#pragma once

#include "transport/control/hub.hpp"
#include "transport/control/mesh.hpp"

namespace tutti::transport {

/// What a rank has once the meeting point has admitted it.
struct Arrival {
  Admission admission;
  ConnectionId meeting = 0;
  Address address;
  FileDescriptor tcp_listener;
  FileDescriptor local_listener;
};

/// Says hello at the meeting point, again and again if rank 0 is not up yet. It drives `hub` on the calling thread.
[[nodiscard]] Arrival arrive(Hub& hub, const Ticket& ticket, const Settings& settings, const Failure& failure,
                             Deadline deadline);

}  // namespace tutti::transport
