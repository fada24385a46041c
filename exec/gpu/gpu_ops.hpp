#pragma once

#include <memory>
#include <vector>

#include "exec/gpu/gpu_executor.hpp"

namespace tutti::exec {

/// A GPU rank's member of a group. Its kernels go on one stream, which waits for all of its calls' streams, and which
/// they wait for in turn.
class GpuOps final : public RankOps {
 public:
  GpuOps(GpuExecutor& owner, bool holds_transfers) : RankOps{owner, holds_transfers}, gpu{owner} {}

  void clear() noexcept override;
  void check() override;
  void choose_stream() override;
  void start() override;
  void finish() override;

  GpuExecutor& gpu;
  StreamState target;
  EventRef end;  ///< After its latest launch.
  std::vector<std::shared_ptr<PendingLaunch>> pending;

 private:
  enum class Route : std::uint8_t { kLaunched, kPolled, kByPolicy };

  [[nodiscard]] bool group_runs_side_by_side() const;
  [[nodiscard]] Route route_of(const Transfer& transfer) const;
  void start_transfers();

  bool on_side_stream_ = false;
};

}  // namespace tutti::exec
