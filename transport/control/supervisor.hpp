/// @file
/// News for `tutti run`, which must know which of its processes go on without which. Each piece is one datagram to the
/// abstract Unix socket of TUTTI_SUPERVISOR, "NAME/KEY", with the text "KEY EVENT IDENTITY".
#pragma once

#include <cstdint>

#include "base/settings.hpp"

namespace tutti::transport {

enum class SupervisorEvent : std::uint8_t {
  kJoined,      ///< This process has a rank in the communicator.
  kRecovering,  ///< It has begun to look for the communicator's survivors.
  kRecovered,   ///< It goes on with them.
};

/// Does nothing without that setting. `identity` is the communicator's.
void tell_supervisor(const Settings& settings, SupervisorEvent event, std::uint64_t identity) noexcept;

}  // namespace tutti::transport
