#pragma once

#include <vector>

#include "base/settings.hpp"
#include "device/driver.hpp"
#include "transport/memory/links.hpp"

namespace tutti::core {

/// The process's one count of peer connections, held to TUTTI_PEER_SLOTS a GPU. Both ends of a link count it, so a
/// process knows every connection that its communicators make to its GPUs. Of other users, only the driver knows.
[[nodiscard]] transport::PeerGrants& peer_budget(const Settings& settings);

struct PeerUse {
  std::vector<device::Uuid> connected;  ///< Each takes a slot.
  std::vector<device::Uuid> refused;    ///< By the driver.
};

[[nodiscard]] PeerUse peer_use(const device::Uuid& gpu);

}  // namespace tutti::core
