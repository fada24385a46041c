#pragma once

#include "transport/control/connections.hpp"
#include "transport/control/control_plane.hpp"

namespace tutti::transport {

/// What a rank has once the rendezvous server has admitted it.
struct JoinResult {
  Admission admission;
  ConnectionId rendezvous = 0;
  Address address;
  FileDescriptor tcp_listener;
  FileDescriptor local_listener;
};

/// Gets this rank admitted, and retries while rank 0 is not up yet. It polls `connections` on the calling thread.
[[nodiscard]] JoinResult join_rendezvous(Connections& connections, const Ticket& ticket, const Settings& settings,
                                         const Failure& failure, Deadline deadline);

/// For a rank that has failed before it could call join_rendezvous(): makes the others fail with "rank N: cause", where
/// they would wait out their timeout. It waits a few seconds at most for ranks that are not up yet. join_rendezvous()
/// and RendezvousHost report their own failures; a second report would fail the job's next rendezvous.
void report_failed_join(const Ticket& ticket, const Settings& settings, const Error& error) noexcept;

}  // namespace tutti::transport
