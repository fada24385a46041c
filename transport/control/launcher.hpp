#pragma once

#include <string>

#include "transport/control/control_plane.hpp"
#include "transport/control/launcher_variables.hpp"

namespace tutti::transport {

/// What a launcher says about this process.
struct Launch {
  std::string launcher;  ///< Empty if there is none.
  std::int32_t rank = 0;
  std::int32_t size = 1;
  std::string root;              ///< host:port, where the launcher says enough to derive one.
  bool port_is_derived = false;  ///< Another job may have derived it too.
  std::string job;               ///< Ranks that differ in this never meet.
};

/// Launchers nest, and each inherits the variables of those around it. This reads only the innermost one's.
[[nodiscard]] Launch read_launch(const Settings& settings, const Environment& environment,
                                 const Ancestry& ancestry = {});
[[nodiscard]] Ticket ticket_for(const Launch& launch, const Settings& settings);

}  // namespace tutti::transport
