#pragma once

#include "bindings/nccl/comm.hpp"

namespace tutti::nccl {

/// An existing rank's part of ncclCommGrow(): a new communicator of `size` ranks, in which the parent's ranks keep
/// their numbers. Any of them may hold the id that the new ranks use, and the others pass zeros. If all do, the
/// id of ncclCommGetUniqueId() counts, as in NCCL.
[[nodiscard]] OwnedComm grow(Comm& parent, const ncclUniqueId& given_id, int size, const tutti_comm_config_t& config);

}  // namespace tutti::nccl
