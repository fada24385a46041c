#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "device/kit/layout.hpp"
#include "exec/geometry.hpp"
#include "exec/home_memory.hpp"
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
  Ports(const transport::RankContext& context, const Geometry& geometry, transport::Links& links, HomeMemory& memory);

  /// Connects those that are new.
  void connect(std::span<const PortName> names);
  [[nodiscard]] const kit::Port& at(const PortName& name) const { return ports_.at(name.key()); }
  /// Whether the peer wakes this rank between phases, as this rank wakes it.
  [[nodiscard]] bool rings(std::int32_t peer) const;
  /// Whether this rank's kernels wait for their peers in place, and so ring no doorbell.
  [[nodiscard]] bool spins_on_gpu() const;

 private:
  const transport::Topology& topology_;
  std::int32_t rank_;
  Geometry geometry_;
  transport::Links& links_;
  HomeMemory& memory_;
  std::unordered_map<std::uint64_t, kit::Port> ports_;
};

}  // namespace tutti::exec
