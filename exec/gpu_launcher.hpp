#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "exec/block_budget.hpp"
#include "exec/call_log.hpp"
#include "exec/gpu_pools.hpp"
#include "exec/kernel_image.hpp"
#include "exec/side_streams.hpp"
#include "exec/stream_order.hpp"
#include "exec/task.hpp"

namespace tutti::exec {

class GpuLauncher;

struct Launched {
  GpuLauncher* launcher;
  Task* task;
};

/// Puts a GPU rank's tasks on streams. The GPU's context must be current.
class GpuLauncher {
 public:
  /// The library's streams: for collectives that bring none, for the start of transfers that the progress thread
  /// drives, and for the kernels that it launches.
  enum Purpose : std::uint8_t { kCollectives, kTransfers, kPolled, kPurposes };

  GpuLauncher(std::shared_ptr<device::Gpu> gpu, const Settings& settings, CallLog& log);
  GpuLauncher(const GpuLauncher&) = delete;
  GpuLauncher& operator=(const GpuLauncher&) = delete;
  ~GpuLauncher();

  /// `owner` holds all that the rank's kernels touch; a captured graph keeps it alive.
  void set_owner(std::weak_ptr<void> owner) { owner_ = std::move(owner); }
  /// Makes tasks run in phases, sleeping on these between them.
  void take_turns(std::uint32_t* collective_doorbell, std::uint32_t* transfer_doorbell) {
    doorbells_ = {collective_doorbell, transfer_doorbell};
  }
  /// Ends any sleep between phases.
  void ring_doorbells() const;

  /// Runs the tasks of one or more ranks of this GPU in one launch, and returns the point after them. If it throws,
  /// the ranks have stopped, and nothing of the launch still runs.
  [[nodiscard]] MarkerRef launch(std::span<const Launched> tasks, const StreamState& stream);
  /// Makes the graph that `stream` captures, if any, keep the rank alive.
  void join_graph(const StreamState& stream) {
    if (stream.capture != 0) static_cast<void>(hold_of(stream));
  }
  /// Runs one phase of a task whose `resume` is set.
  [[nodiscard]] MarkerRef launch_phase(Task& task, std::uint32_t phase);
  /// Gives the task memory in which its lanes keep their places between phases.
  [[nodiscard]] Parcel prepare_phases(Task& task);
  /// Makes `stream` wait for CUDA's default stream, which may still be filling the buffers of a call with no stream.
  void follow_default_stream(const StreamState& stream);

  [[nodiscard]] StreamState stream(Purpose purpose) const { return streams_[purpose].state(); }
  [[nodiscard]] SideStreams& side_streams() { return side_streams_; }
  [[nodiscard]] BlockBudget& budget() { return *budget_; }
  [[nodiscard]] GpuPools& pools() { return pools_; }
  [[nodiscard]] StreamOrder& order() { return order_; }
  [[nodiscard]] const Kernel& generic_kernel() const { return generic_; }
  [[nodiscard]] const Kernel& transfer_kernel() const { return transfer_; }

 private:
  struct GraphHold;
  using Held = std::vector<std::shared_ptr<const void>>;

  struct Pass {
    std::uint32_t lanes = 0;  ///< From lane 0 on.
    std::uint32_t phases = 1;
    std::uint32_t first_phase = 0;
  };

  [[nodiscard]] MarkerRef launch_in_order(std::span<const Launched> tasks, const StreamState& stream, Held& held);
  void run_in_slices(std::span<const Launched> tasks, device::Stream stream, std::uint32_t busy, std::uint32_t width,
                     Held& held);
  void run_kernels(std::span<const Launched> tasks, device::Stream stream, const Pass& pass, Held& held);
  void keep_for(std::span<const Launched> tasks, const StreamState& stream, const MarkerRef& end, Held& held);
  [[nodiscard]] GraphHold& hold_of(const StreamState& stream);

  std::shared_ptr<device::Gpu> gpu_;
  CallLog& log_;
  std::weak_ptr<void> owner_;
  std::array<std::shared_ptr<KernelImage>, 2> images_;
  Kernel generic_;
  Kernel transfer_;
  std::array<OwnStream, kPurposes> streams_;
  GpuPools pools_;
  SideStreams side_streams_;
  std::shared_ptr<BlockBudget> budget_;
  std::uint32_t gpu_budget_;
  StreamOrder order_;
  std::array<std::uint32_t*, 2> doorbells_{};
  std::uint64_t held_capture_ = 0;
  GraphHold* hold_ = nullptr;  // Its graph owns it, and lives at least as long as the capture.
};

/// Bytes of working memory that each lane of a call needs.
[[nodiscard]] std::size_t workspace_bytes(const kit::Call& call);
/// The size of kit::Call::resume.
[[nodiscard]] std::size_t resume_bytes(std::size_t lanes, std::size_t channels);

}  // namespace tutti::exec
