#pragma once

#include <cstdint>
#include <span>

#include "exec/gpu/kernel_launch.hpp"

namespace tutti::exec {

class GpuOps;

/// A call that some other rank's thread may launch.
class PendingLaunch {
 public:
  /// The point after its launch, or null if that is yet to come. If it never will, this throws the reason.
  [[nodiscard]] virtual EventRef poll(std::uint64_t idle_nanoseconds) = 0;
  virtual ~PendingLaunch() = default;
};

/// Everything in which a rank's calls depend on how it shares its GPU. This class is the policy of a rank whose kernels
/// run beside its peers', because it has its own GPU or runs under MPS. The others are in exec/shared_gpu. The GPU's
/// context is current in all functions but wake() and withdraw().
class SharingPolicy {
 public:
  /// Whether the kernels of a group's members may run at the same time.
  enum class Overlap : std::uint8_t { kIfBlocksFit, kNever, kNotNeeded };

  virtual ~SharingPolicy() = default;

  /// Whether the rank launches each collective itself, as soon as it is called.
  [[nodiscard]] virtual bool launches_alone() const { return true; }
  [[nodiscard]] virtual Overlap overlap(const GpuOps& /*ops*/) const { return Overlap::kIfBlocksFit; }
  /// Launches a collective on the member's stream, or adds it to the member's pending launches.
  virtual void start_collective(GpuOps& ops, Task& task);
  /// Whether the policy, rather than a link, carries the member's transfers with `peer`.
  [[nodiscard]] virtual bool carries(const GpuOps& /*ops*/, std::int32_t /*peer*/) const { return false; }
  /// Starts those that it carries. Their buffers may be used from `ready` on.
  virtual void start_transfers(GpuOps& /*ops*/, std::span<const Transfer> /*transfers*/, const EventRef& /*ready*/) {}

  /// Whether a call may run in waves when the block budget is short.
  [[nodiscard]] virtual bool allows_waves() const { return true; }
  /// Whether every long wait for a peer is a lane's, and so leaves a note.
  [[nodiscard]] virtual bool notes_all_waits() const { return true; }
  /// Puts all lanes of the calls on their stream.
  virtual void enqueue(KernelLaunch& launch) { launch.run(launch.first().call.lanes, 0); }

  /// Makes calls that sleep see the abort flag. Any thread may call it.
  virtual void wake() {}
  /// Takes back the rank's pending launches. Any thread may call it.
  virtual void withdraw() {}
};

}  // namespace tutti::exec
