// An ncclUniqueId holds either an id of Tutti's or the address that NCCL_COMM_ID gives.
#pragma once

#include <string>
#include <string_view>

#include "bindings/nccl/api.hpp"

namespace tutti::nccl {

/// Opens a meeting point for one communicator.
[[nodiscard]] ncclUniqueId open_meeting_point();

/// The same on every rank, so that nothing needs to be broadcast. Rank 0 will listen at the address.
[[nodiscard]] ncclUniqueId id_of_address(std::string_view address);

/// Empty unless the id is from id_of_address().
[[nodiscard]] std::string address_in(const ncclUniqueId& id);

/// libtutti knows that address as TUTTI_ROOT. Unless it is empty, this puts the name that the user set into an error.
[[nodiscard]] std::string naming_comm_id(std::string text, const std::string& address);

}  // namespace tutti::nccl
