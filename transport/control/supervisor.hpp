/// @file
/// News for `tutti run`, which must know which of its processes go on without which. Each piece is one datagram to the
/// abstract Unix socket of TUTTI_SUPERVISOR, "NAME/KEY", with the text "KEY EVENT IDENTITY RANK...".
/// A datagram may be lost, so no member is killed for what it has not said.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <vector>

#include "base/settings.hpp"

namespace tutti::transport {

enum class SupervisorEvent : std::uint8_t {
  kAdmitted,    ///< This process has left the lobby for the growth.
  kAbandoned,   ///< It is a member, and has given the growth up.
  kTurnedAway,  ///< It is a newcomer, and its creation has failed.
  kJoining,     ///< It has the given rank in the communicator, which is still being made.
  kJoined,      ///< It has that rank, and the communicator is made.
  kRecovering,  ///< It has begun to look for the communicator's survivors.
  kRecovered,   ///< It goes on with them, and leaves the given ranks behind.
  kReturned,    ///< It has stopped looking, after an error or because nothing had failed.
};

/// Does nothing without that setting. `identity` is the communicator's, or the growth's.
void tell_supervisor(const Settings& settings, SupervisorEvent event, std::uint64_t identity,
                     const std::vector<std::int32_t>& ranks = {}) noexcept;

/// Members and newcomers know this before they have met.
[[nodiscard]] std::uint64_t identity_of_growth(const tutti_id_t& id) noexcept;

}  // namespace tutti::transport
