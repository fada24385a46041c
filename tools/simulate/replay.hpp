#pragma once

#include <tutti/module.h>

#include <array>
#include <cstddef>
#include <memory>

#include "simulate/schedule.hpp"

namespace tutti::tools::simulation {

struct LinkFigures {
  double microseconds = 0;  ///< From a message's last byte leaving until it can be read; likewise of a credit.
  double bytes_per_microsecond = 0;
  double message_microseconds = 0;  ///< That each message costs the lane that sends it, on top of its bytes.
};
using Hardware = std::array<LinkFigures, TUTTI_LINK_CLASS_SLOTS>;

/// What each rank runs.
struct Load {
  std::size_t lanes;
  std::size_t tiles;  ///< In a lane.
  std::size_t depth;  ///< Slots in a lane's queue.
  double tile_bytes;
  double lane_bytes_per_microsecond;  ///< At which one lane copies.
};

/// GPUs in SimGrid. Each has NVLink ports and a network card, whose two directions are shared by all that crosses
/// them. The switches between them never block. SimGrid allows one of these in a process.
class Cluster {
 public:
  /// `schedule` must outlive it.
  Cluster(const Schedule& schedule, const Hardware& hardware);
  Cluster(Cluster&&) = delete;
  ~Cluster();

  /// The microseconds until the last rank has finished.
  [[nodiscard]] double replay(const Load& load);

 private:
  struct Platform;
  class Replay;
  std::unique_ptr<Platform> platform_;
};

}  // namespace tutti::tools::simulation
