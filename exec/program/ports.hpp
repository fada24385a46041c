#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>

#include "device/kit/abi/layout.hpp"
#include "exec/plan/geometry.hpp"
#include "exec/program/home_memory.hpp"
#include "transport/memory/links.hpp"

namespace tutti::exec {

/// Names one end of a link.
struct PortName {
  std::int32_t peer = 0;
  Family family = Family::kTransfer;
  std::uint8_t tag = 0;
  bool sends = false;  ///< Data leaves through it.

  [[nodiscard]] std::uint64_t key() const {
    return static_cast<std::uint64_t>(peer) << 32U | link() << 1U | (sends ? 1U : 0U);
  }
  [[nodiscard]] std::uint32_t link() const { return static_cast<std::uint32_t>(family) << 8U | tag; }
};

/// A rank's connected link ends. Each has its counters once, whichever programs use it.
class Ports {
 public:
  /// The address of the doorbell that wakes `peer` for transfers or for collectives; 0 if it has none.
  using Doorbells = std::function<std::uint64_t(std::int32_t peer, bool of_transfers)>;

  Ports(const Geometry& geometry, transport::Links& links, HomeMemory& memory)
      : geometry_{geometry}, links_{links}, memory_{memory} {}

  /// Call it before the first connect().
  void set_doorbells(Doorbells doorbells) { doorbells_ = std::move(doorbells); }
  /// Connects those that are new.
  void connect(std::span<const PortName> names);
  [[nodiscard]] const kit::Port& at(const PortName& name) const { return ports_.at(name.key()); }

 private:
  const Geometry& geometry_;
  Doorbells doorbells_ = [](std::int32_t, bool) { return std::uint64_t{0}; };
  transport::Links& links_;
  HomeMemory& memory_;
  std::unordered_map<std::uint64_t, kit::Port> ports_;
};

}  // namespace tutti::exec
