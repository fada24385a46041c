// How a rank joins the others.
#pragma once

#include <memory>

#include "bindings/nccl/comm.hpp"
#include "bindings/nccl/ids.hpp"

namespace tutti::nccl {

/// Begins a creation, and does not wait for it.
[[nodiscard]] OwnedComm start_joining(const ncclUniqueId& id, int rank, int size, const Settings& settings, Home home);

/// For a published communicator that is joining an id of its own process under NCCL_COMM_ID. If the program broadcast
/// that id, the creation ends by itself. If not, rank 0's id is fetched from the address, and the rank moves there.
void seek_rank_zero(Comm& comm, const Destination& destination);

}  // namespace tutti::nccl
