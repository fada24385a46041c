/// @file
/// What both sides of a lobby know: where it is, and what they say to each other.
///
/// A newcomer probes as at a rendezvous server, and says hello. Then it sends heartbeats, which the lobby echoes, until
/// it gets a Ticket as its admission, or a failure.
#pragma once

#include <cstdint>
#include <vector>

#include "base/settings.hpp"
#include "transport/control/wire.hpp"

namespace tutti::transport {

/// TUTTI_LOBBY, checked.
struct LobbyAddress {
  explicit LobbyAddress(const Settings& settings);

  std::vector<RendezvousInfo> hosts;  ///< At least one. All have the same port and secret.
  bool is_public = false;             ///< Newcomers may come from other machines.
  /// After this long without a heartbeat, each side takes the other for stopped or cut off.
  int silence_ms = 0;
};

inline constexpr std::size_t kLargestLobbyFrame = std::size_t{1} << 20U;

}  // namespace tutti::transport
