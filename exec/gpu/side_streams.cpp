#include "exec/gpu/side_streams.hpp"

#include <algorithm>

namespace tutti::exec {

OwnStream::OwnStream() {
  device::check(device::driver().stream_create(&state_.stream, device::kStreamNonBlocking, 0), "create a stream");
  try {
    state_ = StreamState::of(state_.stream);
  } catch (...) {
    device::driver().stream_destroy(state_.stream);
    throw;
  }
}

OwnStream::~OwnStream() { device::driver().stream_destroy(state_.stream); }

bool SideStreams::is_free(const Side& side, const StreamState& origin) {
  if (side.end == nullptr) return false;
  if (side.end->precedes(origin)) return true;
  // A stream that has joined a capture stays in it until the capture ends.
  int capturing = 0;
  device::check(device::driver().stream_get_capture_info(side.stream.state().stream, &capturing, nullptr, nullptr,
                                                         nullptr, nullptr),
                "examine a stream");
  return capturing == 0 && side.end->reached();
}

StreamState SideStreams::take(const StreamState& origin) {
  const auto found = std::ranges::find_if(sides_, [&](const Side& side) { return is_free(side, origin); });
  Side& side = found != sides_.end() ? *found : sides_.emplace_back();
  side.end = nullptr;
  if (origin.capture == 0) return side.stream.state();
  return {side.stream.state().stream, origin.capture, origin.graph};
}

void SideStreams::give_back(const StreamState& stream, EventRef end) {
  const auto is_it = [&](const Side& side) { return side.stream.state().stream == stream.stream; };
  std::ranges::find_if(sides_, is_it)->end = std::move(end);
}

}  // namespace tutti::exec
