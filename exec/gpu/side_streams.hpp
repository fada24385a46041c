#pragma once

#include <list>

#include "exec/gpu/pools.hpp"

namespace tutti::exec {

/// A stream that the library made. The GPU's context must be current.
class OwnStream {
 public:
  OwnStream();
  OwnStream(OwnStream&&) = delete;
  /// Work that is on the stream still runs.
  ~OwnStream();

  /// As it is outside any capture.
  [[nodiscard]] const StreamState& state() const { return state_; }

 private:
  StreamState state_;
};

/// Streams for the parts of a group that run side by side. Each part gets one on which nothing unrelated still waits,
/// so that a send never stands behind another group's receive. Only the communicator's caller uses it.
class SideStreams {
 public:
  /// `origin` is the stream that the work will follow, if any. The result is in its capture once it has waited for it.
  [[nodiscard]] StreamState take(const StreamState& origin);
  /// `end` comes after all the work that was put on `stream`.
  void give_back(const StreamState& stream, EventRef end);

 private:
  struct Side {
    OwnStream stream;
    EventRef end;  ///< Null while it is taken.
  };
  [[nodiscard]] static bool is_free(const Side& side, const StreamState& origin);

  std::list<Side> sides_;
};

}  // namespace tutti::exec
