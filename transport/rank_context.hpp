#pragma once

#include <memory>

#include "device/gpu.hpp"
#include "transport/control/control_plane.hpp"
#include "transport/topology/topology.hpp"

namespace tutti::transport {

/// Grants peer connections between GPUs. The core owns the budget. Thread-safe.
class PeerGrants {
 public:
  /// Null if either GPU has no slot left. The slot goes back with its last holder.
  [[nodiscard]] virtual std::shared_ptr<void> acquire(const device::Uuid& from, const device::Uuid& to) = 0;
  /// The driver refused this pair; that is final.
  virtual void refused(const device::Uuid& from, const device::Uuid& to) = 0;
  virtual ~PeerGrants() = default;
};

/// One rank of one communicator, as the layers below the core see it. What it points to outlives its users, except the
/// control plane: see Links::close().
struct RankContext {
  ControlPlane* control;
  Failure* failure;
  const Settings* settings;
  std::shared_ptr<const Topology> topology;
  std::shared_ptr<device::Gpu> gpu;  ///< Null for a host rank.
  PeerGrants* grants;                ///< Null for unlimited.
};

}  // namespace tutti::transport
