#pragma once

#include <tutti/module.h>

#include <cstddef>
#include <cstdint>

#include "device/kit/abi/queue.hpp"

namespace tutti::transport {

/// One end of a link, which (writer, reader, name) identifies. The peer may be this rank.
struct LinkEnd {
  std::int32_t peer = 0;
  bool writes = false;
  std::uint32_t name = 0;
  kit::QueueShape shape{};
  /// Set by Links::connect(): the zeroed queues, at an address that this rank's home can use.
  std::byte* memory = nullptr;
  /// Set by Links::connect() where long payloads are not in `memory`, but at the same offsets in this.
  std::byte* gpu_payloads = nullptr;
  tutti_link_class carrier = TUTTI_LINK_SHARED_MEMORY;
};

}  // namespace tutti::transport
