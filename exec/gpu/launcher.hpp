#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "exec/diagnose/call_log.hpp"
#include "exec/gpu/block_budget.hpp"
#include "exec/gpu/kernel_launch.hpp"
#include "exec/gpu/native_memory.hpp"
#include "exec/gpu/sharing_policy.hpp"
#include "exec/gpu/side_streams.hpp"
#include "exec/gpu/stream_order.hpp"
#include "transport/rank_context.hpp"

namespace tutti::exec {

/// Puts a GPU rank's tasks on streams: in order, within the block budget, and with their staging. The GPU's context
/// must be current.
class GpuLauncher {
 public:
  /// The library's streams: for collectives that bring none, for the start of transfers that the progress thread
  /// drives, and for the kernels that it launches.
  enum Purpose : std::uint8_t { kCollectives, kTransfers, kPolled, kPurposes };

  /// `owner` holds all that the rank's kernels touch; a captured graph keeps it alive.
  GpuLauncher(const transport::RankContext& context, std::weak_ptr<void> owner, GpuPools& pools, CallLog& log,
              const Kernel& generic);

  /// Runs the tasks of one or more ranks of this GPU in one launch, and returns the point after them. If it throws,
  /// the ranks have stopped, and nothing of the launch still runs.
  [[nodiscard]] EventRef launch(std::span<const RankTask> tasks, const StreamState& stream, SharingPolicy& policy);
  /// Likewise for one batch of this rank's native tasks. Unless the point `is_awaited`, it may be a later one.
  [[nodiscard]] EventRef launch_native(std::span<Task> tasks, const StreamState& stream, NativeMemory& memory,
                                       bool is_awaited);
  /// Makes the graph that `stream` captures, if any, keep the rank alive.
  void join_graph(const StreamState& stream) {
    if (stream.capture != 0) static_cast<void>(hold_of(stream));
  }
  /// Gives the task pinned memory in which its lanes keep their places between phases.
  [[nodiscard]] PinnedBuffer make_resumable(Task& task);
  /// Runs one phase of such a task.
  [[nodiscard]] EventRef launch_phase(Task& task, std::uint32_t phase);
  /// Makes `stream` wait for CUDA's default stream, which may still be filling the buffers of a call with no stream.
  void follow_default_stream(const StreamState& stream) {
    if (device::can_use_default_stream()) pools_.record({})->precede(stream);
  }

  [[nodiscard]] StreamState stream(Purpose purpose) const { return streams_[purpose].state(); }
  [[nodiscard]] SideStreams& side_streams() { return side_streams_; }
  [[nodiscard]] BlockBudget& budget() { return *budget_; }
  [[nodiscard]] GpuPools& pools() { return pools_; }
  [[nodiscard]] StreamOrder& order() { return order_; }

 private:
  struct GraphHold;

  [[nodiscard]] EventRef launch_in_order(KernelLaunch& launch, const StreamState& stream, SharingPolicy& policy);
  void run_in_waves(KernelLaunch& launch, std::uint32_t busy, std::uint32_t width);
  void keep_for(KernelLaunch& launch, const StreamState& stream, const EventRef& end);
  void keep_for(std::shared_ptr<const void> thing, const StreamState& stream, const EventRef& end);
  void keep_in_graph(const Task& task, const StreamState& stream);
  [[nodiscard]] GraphHold& hold_of(const StreamState& stream);

  std::weak_ptr<void> owner_;
  std::int32_t rank_;
  GpuPools& pools_;
  CallLog& log_;
  const Kernel& generic_;
  std::array<OwnStream, kPurposes> streams_;
  SideStreams side_streams_;
  std::shared_ptr<BlockBudget> budget_;
  std::uint32_t gpu_budget_;
  StreamOrder order_;
  std::uint64_t held_capture_ = 0;
  GraphHold* hold_ = nullptr;  // Its graph owns it, and lives at least as long as the capture.
};

}  // namespace tutti::exec
