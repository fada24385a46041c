// Ids, and which of them the other ranks may never have seen.
#pragma once

#include <string>

#include "bindings/nccl/api.hpp"

namespace tutti::nccl {

/// Opens a rendezvous for one communicator.
[[nodiscard]] ncclUniqueId open_rendezvous();

/// Records that this process made `id` while NCCL_COMM_ID was `address`. Such a program need not broadcast its ids.
void remember_own_id(const ncclUniqueId& id, const char* address);

/// Where a rank looks for the others.
struct Destination {
  ncclUniqueId id;
  std::string address;  ///< Empty unless the others may hold different ids.
};

/// NCCL's ids for NCCL_COMM_ID serve many times and Tutti's once, so a rank that uses one again gets a new one.
[[nodiscard]] Destination destination_of(const ncclUniqueId& id, int rank);

}  // namespace tutti::nccl
